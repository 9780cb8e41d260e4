#include "replay/golden/roster.h"

#include "base/json_write.h"
#include "replay/golden/answer.h"

enum { GUESSED_BYTES_A_TOKEN = 4, GUESSED_OUTPUT_TOKENS = 256 };

/* A promoted case keeps the day on which it was first answered. */
static int64_t date_of(const golden_roster *p, const char *id)
{
    int64_t date_ms = p->expected->date_ms;
    const char *policy_name;
    json_t *answer;
    json_object_foreach (json_object_get(p->expected->cases, id), policy_name, answer)
        template_date_read(answer, &date_ms);
    return date_ms;
}

static bool is_listed(const golden_roster *p, size_t first, const policy *wanted)
{
    for (size_t i = first; i < p->items.n; i++)
        if (p->items.at[i].policy == wanted)
            return true;
    return false;
}

static void add_variants(golden_roster *p, golden_item item)
{
    const char *route = json_member_text(item.asked->body, "route");
    const json_t *routes = p->policies ? policy_file_routes(p->policies) : NULL;
    const json_t *variants = json_member(routes, route ? route : "default");
    if (!variants) { /* the built-in policy, or a refusal */
        policy_choose(p->policies, &(policy_query){.route = route}, &item.policy, &item.error);
        vec_push(&p->items, item);
        return;
    }
    size_t first = p->items.n, i;
    json_array_foreach (variants, i, item.variant) {
        item.policy = policy_file_find(p->policies, json_member_text(item.variant, "policy"));
        if (is_listed(p, first, item.policy))
            continue;
        policy_retain(item.policy);
        vec_push(&p->items, item);
    }
    if (p->items.n == first + 1)
        p->items.at[first].variant = NULL;
}

typedef enum { SAME_VERSION, SAME_NAME, ANY_POLICY } likeness;

static bool is_like(const golden_item *item, const char *recorded, likeness wanted)
{
    if (wanted == ANY_POLICY || !item->policy)
        return wanted == ANY_POLICY;
    const char *id = policy_id(item->policy);
    return wanted == SAME_VERSION ? strcmp(id, recorded) == 0
                                  : strncmp(id, recorded, strcspn(id, "@") + 1) == 0;
}

static void claim(golden_item *item, json_t *unclaimed, likeness wanted)
{
    const char *recorded;
    json_t *answer;
    json_object_foreach (unclaimed, recorded, answer) {
        if (is_like(item, recorded, wanted)) {
            item->recorded = json_incref(answer);
            json_object_del(unclaimed, recorded);
            return;
        }
    }
}

static void add_vanished(golden_roster *p, const char *id, json_t *answers)
{
    const char *recorded;
    json_t *answer;
    json_object_foreach (answers, recorded, answer)
        vec_push(&p->items, (golden_item){.id = id, .recorded = json_incref(answer)});
}

/* A variant that takes the place of another inherits its answer, so that a new version of a policy
 * is compared with the old one. */
static void pair_up(golden_roster *p, size_t first, const char *id)
{
    json_t *answers = json_object_get(p->expected->cases, id), *unclaimed = json_copy(answers);
    for (likeness wanted = SAME_VERSION; wanted <= ANY_POLICY; wanted++)
        for (size_t i = first; i < p->items.n; i++)
            if (!p->items.at[i].recorded)
                claim(&p->items.at[i], unclaimed, wanted);
    for (size_t i = first; i < p->items.n; i++) {
        golden_item *item = &p->items.at[i];
        item->is_new = !item->recorded;
        if (item->is_new)
            item->recorded = json_incref(json_object_iter_value(json_object_iter(answers)));
    }
    add_vanished(p, id, unclaimed);
    json_decref(unclaimed);
}

status golden_roster_make(const suite *cases, const golden_file *expected,
                          const policy_file *policies, bool server_chooses, golden_roster *out,
                          diag *err)
{
    *out = (golden_roster){.expected = expected, .policies = policies};
    vec_foreach (const suite_case, c, &cases->cases) {
        if (server_chooses && json_object_size(json_object_get(expected->cases, c->id)) > 1)
            return diag_set(err, ERR_BAD_INPUT,
                            "\"%s\" is recorded under several variants; to reach each through a "
                            "server, give that server's file with --policies",
                            c->id);
        size_t first = out->items.n;
        golden_item item = {.id = c->id, .asked = c, .date_ms = date_of(out, c->id)};
        if (server_chooses)
            vec_push(&out->items, item);
        else
            add_variants(out, item);
        pair_up(out, first, c->id);
    }
    const char *id;
    json_t *answers;
    json_object_foreach (expected->cases, id, answers)
        if (!json_object_get(cases->lines, id))
            add_vanished(out, id, answers);
    return OK;
}

static void item_free(golden_item *item)
{
    policy_release(item->policy);
    json_decref(item->recorded);
    json_decref(item->answer);
    difference_free(&item->first_diff);
    free(item->evidence);
}

void golden_roster_keep(golden_roster *p, const bool *keep)
{
    size_t kept = 0;
    for (size_t i = 0; i < p->items.n; i++) {
        if (keep[i])
            p->items.at[kept++] = p->items.at[i];
        else
            item_free(&p->items.at[i]);
    }
    p->items.n = kept;
}

void golden_roster_free(golden_roster *p)
{
    for (size_t i = 0; i < p->items.n; i++)
        item_free(&p->items.at[i]);
    vec_free(&p->items);
}

bool golden_item_is_due(const golden_item *item)
{
    return item->asked && item->error.code == OK && !item->skipped;
}

size_t golden_item_tokens(const golden_item *item)
{
    if (!item->asked)
        return 0;
    if (item->recorded)
        return answer_tokens(item->recorded);
    int64_t limit = GUESSED_OUTPUT_TOKENS;
    json_whole(json_member(item->asked->body, "max_tokens"), &limit);
    json_whole(json_member(item->asked->body, "max_output_tokens"), &limit);
    buf text = {0};
    jw_value(&text, NULL, item->asked->body);
    size_t prompt = text.n / GUESSED_BYTES_A_TOKEN;
    buf_free(&text);
    return prompt + (size_t)MIN(MAX(limit, 0), GUESSED_OUTPUT_TOKENS);
}
