#include "app/eval/whatif/wording.h"

#include "app/eval/whatif/step.h"
#include "app/eval/whatif/tally.h"
#include "base/json_write.h"
#include "base/number.h"
#include "replay/selection.h"

void add_text_cell(table *t, buf *text)
{
    buf safe = {0};
    terminal_text(&safe, buf_span(text), true);
    table_add(t, safe.at);
    buf_free(&safe);
    buf_free(text);
}

void word_headline(buf *out, const json_t *summary)
{
    size_t changed = count_in(summary, "changed"), all = changed + count_in(summary, "unchanged");
    size_t refused = count_in(json_member(summary, "skipped_as"), skip_terms[SKIP_REFUSED].name);
    if (all)
        buf_printf(out, "%zu of %zu answer%s would change", changed, all, plural(all));
    else
        buf_add_text(out, "No answer was compared");
    if (refused)
        buf_printf(out, ", and %zu%s request%s would be refused", refused, all ? " more" : "",
                   plural(refused));
}

str_list word_claims(const json_t *summary)
{
    str_list claims = {0};
    size_t compared = count_in(summary, "changed") + count_in(summary, "unchanged");
    if (json_member(summary, "log_reason"))
        vec_push(&claims, str_format("The log was not verified, so steps may be missing: %s.",
                                     json_span(json_member(summary, "log_reason")).at));
    if (!compared)
        return claims;
    vec_push(&claims,
             str_copy(json_is_true(json_member(summary, "exact"))
                          ? "The engine is exact, so every difference is the change's doing."
                          : "A difference may have another cause than the change."));
    for (const term *t = caveat_terms; t < caveat_terms + CAVEATS; t++) {
        size_t n = count_in(json_member(summary, "caveats"), t->name);
        if (n)
            vec_push(&claims, str_format("In %zu step%s, %s.", n, plural(n), t->meaning));
    }
    vec_push(&claims, str_copy("Each step keeps its recorded inputs: a changed answer is not "
                               "passed on to the steps after it."));
    return claims;
}

static void add_model(table *t, const char *kind, const json_t *named)
{
    enum { DIGEST_SHOWN = 19 };
    const char *known_as = json_member_text(named, "digest");
    table_printf(t, "Model for %s", kind);
    table_printf(t, known_as ? "%s (%.*s)" : "%s", json_span(json_member(named, "model")).at,
                 DIGEST_SHOWN, known_as);
}

static void add_compared(table *t, const json_t *fields)
{
    buf text = {0};
    for (size_t i = 0; i < json_array_size(fields); i++)
        buf_printf(&text, "%s%s", i ? ", " : "", json_span(json_array_get(fields, i)).at);
    table_add_pair(t, "Compared",
                   json_array_size(fields) ? buf_span(&text).at
                                           : "whole answers, apart from their reasoning");
    buf_free(&text);
}

table word_setting(const json_t *summary)
{
    const json_t *change = json_member(summary, "change"), *part = json_member(summary, "shard");
    table t = {.columns = pair_columns};
    if (!json_object_size(change))
        table_add_pair(&t, "Change", "none: each step ran under its own model and policy");
    for (size_t kind = 0; kind < HEAD_TYPES; kind++)
        if (json_member(change, model_kind_names[kind]))
            add_model(&t, model_kind_names[kind], json_member(change, model_kind_names[kind]));
    table_add_pair(&t, "Policy file", json_member_text(change, "policies"));
    table_add_pair(&t, "System prompt", json_member_text(change, "system"));
    table_add_pair(&t, "Chat template", json_member_text(change, "chat_template"));
    table_add_pair(&t, "Server", json_member_text(change, "url"));
    table_add_pair(&t, "Arithmetic", json_member_text(change, "arithmetic"));
    add_compared(&t, json_member(summary, "fields"));
    table_add_pair(&t, "Selected by", json_member_text(summary, "selection"));
    table_add_pair(&t, "A sample, with seed", json_member_text(summary, "seed"));
    if (part) {
        table_add(&t, "Only the shard");
        table_printf(&t, "%zu/%zu", count_in(part, "index"), count_in(part, "count"));
    }
    buf unsearched = {0};
    describe_unsearched(&unsearched, "", count_in(summary, "erased_unsearched"));
    table_add_pair(&t, "Perhaps left out", unsearched.at);
    buf_free(&unsearched);
    return t;
}

table word_skipped(const json_t *summary)
{
    static const column columns[] = {
        {"Steps", .numeric = true}, {.title = "Skipped"}, {.title = "Why"}, {0}};
    table t = {.columns = columns};
    for (const term *why = skip_terms + 1; why < skip_terms + SKIPS; why++) {
        size_t n = count_in(json_member(summary, "skipped_as"), why->name);
        const char *first = json_member_text(json_member(summary, "reasons"), why->name);
        if (!n)
            continue;
        table_printf(&t, "%zu", n);
        table_add(&t, why->name);
        table_printf(&t, "%s%s%s", why->meaning,
                     !first  ? ""
                     : n > 1 ? "; the first: "
                             : ": ",
                     first ? first : "");
    }
    return t;
}

json_t *groups_of(const json_t *breakdown)
{
    json_t *groups = json_copy(json_member(breakdown, "groups"));
    json_t *others = json_copy(json_member(breakdown, "others"));
    json_set_span(others, "value", span_of("(other values)"));
    if (count_in(others, "changed") + count_in(others, "unchanged") + count_in(others, "skipped"))
        json_array_append(groups, others);
    json_decref(others);
    return groups;
}
