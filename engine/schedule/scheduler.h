/* The scheduler's state, shared by the files that plan steps, commit them and run the loop. Only
 * the engine's thread touches it.
 *
 * Nothing here can change a result, because a row's logits depend only on the tokens up to its
 * position, and a draw only on those and the job. The scheduler decides when rows run.
 *
 * A sequence has four marks in its list of tokens. Planning a step moves `n_planned` up. Committing
 * one moves `n_known` and `n_published` up, and takes `n_planned` back to a rejected proposal.
 *
 *     0 ....... n_published ....... n_planned ....... tokens.n
 *       others may share     rows that are run, or are under way
 *     0 ....... n_prompt .......... n_known ......... tokens.n
 *       the prompt           the output        proposed
 *
 * Where the model pools, a sequence has only its prompt, and ends with the last row of that.
 *
 * Between steps these hold, and scheduler_check asserts them:
 *
 * 1. A sequence is in `running`, or in its owner's `waiting`, or has ended. The counts of the
 *    scheduler and of each owner agree with that, and at most `max_batch` run.
 * 2. A running sequence holds pages for all its planned rows, sliding ones for those that its
 *    uncommitted rows see, and any cell, which is settled no further than those. A waiting one
 *    holds nothing: it keeps its tokens, and finds or recomputes the rest.
 * 3. n_published <= n_planned <= tokens.n, but for one row that is planned while the step that
 *    draws its token is still under way.
 * 4. n_prompt <= n_known <= tokens.n, and no published row took a token that is only proposed.
 * 5. Every request in `requests` has a sequence that has not ended. */
#pragma once

#include <sys/queue.h>

#include "engine/decode/drafts.h"
#include "engine/decode/emit.h"
#include "engine/decode/guide.h"
#include "engine/schedule/engine.h"
#include "engine/schedule/state_cache.h"
#include "engine/sweep/sweep.h"

typedef struct request request;
typedef struct owner owner;

/* A choice that outgrows the KV cache stops this far short of its end, since a replay asks for one
 * token more than was recorded, and should fit on the same machine. */
enum { SPARE_POSITIONS = 1 };

typedef enum { WAITING, RUNNING, ENDED } sequence_state;

/* One choice of one request. Row p takes token p, and its draw gives token p + 1. */
typedef struct sequence {
    TAILQ_ENTRY(sequence) queue;
    sequence_state state;
    request *request;
    size_t index; /* of its choice */

    /* From when it first runs: */
    token_list tokens; /* the prompt, the output, and then any proposed tokens */
    int32_t n_prompt;
    int32_t n_known;   /* the prompt and the output */
    int32_t n_most;    /* what n_known may reach: the job's limit, or the KV cache's */
    int32_t n_planned; /* rows whose keys and values are, or will be, in `lease` */
    bool replaying;    /* its proposed tokens are the submission's, not drafts */
    state_lease lease;
    guide *guide;
    emitter emitter;
    drafter drafter;
    bool in_sweep;
    int32_t strand; /* its number there */
    bool counted;   /* in the prefix cache's figures */

    /* As its owner's only one, and too large for that owner's part of the KV cache: */
    int64_t steps_refused, steps_as_guest; /* since it was last the guest, and for how long */

    int32_t last_draw; /* its output draw in the step last planned, or -1 */
} sequence;

struct request {
    TAILQ_ENTRY(request) queue;
    submission given;
    engine_ticket ticket;
    owner *owner;
    cache_scope scope;
    int32_t adapter; /* as forward_adapter gives it */
    stop_matcher *stops;
    outcome outcome;
    sequence *sequences;
    size_t first_failed; /* the choice whose error the outcome has */
    size_t n_open;       /* sequences that have not ended */
    size_t n_spans;      /* in steps under way, which keep the request alive after it has ended */
};

/* A sequence's rows in a step. Its draws belong to its last rows. */
typedef struct {
    sequence *sequence;
    row_span rows;
    int32_t first_draw, n_draws;
    int32_t n_drafts;
    int32_t pooled; /* its place among the step's pooled prompts, if it has draws */
    bool decodes;   /* it starts at the last known token, after the prompt */
} planned_span;

typedef struct {
    step *step; /* NULL if there is none */
    VEC(planned_span) spans;
    double started_at;
} plan;

typedef TAILQ_HEAD(sequence_queue, sequence) sequence_queue;
typedef TAILQ_HEAD(request_queue, request) request_queue;

/* Whoever has requests in the scheduler. */
struct owner {
    uint64_t name;
    size_t n_requests;
    sequence_queue waiting; /* the oldest first */
    int32_t running;
    uint64_t last_turn; /* when one of its sequences last began to run */
    /* While a step is planned: */
    int64_t prefill_rows; /* that its running sequences have left */
    double pages;         /* as owners_weigh last found */
};

typedef struct {
    sequence *sequence;
    int32_t n_rows, n_drafts;
    bool singly; /* the kernels get each row as a span of its own */
} allotment;

/* The bytes that the jobs of a sweep take beside their rows, and those of one that had no room. */
typedef struct {
    size_t kept, held_over;
} bytes_aboard;

typedef struct scheduler {
    engine_config config;
    step_limits limits;
    bool whole_prompts; /* as arch_takes_whole_prompts; the last may overrun the prefill chunk */
    int32_t cheap_rows; /* a step of up to this many rows costs little more than one row */
    const vocab *vocab;
    forward *forward;
    state_cache *states;
    sweep *sweep;      /* or NULL. Steps then run only the head, and pages are only numbers */
    diag misfit;       /* why the model cannot be held whole, if it cannot */
    size_t n_in_sweep; /* sequences that have not ended */
    double sweep_tokens, swept_before; /* the rows of this one's sequences, and of earlier ones' */
    bytes_aboard aboard;
    constraint_cache *grammars;

    request_queue requests;
    VEC(owner *) owners;
    uint64_t turns;
    const owner *guest; /* or NULL; nobody takes its last sequence's pages, for this many steps */
    int64_t guest_steps;
    sequence_queue running;    /* the oldest first */
    VEC(sequence *) advancing; /* in the step being planned */
    VEC(allotment) allotments; /* of the step being planned */
    bool overlapping;          /* a step is under way meanwhile, so no sequence can be put back */
    bool starved;              /* a sequence lacked a page, or a place that was its due */
    bool reserved; /* an owner waits for pages, and others get none beyond their parts */
    double last_step_ended;
    engine_stats stats;
    void (*publish_stats)(struct scheduler *s); /* so that they are current when a job ends */
} scheduler;

/* setup.c */

/* `s` starts zeroed. `await` gives it `vocab`. Close it also after a failure. */
status scheduler_open(scheduler *s, const arch *a, const weight_source *weights, const backend *b,
                      const engine_config *config, vocab_source *await, void *user, diag *err);
void scheduler_close(scheduler *s);

/* cache_sizes.c */

/* Once the weights are loaded. Sets `states`, and lowers the configuration to what they hold. */
status reserve_cache(scheduler *s, device *d, diag *err);

/* sequence.c */

/* Any thread may make a request; the scheduler then owns it. */
request *request_new(const submission *s);
void scheduler_add(scheduler *s, request *r);
/* Ends every open choice. `why` is for FINISH_FAILED. This may free `r`. */
void request_end(scheduler *s, request *r, finish_reason finish, const diag *why);
/* Lets go of one of `n_spans`. This may free `r`. */
void request_release(request *r);

/* Prepares a waiting sequence for its first row, if that is still to do. Returns false if it has
 * ended instead, with a failure or with nothing to compute, which may free its request. */
bool sequence_ready(scheduler *s, sequence *q);
/* Ends it with `finish`, unless its choice has ended already. This may free its request. */
void sequence_end(scheduler *s, sequence *q, finish_reason finish, const diag *why);
void sequence_move(scheduler *s, sequence *q, sequence_state to);

static inline const job *job_of(const sequence *q)
{
    return q->request->given.job;
}

static inline const token_list *prompt_of(const sequence *q)
{
    return &job_of(q)->prompts.at[q->index / (size_t)job_of(q)->samples];
}

static inline bool sequence_pools(const sequence *q)
{
    return arch_pools(&job_of(q)->model);
}

/* The positions whose rows the head takes, for a sequence that pools. */
row_range sequence_pooled_rows(const sequence *q);

/* The trace that it must fill by scoring its prompt, or NULL. */
row_trace *sequence_scores(const sequence *q);
/* The submission's record of its choice, or NULL. */
const row_trace *sequence_record(const sequence *q);
/* One past the last row worth running, on the tokens that it has now. */
int32_t sequence_rows_end(const sequence *q);
/* One past the last row that it expects to keep. Drafts lie beyond, but a record does not. */
int32_t sequence_certain_end(const sequence *q);
/* Those of the rows worth running that its next step can take. */
int32_t sequence_next_rows(const scheduler *s, const sequence *q);
/* Whether it has nothing left to score or draw, and how it then ends. */
bool sequence_is_spent(const sequence *q);
finish_reason sequence_spent_reason(const sequence *q);

void scheduler_check(const scheduler *s);

/* owners.c */

/* Frees those with no request left, and counts a step of the guest's. No step may be half planned.
 */
void owners_tidy(scheduler *s);

/* Sorts s->owners into the order of their turns for this step. */
void owners_order(scheduler *s);

/* Each puts back the youngest sequence of the owner that has the most, and returns whether it did.
 * The first does so only if that owner has two more running than `o`. With the second, `o` may be
 * the one. The third does so only if `o` would stay within an equal part of the KV cache. */
bool take_place_for(scheduler *s, const owner *o);
bool take_pages(scheduler *s);
bool take_pages_for(scheduler *s, const owner *o, int32_t n_pages);

/* Whether `o` would have no more than an equal part of the KV cache, with `n_pages` more. */
bool is_within_part(scheduler *s, const owner *o, int32_t n_pages);

/* Notes that `q` did not get `n_pages` in this step. Returns whether its owner has now become the
 * guest, for which take_pages_for goes beyond an equal part. */
bool becomes_guest(scheduler *s, sequence *q, int32_t n_pages);

/* admit.c */

/* Moves the owner's waiting sequences to the running ones, while `budget` rows, the batch and the
 * KV cache allow. Returns the rows that are left. */
int32_t admit_sequences(scheduler *s, owner *o, int32_t budget);

/* sweeping.c */

/* Does a little of a sweep, or begins one with the sequences that wait. Returns false if there is
 * none to do, so that steps can draw from the last. */
bool sweep_on(scheduler *s);

/* Between steps: gives back the memory of a sweep that has ended, and any that is over the cap. */
void sweep_tidy(scheduler *s);

/* Whether a sweep could take the submission. Any thread may ask. */
status sweep_check_submission(const scheduler *s, const submission *given, diag *err);

/* plan.c */

/* Whether the next step can be planned before the results of `under_way` are known. */
bool plan_can_overlap(scheduler *s, const plan *under_way);
/* Fills `p`, and sets p->step unless there is nothing to run. */
void plan_step(scheduler *s, plan *p, bool overlapping);

/* commit.c */

/* Takes the results of a step that has ended, or with `failure`, fails its sequences. */
void commit_step(scheduler *s, plan *p, const diag *failure);
