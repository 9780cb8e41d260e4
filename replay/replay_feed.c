#include "replay/replay_feed.h"

#include <inttypes.h>

#include "base/json_write.h"

enum { ROUND_RECEIPTS = 1 << 14 };

/* A sample of N is ranked in a selection of up to RANKED_RECEIPTS + RANKED_PER_PICK * N, and drawn
 * from a larger one. */
enum { RANKED_RECEIPTS = 1000, RANKED_PER_PICK = 2 };

typedef struct {
    audit_place place;
    char *id;
    size_t group, order;
    size_t tokens; /* 0 where there is nothing to compute */
} pick;

struct replay_feed {
    const selection *chosen;
    audit_selection *cursor;
    sampling_rule rule;
    uint64_t highest_rank; /* that is in the sample */
    size_t picked, left;   /* the second, of those that were expected */
    json_t *dealt;         /* a shard's receipts, by the bytes of their places; or NULL for all */
    bool leaves_unreadable;

    VEC(pick) round;
    str_list groups; /* the round's models and profiles, as they first appear */
    size_t given;
    bool last_round; /* else a busy store would never end */
};

/* Uniform, and independent of where the receipt lies. */
static uint64_t rank_of(const replay_feed *f, const char *id)
{
    char *text = str_format("%" PRIu64 " %s", f->rule.seed, id);
    digest d = sha256(span_of(text));
    free(text);
    uint64_t rank;
    memcpy(&rank, d.bytes, sizeof rank);
    return rank;
}

/* A sample is of receipts, so that events take none of its places. */
static bool in_sample(const replay_feed *f, const audit_listing *listed)
{
    if (listed->is_event)
        return !f->rule.asked;
    return f->highest_rank == UINT64_MAX || rank_of(f, listed->id) <= f->highest_rank;
}

/* ---- The first reading ---- */

typedef VEC(uint64_t) rank_list;

static void keep_lowest(rank_list *ranks, uint64_t count)
{
    sort_numbers(ranks->at, ranks->n);
    ranks->n = MIN(ranks->n, count);
}

/* From here on, the selection is the sample. */
static status draw_instead(replay_feed *f, rank_list *ranks, replay_summary *summary, diag *err)
{
    uint64_t count = f->rule.count;
    summary->expected = ranks->n = f->rule.count = 0;
    audit_selection_rewind(f->cursor);
    return audit_selection_draw(f->cursor, f->rule.seed, count, err);
}

static status survey(replay_feed *f, rank_list *ranks, replay_summary *summary, diag *err)
{
    bool has_receipts = false, can_draw = audit_selection_can_draw(f->cursor);
    for (uint64_t ranked = 0;;) {
        const audit_listing *next;
        status s = audit_selection_next(f->cursor, &next, err);
        if (s != OK && s != ERR_BAD_INPUT) { /* it gets a result, whatever the sample */
            summary->expected++;
            continue;
        }
        if (s != OK || !next)
            return s;
        has_receipts |= !next->is_event;
        summary->only_events = !has_receipts;
        if (!f->rule.count || next->is_event) {
            summary->expected += in_sample(f, next);
            continue;
        }
        vec_push(ranks, rank_of(f, next->id));
        if (ranks->n / 2 >= f->rule.count)
            keep_lowest(ranks, f->rule.count);
        ranked++;
        if (can_draw && ranked > RANKED_RECEIPTS &&
            (ranked - RANKED_RECEIPTS - 1) / RANKED_PER_PICK >= f->rule.count)
            TRY(draw_instead(f, ranks, summary, err));
    }
}

/* ---- Shards ---- */

typedef struct {
    VEC(audit_place) places;
    VEC(size_t) tokens;
    json_t *ids;
    size_t unreadable;
} roster;

static void call_roll(const replay_feed *f, roster *all)
{
    for (;;) {
        const audit_listing *next;
        diag ignored; /* pick_round meets it again */
        if (audit_selection_next(f->cursor, &next, &ignored) != OK) {
            all->unreadable++;
        } else if (!next) {
            break;
        } else if (in_sample(f, next)) {
            vec_push(&all->places, next->place);
            vec_push(&all->tokens, receipt_tokens(next->predicate));
            json_array_append_new(all->ids, json_string(next->id));
        }
    }
    audit_selection_rewind(f->cursor);
}

/* Records that cannot be read go to shard 0. */
static void keep_own_shard(replay_feed *f, shard *part, replay_summary *summary)
{
    roster all = {.ids = json_array()};
    call_roll(f, &all);
    shard_deal(part, all.tokens.at, all.tokens.n);
    json_t *names = json_array();
    f->dealt = json_object();
    for (size_t i = 0; i < part->places.n; i++) {
        size_t place = part->places.at[i];
        json_object_setn_new_nocheck(f->dealt, (const char *)&all.places.at[place],
                                     sizeof(audit_place), json_true());
        json_array_append(names, json_array_get(all.ids, place));
    }
    f->leaves_unreadable = part->index != 0;
    summary->expected = part->places.n + (f->leaves_unreadable ? 0 : all.unreadable);

    buf ids = {0};
    jw_value(&ids, NULL, all.ids);
    summary->shard = shard_describe(part, sha256(buf_span(&ids)), names);
    buf_free(&ids);
    vec_free(&all.places);
    vec_free(&all.tokens);
    json_decref(all.ids);
}

status replay_feed_open(const selection *chosen, sampling_rule rule, shard *part,
                        replay_summary *summary, replay_feed **out, diag *err)
{
    replay_feed *f = *out = mem_new(1, sizeof *f);
    *f = (replay_feed){.chosen = chosen, .rule = rule, .highest_rank = UINT64_MAX};
    if (rule.share > 0 && rule.share < 1)
        f->highest_rank = (uint64_t)(rule.share * 0x1p64);

    rank_list ranks = {0};
    f->cursor = audit_select(chosen->reader, &chosen->filter);
    status s = survey(f, &ranks, summary, err);
    summary->unsearched = part->index == 0 ? audit_selection_unsearched(f->cursor) : 0;
    audit_selection_rewind(f->cursor);
    if (ranks.n) {
        keep_lowest(&ranks, rule.count);
        f->highest_rank = ranks.at[ranks.n - 1];
        summary->expected += ranks.n;
    }
    vec_free(&ranks);
    if (s == OK && part->count)
        keep_own_shard(f, part, summary);
    f->left = summary->expected;
    return s;
}

/* ---- Rounds ---- */

static void clear_round(replay_feed *f)
{
    for (size_t i = 0; i < f->round.n; i++)
        free(f->round.at[i].id);
    vec_free(&f->round);
    str_list_free(&f->groups);
    f->given = 0;
}

void replay_feed_close(replay_feed *f)
{
    if (!f)
        return;
    clear_round(f);
    audit_selection_free(f->cursor);
    json_decref(f->dealt);
    free(f);
}

static size_t group_of(replay_feed *f, const audit_listing *listing)
{
    return str_list_intern(&f->groups,
                           str_format("%s %s", listing->model_digest, listing->arithmetic));
}

static int by_group(const void *a, const void *b)
{
    const pick *x = a, *y = b;
    if (x->group != y->group)
        return x->group < y->group ? -1 : 1;
    return (x->order > y->order) - (x->order < y->order);
}

static status pick_round(replay_feed *f, const receipt_sink *to, diag *err)
{
    f->left -= MIN(f->left, f->round.n);
    clear_round(f);
    while (f->round.n < ROUND_RECEIPTS) {
        const audit_listing *next;
        status s = audit_selection_next(f->cursor, &next, err);
        if (s != OK && s != ERR_BAD_INPUT) {
            if (!f->leaves_unreadable)
                to->add_unverified(to->user, NULL, err);
            continue;
        }
        TRY(s);
        f->last_round = !next;
        if (!next)
            break;
        if (f->dealt && !json_object_getn(f->dealt, (const char *)&next->place, sizeof next->place))
            continue;
        if (in_sample(f, next) && (!f->rule.count || f->picked++ < f->rule.count))
            vec_push(&f->round,
                     (pick){next->place, str_copy(next->id), group_of(f, next), f->round.n,
                            next->erased ? 0 : receipt_tokens(next->predicate)});
    }
    if (f->round.n)
        qsort(f->round.at, f->round.n, sizeof *f->round.at, by_group);
    return OK;
}

/* Later rounds are taken to be like this one. */
static void announce_group(const replay_feed *f, const pick *first, const receipt_sink *to)
{
    double receipts = 0, tokens = 0, rounds = MAX((double)f->left / (double)f->round.n, 1);
    for (const pick *p = first; p < f->round.at + f->round.n && p->group == first->group; p++) {
        receipts += p->tokens > 0;
        tokens += (double)p->tokens;
    }
    rounds = f->last_round ? 1 : rounds;
    to->expect(to->user, (size_t)(receipts * rounds), (size_t)(tokens * rounds));
}

status replay_feed_next(replay_feed *f, const receipt_sink *to, bool *ended, diag *err)
{
    if (f->given == f->round.n && !f->last_round)
        TRY(pick_round(f, to, err));
    *ended = f->given == f->round.n;
    if (*ended) {
        f->last_round = false;
        return OK;
    }
    const pick *next = &f->round.at[f->given++];
    if (to->expect && (next == f->round.at || next[-1].group != next->group))
        announce_group(f, next, to);
    audit_receipt *receipt;
    diag why;
    if (audit_load(f->chosen->reader, next->place, &receipt, &why) == OK)
        return to->add(to->user, receipt, err);
    to->add_unverified(to->user, next->id, &why);
    return OK;
}
