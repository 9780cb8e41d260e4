/* Committing a step: each drawn token is emitted, and checked against the one proposed for its
 * place. Replay, speculation and forced tokens differ only in what follows a mismatch. */
#include "base/clock.h"
#include "engine/decode/pooled.h"
#include "engine/schedule/scheduler.h"

/* What follows from one row. */
typedef enum { GO_ON, DROP_THE_REST, FAILED } sequel;

static sequel fault(const draw_result *result, int32_t position, diag *why)
{
    if (result && result->fault == DRAW_NOTHING_ALLOWED)
        diag_set(why, ERR_BAD_INPUT,
                 "no token is allowed at position %d: min_tokens, allowed_token_ids and the "
                 "grammar leave none between them",
                 position + 1);
    else
        diag_set(why, ERR_UNAVAILABLE,
                 "the model computed a non-finite %s at position %d; its weights may be damaged",
                 result ? "logit" : "query, key or value", position);
    return FAILED;
}

static bool matches_proposal(const sequence *q, const draw_result *result)
{
    size_t index = (size_t)(q->n_known - q->n_prompt);
    if ((size_t)q->n_known == q->tokens.n || q->tokens.at[q->n_known] != result->token)
        return false;
    const row_trace *record = q->replaying ? sequence_record(q) : NULL;
    return !record || index >= record->hashes.n || record->hashes.at[index] == result->hash;
}

static sequel take_token(sequence *q, const draw_result *result)
{
    size_t length = (size_t)(q->n_known - q->n_prompt) + 1;
    bool matched = matches_proposal(q, result);
    bool diverged = q->replaying && !matched && !q->request->given.generate_on;
    if (!matched) {
        q->tokens.n = (size_t)q->n_known;
        vec_push(&q->tokens, result->token);
        guide_truncate(q->guide, length - 1);
    }
    q->n_known++;
    if (guide_length(q->guide) < length)
        guide_push(q->guide, result->token); /* refuses only a stop token, which ends the choice */
    emit_token(&q->emitter, result, guide_completes_at(q->guide, length));
    if (diverged)
        choice_end(q->emitter.choice, FINISH_DIVERGED);
    if (q->request->given.generate_on && (size_t)q->n_known == q->tokens.n)
        q->replaying = false;
    return matched && q->emitter.choice->finish == FINISH_NONE ? GO_ON : DROP_THE_REST;
}

/* `result` is NULL for a row with no draw. */
static sequel commit_row(sequence *q, int32_t position, bool flagged, const draw_result *result,
                         diag *why)
{
    if (flagged || (result && result->fault))
        return fault(flagged ? NULL : result, position, why);
    if (result && position >= q->n_prompt - 1)
        return take_token(q, result);
    if (result)
        trace_add(sequence_scores(q), result, true);
    return GO_ON;
}

/* The job's own limit ends a choice as its token is emitted, so only the cache's leaves it open. */
static bool outgrew_cache(const scheduler *s, const sequence *q, diag *why)
{
    if (q->n_known == q->n_prompt || q->n_known < q->n_most ||
        q->emitter.choice->finish != FINISH_NONE)
        return false;
    diag_set(why, ERR_UNAVAILABLE,
             "the answer outgrew the KV cache of %d tokens; raise --kv-tokens, or set max_tokens "
             "or --max-model-len",
             s->config.kv_tokens);
    diag_because(why, REASON_KV_CACHE_EXCEEDED);
    return true;
}

static void count_span(engine_stats *stats, const planned_span *planned, int32_t emitted)
{
    if (!planned->decodes) {
        stats->prefill_chunks++;
        stats->prefill_tokens += (uint64_t)planned->rows.n_rows;
        return;
    }
    stats->decode_tokens += (uint64_t)emitted;
    stats->drafts += (uint64_t)planned->n_drafts;
    stats->accepted_drafts += (uint64_t)MAX(emitted - 1, 0);
}

static void commit_span(scheduler *s, const step *st, const planned_span *planned)
{
    const row_span *rows = &planned->rows;
    sequence *q = planned->sequence;
    request *r = q->request;
    int32_t known_before = q->n_known, undrawn = rows->n_rows - planned->n_draws, done = 0;
    sequel last = GO_ON;
    diag why;
    for (; done < rows->n_rows && last == GO_ON; done++)
        last = commit_row(
            q, rows->first_position + done, st->faults[rows->first_row + done],
            done < undrawn ? NULL : &st->results[planned->first_draw + done - undrawn], &why);

    int32_t emitted = q->n_known - known_before;
    int32_t valid = rows->first_position + done - (last == FAILED);
    bool can_go_on = done == rows->n_rows || state_can_rewind(&q->lease, valid);
    if (done < rows->n_rows)
        q->n_planned = valid;
    state_publish(s->states, &q->lease, &r->scope, q->tokens.at, valid);
    count_span(&s->stats, planned, emitted);
    if (planned->n_drafts)
        drafter_learn(&q->drafter, (size_t)q->n_known, emitted > 1);
    if (emitted && !r->outcome.first_token_at)
        r->outcome.first_token_at = clock_seconds();

    if (last == FAILED || outgrew_cache(s, q, &why)) {
        sequence_end(s, q, FINISH_FAILED, &why);
        return;
    }
    if (q->emitter.choice->finish != FINISH_NONE || sequence_is_spent(q)) {
        sequence_end(s, q, sequence_spent_reason(q), NULL);
        return;
    }
    if (!can_go_on)
        sequence_move(s, q, WAITING);
    if (emitted && r->given.on_progress)
        r->given.on_progress(r->given.user, &r->outcome, q->index);
}

static finish_reason take_values(sequence *q, const step *st, int32_t number, diag *why)
{
    const job *j = job_of(q);
    choice *c = q->emitter.choice;
    size_t width = j->model.head.type == HEAD_VECTOR ? (size_t)j->model.hidden : 1;
    if (!pooled_emit(j, st->values + (size_t)number * width, c)) {
        diag_set(why, ERR_UNAVAILABLE,
                 "the model computed a non-finite value for input %zu; its weights may be damaged",
                 q->index);
        return FINISH_FAILED;
    }
    const row_trace *record = q->replaying ? sequence_record(q) : NULL;
    bool differs = record && record->hashes.n && record->hashes.at[0] != c->rows.hashes.at[0];
    return differs ? FINISH_DIVERGED : FINISH_STOP;
}

static void commit_pooled_span(scheduler *s, const step *st, const planned_span *planned)
{
    const row_span *rows = &planned->rows;
    sequence *q = planned->sequence;
    int32_t sound = 0;
    diag why;
    while (sound < rows->n_rows && !st->faults[rows->first_row + sound])
        sound++;
    state_publish(s->states, &q->lease, &q->request->scope, q->tokens.at,
                  rows->first_position + sound);
    count_span(&s->stats, planned, 0);
    if (sound < rows->n_rows) {
        fault(NULL, rows->first_position + sound, &why);
        sequence_end(s, q, FINISH_FAILED, &why);
    } else if (planned->n_draws) {
        sequence_end(s, q, take_values(q, st, planned->pooled, &why), &why);
    }
}

/* Rows with none count as one more. */
static uint64_t count_adapters(const plan *p)
{
    bool seen[1 + MAX_ADAPTERS] = {0};
    uint64_t count = 0;
    for (size_t i = 0; i < p->spans.n; i++) {
        bool *own = &seen[p->spans.at[i].sequence->request->adapter - NO_ADAPTER];
        count += !*own;
        *own = true;
    }
    return count;
}

static void count_step(scheduler *s, const plan *p)
{
    engine_stats *stats = &s->stats;
    int32_t decode_rows = 0, n_rows = p->step->n_rows;
    for (size_t i = 0; i < p->spans.n; i++)
        decode_rows += p->spans.at[i].decodes ? p->spans.at[i].rows.n_rows : 0;
    double now = clock_seconds(), seconds = now - MAX(p->started_at, s->last_step_ended);
    s->last_step_ended = now;
    stats->steps++;
    stats->max_batch = MAX(stats->max_batch, p->spans.n);
    stats->max_adapters = MAX(stats->max_adapters, count_adapters(p));
    stats->mixed_steps += decode_rows && decode_rows < n_rows;
    stats->decode_seconds += seconds * decode_rows / n_rows;
    stats->prefill_seconds += seconds * (n_rows - decode_rows) / n_rows;
}

void commit_step(scheduler *s, plan *p, const diag *failure)
{
    count_step(s, p);
    s->stats.device_failed = failure != NULL;
    for (size_t i = 0; i < p->spans.n; i++) {
        sequence *q = p->spans.at[i].sequence;
        if (q->state != ENDED && failure)
            sequence_end(s, q, FINISH_FAILED, failure);
        else if (q->state != ENDED && sequence_pools(q))
            commit_pooled_span(s, p->step, &p->spans.at[i]);
        else if (q->state != ENDED)
            commit_span(s, p->step, &p->spans.at[i]);
        request_release(q->request);
    }
    p->step = NULL;
}
