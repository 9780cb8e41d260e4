#include "replay/golden/check.h"

#include <fnmatch.h>

#include "base/file.h"
#include "base/json_write.h"
#include "kernels_invariant/profile.h"
#include "replay/golden/answer.h"

status golden_check_choose_arithmetic(golden_check *c, const char *asked, diag *err)
{
    const char *recorded = c->expected.arithmetic;
    if (!recorded && !c->recording)
        return diag_set(err, ERR_CHECK_FAILED,
                        "no case is recorded in %s; run `verbatim golden record` first", c->path);
    if (!recorded && !asked)
        return diag_set(err, ERR_BAD_INPUT,
                        "the first record needs --arithmetic: the profile that production runs, "
                        "such as hopper-1 for an H100 or portable-1 for a CPU");
    if (asked && recorded && strcmp(asked, recorded) != 0 && c->accepting && !c->recording)
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is recorded under %s; only `golden record` can change that", c->path,
                        recorded);
    c->arithmetic = asked ? asked : recorded;
    if (!profile_named(c->arithmetic))
        return diag_set(err, asked ? ERR_BAD_INPUT : ERR_UNAVAILABLE,
                        "this release has no arithmetic \"%s\"", c->arithmetic);
    return OK;
}

/* ---- Choosing items ---- */

static status keep_chosen(golden_check *c, diag *err)
{
    if (c->n_ids == 0)
        return OK;
    bool *keep = mem_new(c->roster.items.n, sizeof *keep);
    status found = OK;
    for (size_t k = 0; k < c->n_ids && found == OK; k++) {
        const char *wanted = c->ids[k];
        bool any = false, is_id = json_object_get(c->cases.lines, wanted) ||
                                  json_object_get(c->expected.cases, wanted);
        for (size_t i = 0; i < c->roster.items.n; i++) {
            const char *id = c->roster.items.at[i].id;
            if (is_id ? strcmp(wanted, id) == 0 : fnmatch(wanted, id, 0) == 0)
                any = keep[i] = true;
        }
        if (!any)
            found = diag_set(err, ERR_BAD_INPUT, "%s has no case \"%s\"", c->suite_path, wanted);
    }
    golden_roster_keep(&c->roster, keep);
    free(keep);
    return found;
}

static digest digest_of_work(const golden_check *c)
{
    buf text = {0};
    jw_text(&text, NULL, golden_level_names[c->level]);
    jw_text(&text, NULL, c->arithmetic);
    for (size_t i = 0; i < c->roster.items.n; i++) {
        const golden_item *item = &c->roster.items.at[i];
        jw_text(&text, NULL, item->id);
        jw_text(&text, NULL, item->policy ? digest_hex(policy_digest(item->policy)).text : NULL);
        jw_value(&text, NULL, item->asked ? item->asked->body : NULL);
        jw_value(&text, NULL, item->recorded);
    }
    digest work = sha256(buf_span(&text));
    buf_free(&text);
    return work;
}

static void keep_own_shard(golden_check *c)
{
    size_t n = c->roster.items.n, *tokens = mem_new(n, sizeof *tokens);
    bool *keep = mem_new(n, sizeof *keep);
    for (size_t i = 0; i < n; i++)
        tokens[i] = golden_item_tokens(&c->roster.items.at[i]);
    shard_deal(&c->part, tokens, n);
    for (size_t i = 0; i < c->part.places.n; i++)
        keep[c->part.places.at[i]] = true;
    c->work = digest_of_work(c);
    golden_roster_keep(&c->roster, keep);
    free(tokens);
    free(keep);
}

status golden_check_list(golden_check *c, bool server_chooses, diag *err)
{
    TRY(golden_roster_make(&c->cases, &c->expected, c->policies, server_chooses, &c->roster, err));
    if (c->roster.items.n == 0 || (c->accepting && c->cases.cases.n == 0))
        return diag_set(err, ERR_BAD_INPUT, "%s has no cases", c->suite_path);
    TRY(keep_chosen(c, err));
    if (c->part.count)
        keep_own_shard(c);
    return OK;
}

/* ---- After the run ---- */

static json_t *models_of(const golden_check *c, const golden_item *item)
{
    if (!golden_item_is_due(item) || item->is_new ||
        !answers_differ(item->recorded, item->answer, "model"))
        return json_null();
    return json_pack("{so, so}", "recorded", golden_file_model_of(&c->expected, item->recorded),
                     "checked", golden_file_model_of(&c->expected, item->answer));
}

json_t *golden_check_report(const golden_check *c)
{
    json_t *rows = json_array(), *names = json_array();
    for (size_t i = 0; i < c->roster.items.n; i++) {
        json_t *row = golden_judge(&c->roster.items.at[i], c->level);
        json_object_set_new(row, "models", models_of(c, &c->roster.items.at[i]));
        if (c->accepting && json_member(row, "message"))
            json_object_set_new(row, "status", json_string("accepted"));
        json_array_append_new(names, shard_row_name(row));
        json_array_append_new(rows, row);
    }
    json_t *report = json_pack(
        "{so, ss, ss, sO?, sO?, so}", "suite", json_string_lossy(span_of(c->suite_path)), "level",
        golden_level_names[c->level], "arithmetic", c->arithmetic, "recorded_with",
        c->expected.recorded_with, "checked_with", c->runtime, "cases", rows);
    if (c->part.count)
        json_object_set_new(report, "shard", shard_describe(&c->part, c->work, json_incref(names)));
    json_decref(names);
    return report;
}

static status check_acceptable(const golden_check *c, const golden_item *item, diag *err)
{
    const char *arithmetic = json_member_text(item->answer, "arithmetic");
    if (item->error.code != OK)
        return diag_set(err, item->error.code, "%s, line %zu (\"%s\"): %s; nothing was recorded",
                        c->suite_path, item->asked->line, item->id, item->error.message);
    if (arithmetic && strcmp(arithmetic, c->arithmetic) != 0)
        return diag_set(err, ERR_BAD_INPUT, "the server runs %s, not %s; nothing was recorded",
                        arithmetic, c->arithmetic);
    return OK;
}

/* Every old answer goes before any new one comes, since one may take another's policy. */
status golden_check_accept(golden_check *c, diag *err)
{
    golden_item *items = c->roster.items.at;
    for (size_t i = 0; i < c->roster.items.n; i++) {
        TRY(check_acceptable(c, &items[i], err));
        if (!items[i].is_new && !items[i].skipped)
            json_object_del(json_object_get(c->expected.cases, items[i].id),
                            json_member_text(items[i].recorded, "policy"));
    }
    for (size_t i = 0; i < c->roster.items.n; i++)
        if (golden_item_is_due(&items[i]))
            golden_file_put(&c->expected, items[i].id, golden_item_to_keep(&items[i]));
    if (c->runtime)
        golden_file_note(&c->expected, c->runtime, c->n_ids == 0);
    char *previous = c->expected.arithmetic;
    c->arithmetic = c->expected.arithmetic = str_copy(c->arithmetic);
    free(previous);
    return golden_file_write(&c->expected, c->path, mode_like(c->suite_path), err);
}

void golden_check_free(golden_check *c)
{
    free(c->chat_template);
    json_decref(c->runtime);
    golden_roster_free(&c->roster);
    policy_file_release(c->policies);
    golden_file_free(&c->expected);
    suite_free(&c->cases);
    vec_free(&c->part.places);
    free(c->path);
}
