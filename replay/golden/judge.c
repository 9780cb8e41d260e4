#include "replay/golden/judge.h"

#include "base/json_write.h"
#include "replay/golden/answer.h"
#include "replay/golden/compare.h"
#include "replay/golden/pooled.h"

const char *const golden_level_names[LEVELS] = {"bits", "tokens", "text", "json"};

/* ---- What changed ---- */

static void add_change(json_t *changes, const char *cause, json_t *what)
{
    json_array_append_new(changes, json_pack("{ss, so}", "cause", cause, "what", what));
}

static json_t *was_and_is(const char *subject, const json_t *was, const json_t *is, const char *pin)
{
    return json_sprintf("%s was %s, and is %s", subject, json_span(json_member(was, pin)).at,
                        json_span(json_member(is, pin)).at);
}

static void add_policy_change(json_t *changes, const json_t *was, const json_t *is)
{
    if (answers_differ(was, is, "policy"))
        add_change(changes, "policy", was_and_is("the policy", was, is, "policy"));
    else if (answers_differ(was, is, "policy_digest"))
        add_change(changes, "policy",
                   json_sprintf("policy %s has changed, but its version has not",
                                json_member_text(is, "policy")));
}

static const char *template_name(const json_t *answer)
{
    const char *given = json_member_text(answer, "chat_template");
    return given ? given : "the model's own";
}

static const char *adapter_name(const json_t *answer)
{
    const char *pinned = json_member_text(answer, "adapter");
    return pinned ? pinned : "none";
}

static const json_t *base_of(const json_t *answer)
{
    return json_member(answer, json_member(answer, "base") ? "base" : "model");
}

/* Every pin that moved, the likeliest culprit first. A request or a policy that still gives the
 * same job cannot have moved a token, so with `culprits_only` it is left out. */
static json_t *changes_between(const json_t *was, const json_t *is, bool culprits_only)
{
    json_t *changes = json_array();
    bool job_counts = !culprits_only || !answers_share(was, is, "job");
    bool files = answers_differ(was, is, "model"), request = answers_differ(was, is, "request");
    bool adapter = files && strcmp(adapter_name(was), adapter_name(is)) != 0;
    bool base = files && !json_equal(base_of(was), base_of(is));
    bool weights =
        answers_differ(was, is, "weights") ||
        (base && !answers_share(was, is, "weights") && answers_differ(was, is, "model_name"));
    bool given = job_counts && answers_differ_in_template(was, is);
    bool template = files && !request && !given && answers_differ(was, is, "prompt");

    if (weights)
        add_change(changes, "model",
                   was_and_is("the weights or their config changed: the model", was, is, "model"));
    if (adapter)
        add_change(
            changes, "adapter",
            json_sprintf("the adapter was %s, and is %s", adapter_name(was), adapter_name(is)));
    if (answers_differ(was, is, "arithmetic"))
        add_change(changes, "arithmetic", was_and_is("the arithmetic", was, is, "arithmetic"));
    if (request && job_counts)
        add_change(changes, "prompt", json_string("the case's request changed"));
    if (given)
        add_change(changes, "prompt",
                   json_sprintf("the chat template (--chat-template) was %s, and is %s",
                                template_name(was), template_name(is)));
    if (template)
        add_change(changes, "prompt",
                   json_string("the model's chat template or tokenizer changed, and gives other "
                               "prompt tokens"));
    if (job_counts)
        add_policy_change(changes, was, is);
    if (weights && !adapter && !request && !template && !given &&
        answers_share(was, is, "policy_digest") && answers_differ(was, is, "job"))
        add_change(
            changes, "model",
            json_string("its architecture or generation settings changed, and give another job"));
    if (base && !weights && !template)
        add_change(changes, "model",
                   was_and_is(answers_share(was, is, "weights")
                                  ? "the weights are the same, but the model's digest"
                                  : "the model's digest",
                              was, is, "model"));
    return changes;
}

/* For a difference that no pin explains. */
static void add_last_suspect(json_t *changes, const golden_item *item)
{
    const json_t *was = item->recorded, *is = item->answer;
    bool through_server = !json_member(was, "job") || !json_member(is, "job");
    if (item->error.code == ERR_BAD_INPUT && !json_member(is, "model"))
        add_change(changes, "policy", json_string("a request that was answered is now refused"));
    else if (through_server && answers_differ(was, is, "prompt"))
        add_change(changes, "prompt",
                   json_string("the template gives other prompt tokens; if it prints the date, "
                               "pin that with the policy's template_date"));
    else if (answers_differ(was, is, "job"))
        add_change(changes, "engine",
                   json_string("the same request, policy and model give another job: this release "
                               "reads them differently, or the file's seed or date was edited"));
    else
        add_change(changes, "engine",
                   json_string("the request, policy, model and arithmetic are all as recorded"));
}

/* Where every bit held and only the text moved, a request can be to blame for the same job: `echo`
 * and the choice of parsers are no part of one. */
static void blame(json_t *row, const golden_item *item)
{
    bool only_text = item->error.code == OK && item->first_diff.kind == DIFFER_NOWHERE;
    json_t *changes = changes_between(item->recorded, item->answer, !only_text);
    if (!json_array_size(changes))
        add_last_suspect(changes, item);
    json_object_set(row, "cause", json_member(json_array_get(changes, 0), "cause"));
    json_object_set_new(row, "changes", changes);
}

/* ---- Whether it holds ---- */

static bool has_same_text(const golden_item *item)
{
    return answers_share(item->recorded, item->answer, "output");
}

static json_t *differing_fields(const golden_item *item)
{
    return field_diff(json_member(item->recorded, "output"), json_member(item->answer, "output"));
}

static bool is_pooled(const golden_item *item)
{
    return answer_is_pooled(item->recorded) || answer_is_pooled(item->answer);
}

bool golden_item_holds(const golden_item *item, golden_level level)
{
    if (is_pooled(item))
        return item->first_diff.kind == DIFFER_NOWHERE ||
               (level > LEVEL_BITS && pooled_is_near(item->recorded, item->answer));
    if (level == LEVEL_JSON) {
        json_t *fields = differing_fields(item);
        bool same = json_array_size(fields) == 0;
        json_decref(fields);
        return same;
    }
    if (level == LEVEL_BITS && item->first_diff.kind != DIFFER_NOWHERE)
        return false;
    return has_same_text(item) &&
           !(level == LEVEL_TOKENS && difference_is_in_tokens(&item->first_diff));
}

/* A server's answer has fewer pins, so one that only confirms the record does not replace it. */
json_t *golden_item_to_keep(golden_item *item)
{
    static const char *const inherited[] = {"template_date", "promoted_from"};
    for (size_t i = 0; i < COUNT_OF(inherited); i++)
        if (json_member(item->recorded, inherited[i]))
            json_object_set(item->answer, inherited[i], json_member(item->recorded, inherited[i]));
    json_t *changes = changes_between(item->recorded, item->answer, false);
    bool confirms = !item->is_new && !json_member(item->answer, "job") &&
                    !json_array_size(changes) && golden_item_holds(item, LEVEL_BITS);
    json_decref(changes);
    return confirms ? item->recorded : item->answer;
}

static void set_text(json_t *row, const char *name, buf *text)
{
    if (text->n)
        json_object_set_new(row, name, json_stringn(text->at, text->n));
    buf_free(text);
}

static void show_difference(json_t *row, const golden_item *item)
{
    buf message = {0}, diff = {0};
    if (item->is_new)
        buf_printf(&message, "this variant has not been recorded; beside %s, ",
                   json_member_text(item->recorded, "policy"));
    if (item->first_diff.kind != DIFFER_NOWHERE) {
        buf written = {0};
        difference_write(&written, NULL, &item->first_diff);
        json_object_set_new(row, "first_diff", json_loads(written.at, JSON_ALLOW_NUL, NULL));
        buf_free(&written);
        if (is_pooled(item))
            pooled_describe_change(&message, item->recorded, item->answer);
        else
            difference_describe_change(&message, &item->first_diff);
    } else {
        buf_add_text(&message, is_pooled(item) || has_same_text(item)
                                   ? "its answer is the same"
                                   : "the same tokens give other text");
    }
    if (item->is_cut_short)
        buf_add_text(&message, "; block by block, the answer is not generated further");
    else
        text_diff(&diff, json_member(item->recorded, "output"),
                  json_member(item->answer, "output"));
    set_text(row, "message", &message);
    set_text(row, "diff", &diff);
}

static const char *judge_answer(json_t *row, const golden_item *item, golden_level level)
{
    bool pooled = is_pooled(item);
    json_object_set_new(row, "same_tokens",
                        json_boolean(pooled ? golden_item_holds(item, LEVEL_TOKENS)
                                            : !difference_is_in_tokens(&item->first_diff)));
    if (!pooled && item->first_diff.kind != DIFFER_NOWHERE &&
        answers_share(item->recorded, item->answer, "prompt"))
        json_object_set_new(row, "logprob_shift",
                            shift_to_json(answer_shift(item->recorded, item->answer)));
    bool other_job = item->job_must_hold && answers_differ(item->recorded, item->answer, "job");
    if (!item->is_new && !item->is_cut_short && !other_job && golden_item_holds(item, level)) {
        json_object_set_new(row, "changes", changes_between(item->recorded, item->answer, false));
        return "pass";
    }
    show_difference(row, item);
    if (item->is_cut_short && !item->is_new && level >= LEVEL_TEXT)
        return "unchecked"; /* other tokens might still have given the same */
    if (level == LEVEL_JSON && !pooled && !item->is_cut_short)
        json_object_set_new(row, "fields", differing_fields(item));
    if (!item->is_new) {
        blame(row, item);
        return "fail";
    }
    json_object_set_new(row, "cause", json_string("policy"));
    return "new";
}

/* A request that was once answered, and is now refused as it stands, has been moved by something.
 */
static const char *judge_error(json_t *row, const golden_item *item)
{
    json_object_set_new(row, "message", json_string(item->error.message));
    if (item->error.code != ERR_BAD_INPUT)
        return item->error.code == ERR_CHECK_FAILED ? "fail" : "unchecked";
    json_t *asked = answer_new(item->asked->body);
    bool as_it_was = !item->is_new && answers_share(item->recorded, asked, "request");
    json_decref(asked);
    if (as_it_was) {
        blame(row, item);
        return "fail";
    }
    json_object_set_new(row, "message",
                        json_sprintf("line %zu: %s", item->asked->line, item->error.message));
    return "refused";
}

static const char *judge(json_t *row, const golden_item *item, golden_level level)
{
    if (item->error.code != OK)
        return judge_error(row, item);
    if (item->skipped)
        return "skipped";
    if (item->asked && item->recorded)
        return judge_answer(row, item, level);
    json_object_set_new(row, "message",
                        json_string(item->asked ? "it has not been recorded"
                                                : "it is recorded, but the suite no longer has "
                                                  "this case under this policy"));
    return item->asked ? "new" : "vanished";
}

json_t *golden_judge(const golden_item *item, golden_level level)
{
    const char *under = json_member_text(item->answer, "policy");
    if (!under) /* it did not run */
        under = item->policy ? policy_id(item->policy) : json_member_text(item->recorded, "policy");
    json_t *row =
        json_pack("{ss, ss?, sn, sn, s[], sn, sn, sn, sn, sn, sn, sn}", "custom_id", item->id,
                  "policy", under, "status", "cause", "changes", "message", "first_diff", "diff",
                  "fields", "evidence", "same_tokens", "logprob_shift");
    if (item->evidence)
        json_object_set_new(row, "evidence", json_string_lossy(span_of(item->evidence)));
    json_object_set_new(row, "status", json_string(judge(row, item, level)));
    return row;
}
