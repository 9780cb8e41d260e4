#include "app/eval/whatif/row.h"

#include <math.h>

#include "app/eval/whatif/value.h"
#include "audit/record/record.h"
#include "base/json_write.h"
#include "base/number.h"

static void set_text(json_t *to, const char *key, const char *text)
{
    if (text && *text)
        json_object_set_new(to, key, json_string_lossy(span_of(text)));
}

static void add_origin(json_t *row, const whatif_step *s)
{
    const json_t *signed_facts = s->receipt ? s->receipt->predicate : NULL;
    json_t *context = NULL;
    diag erased;
    if (s->receipt)
        json_parse(s->receipt->context, JSON_AS_SENT, &context, &erased);
    json_object_set_new(row, "references", context_references(context));
    set_text(row, "caller", json_member_text(context, "caller"));
    set_text(row, "prompt_version", json_member_text(context, "prompt_version"));
    json_decref(context);
    const char *name = predicate_text(signed_facts, "model", "name");
    set_text(row, "time", predicate_text(signed_facts, "time", NULL));
    set_text(row, "model", *name ? name : predicate_text(signed_facts, "model", "digest"));
    set_text(row, "policy", predicate_text(signed_facts, "policy", "id"));
    set_text(row, "kind", s->request ? model_kind_names[s->job.model.head.type] : NULL);
}

/* In the fewest digits that tell this float from others. */
static json_t *margin_value(float margin)
{
    if (!isfinite(margin))
        return json_null();
    buf digits = {0};
    number_format_f32(&digits, margin);
    json_t *value = json_real(strtod(digits.at, NULL));
    buf_free(&digits);
    return value;
}

static json_t *whole_answers(const utterance_list *answers, const json_t *value)
{
    buf text = {0};
    vec_foreach (const utterance, answer, answers) {
        buf_add_text(&text, answer == answers->at ? "" : "\n\n");
        if (answers->n > 1)
            buf_printf(&text, "Choice %td: ", answer - answers->at);
        answer_text(answer, &text);
    }
    if (!answers->n)
        value_show(&text, value);
    json_t *whole = json_string_lossy(buf_span(&text));
    buf_free(&text);
    return whole;
}

/* The last thing that the user said, or the query. */
static json_t *question_of(const exchange *e)
{
    span asked = json_span(json_member(e->request, "query"));
    vec_foreach (const utterance, u, &e->asked)
        if (span_is(buf_span(&u->role), "user") || span_is(buf_span(&u->role), "prompt"))
            asked = buf_span(&u->content);
    return json_string_lossy(asked);
}

static void add_change(json_t *row, const whatif_step *s, const json_t *output,
                       const utterance_list *answers)
{
    float margin = s->left.found ? s->left.margin : ranking_margin(s->then.output, output);
    json_object_set_new(row, "margin", margin_value(margin));
    if (s->left.found)
        json_object_set_new(row, "first_diff",
                            json_pack("{sI, sI}", "choice", (json_int_t)s->left.choice_index,
                                      "position", (json_int_t)s->left.position));
    json_object_set_new(row, "texts",
                        json_pack("{so, so, so}", "question", question_of(&s->then), "before",
                                  whole_answers(&s->then.answers, json_member(row, "before")),
                                  "after", whole_answers(answers, json_member(row, "after"))));
}

static void add_comparison(json_t *row, whatif_step *s, const whatif_change *change,
                           const json_t *output, const utterance_list *answers)
{
    compared_value before = value_of(s->then.output, &s->then.answers, change);
    compared_value after = value_of(output, answers, change);
    bool changed = !json_equal(before.exact, after.exact);
    if (!before.has_any && !after.has_any) {
        s->skipped = SKIP_NO_FIELD;
    } else {
        s->caveats[CAVEAT_MISMATCH] = s->is_replay && changed && !s->caveats[CAVEAT_FAST];
        json_object_set_new(row, "changed", json_boolean(changed));
        json_object_set(row, "before", before.shown);
        json_object_set(row, "after", after.shown);
        set_text(row, "new_policy", s->policy);
    }
    if (changed && !s->skipped)
        add_change(row, s, output, answers);
    value_free(&before);
    value_free(&after);
}

static void compare(json_t *row, whatif_step *s, const whatif_change *change)
{
    json_t *output;
    utterance_list answers = {0};
    diag why;
    if (json_parse(buf_span(&s->output), JSON_AS_SENT, &output, &why) == OK &&
        answers_read(buf_span(&s->output), &answers, &why) == OK) {
        add_comparison(row, s, change, output, &answers);
    } else {
        why.code = ERR_UNAVAILABLE;
        step_fail(s, &why);
    }
    utterances_free(&answers);
    json_decref(output);
}

json_t *row_of(whatif_step *s, const whatif_change *change)
{
    json_t *row =
        json_pack("{ss?, sn, sn, sn, sn}", "id", s->id, "changed", "before", "after", "margin");
    add_origin(row, s);
    if (!s->skipped)
        compare(row, s, change);
    set_text(row, "skipped", skip_terms[s->skipped].name);
    set_text(row, "reason", s->why);
    json_t *caveats = json_array();
    for (size_t i = 0; i < CAVEATS && !s->skipped; i++)
        if (s->caveats[i])
            json_array_append_new(caveats, json_string(caveat_terms[i].name));
    json_object_set_new(row, "caveats", caveats);
    return row;
}

/* ---- Reading a row ---- */

/* A name may have dots of its own. */
static const json_t *at_path(const json_t *object, const char *path)
{
    const json_t *found = json_member(object, path);
    for (const char *dot = path; !found && (dot = strchr(dot, '.')); dot++) {
        const json_t *inner = json_object_getn(object, path, (size_t)(dot - path));
        found = json_is_object(inner) ? at_path(inner, dot + 1) : NULL;
    }
    return found;
}

const json_t *row_reference(const json_t *row, const char *key)
{
    static const char *const own[] = {"caller", "prompt_version", "policy", "model", "kind"};
    const json_t *references = json_member(row, "references"), *found = at_path(references, key);
    bool is_metadata = span_starts_with(span_of(key), span_of("metadata."));
    if (is_metadata || span_starts_with(span_of(key), span_of("request.")))
        key = strchr(key, '.') + 1;
    found = found ? found : at_path(references, key);
    for (size_t i = 0; !found && !is_metadata && i < COUNT_OF(own); i++)
        if (strcmp(key, own[i]) == 0)
            found = json_member(row, key);
    return found;
}

void row_add_references(buf *out, const json_t *row)
{
    const char *key, *gap = "";
    json_t *value;
    json_object_foreach (json_member(row, "references"), key, value) {
        buf_printf(out, "%s%s=", gap, key);
        json_add_plain(out, value);
        gap = " ";
    }
}

void row_add_margin(buf *out, const json_t *row)
{
    const json_t *margin = json_member(row, "margin"), *place = json_member(row, "first_diff");
    json_int_t choice_index = json_integer_value(json_member(place, "choice"));
    if (margin)
        buf_printf(out, "margin %.3g%s", json_number_value(margin), place ? " " : "");
    if (place)
        buf_printf(out, "at token %lld", json_integer_value(json_member(place, "position")));
    if (choice_index)
        buf_printf(out, " of choice %lld", choice_index);
}
