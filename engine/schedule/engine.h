/* The engine: jobs in, outcomes out. Its own thread owns all of its state. Any thread may call
 * these functions, which only send it messages. */
#pragma once

#include "engine/blocks/adapter.h"
#include "engine/decode/vocab/vocab.h"
#include "engine/forward/backend.h"
#include "engine/job/outcome.h"
#include "engine/schedule/prefix_cache.h"

typedef struct engine engine;

enum {
    ENGINE_MAX_BATCH = 4096,
    ENGINE_MAX_CHUNK = 1 << 20,
    ENGINE_MAX_KV_TOKENS = 1 << 26,
    ENGINE_MAX_DRAFT = 64,
};

typedef enum { LOOK_AHEAD_AUTO, LOOK_AHEAD_ON, LOOK_AHEAD_OFF } look_ahead_mode;

typedef enum {
    SWEEP_NEVER,
    SWEEP_IF_NEEDED, /* if the model does not fit at all; for a caller that would rather generate */
    SWEEP_IF_TIGHT,  /* also if it would leave little room */
} sweep_rule;

/* None of these but the backend's arithmetic changes a bit of any output. Zeros are defaults. */
typedef struct {
    backend_options backend;
    adapter_list adapters; /* that jobs may name; borrowed only while the engine opens */
    int32_t max_batch;     /* sequences in one step */
    int32_t prefill_chunk; /* prompt tokens in one step */
    int32_t kv_tokens;     /* the KV cache's size, rounded up to whole pages */
    int32_t max_context;   /* by default, the lesser of the model's and the cache's */
    bool no_prefix_cache;
    size_t snapshot_bytes; /* of recurrent state, for the prefix cache */
    bool
        fill_cache; /* cached prefixes may fill a CPU's cache of default size, as they may others */
    int32_t speculate;          /* the longest draft; 0 is off */
    look_ahead_mode look_ahead; /* prepare a step while the last one runs; by default on a GPU */
    bool poison_pages;          /* fill each page and cell with NaN before it is used, for tests */
    /* Nothing that it gives will be signed, so a kernel that differs only earns a note. */
    bool unsigned_work;

    /* For the other engines on its device: it leaves them these bytes of what it finds free, and
     * this share, from 0 to 1, of the rest. */
    size_t others_bytes;
    double others_share;
    /* The most of a GPU's whole memory that the weights and the cache may take; 0 for no bound.
     * It sets `spared_bytes`, which are left free too. */
    double gpu_share;
    size_t spared_bytes;

    /* When it *sweeps* (engine/sweep/sweep.h). It then takes only jobs whose tokens are all known:
     * replays, and those of at most one new token. The weights' source must outlast it. */
    sweep_rule sweep;
    size_t max_memory;     /* for the whole process; with it, it sweeps under any rule */
    size_t callers_memory; /* of that, what the caller will come to use beside its jobs */
    size_t callers_peak;   /* the process's peak, if opening the model's files raised it */
} engine_config;

/* Opens the backend, runs its self-test, and loads the weights. Borrows `v` until engine_close. */
status engine_open(const arch *a, const weight_source *weights, const vocab *v,
                   const engine_config *config, engine **out, diag *err);

/* The same, for a vocabulary that is being made meanwhile: `await` is called for it once the
 * weights are loaded. */
typedef status vocab_source(void *user, const vocab **out, diag *err);
status engine_open_awaiting(const arch *a, const weight_source *weights, vocab_source *await,
                            void *user, const engine_config *config, engine **out, diag *err);

/* Cancels what is still running, and returns after the last `on_done`. Accepts NULL. */
void engine_close(engine *e);

/* The configuration in force, with defaults resolved, and the backend. Constant while it is open.
 */
const engine_config *engine_settings(const engine *e);
const backend *engine_backend(const engine *e);

/* The context length that was asked for, or else the model's. The settings' `max_context` is
 * shorter if the KV cache is, which depends on the machine, so no job may be derived from that. */
int32_t engine_context(const engine *e);

typedef struct {
    const job *job; /* borrowed until `on_done` */

    /* If set, each choice's `rows.tokens` go through as one prefill, and the real sampler checks
     * every one; so do its `rows.hashes`, where it has them. Borrowed until `on_done`. The choice
     * ends at the first row that differs, or where its tokens run out, unless `generate_on`. A
     * pooled choice is always computed, and has diverged if a hash is proposed and its own is
     * another. */
    const outcome *proposed;
    bool generate_on;

    /* Its `max_tokens` is a bound that nobody asked to reach, so only the prompts must fit in the
     * KV cache. A choice that then outgrows the cache fails, and never passes for a whole one. */
    bool open_ended;

    bool no_drafts; /* whatever the engine's `speculate` is */

    /* Owners take turns for the batch, the prefill chunk and the KV cache. */
    uint64_t owner;

    digest cache_scope; /* the prefix cache is shared only among equal scopes and adapters */
    cache_fence fence;
    int32_t unrepeated; /* the prompt's last tokens, which a chat's next turn may not have */

    size_t callers_bytes; /* what the caller keeps for it, which a sweep must leave */

    /* Both run on the engine's thread, so they must be quick and must not wait. `on_progress`
     * may be NULL; it follows each step in which the choice gained tokens or ended. `on_done`
     * comes exactly once, last, and the callee owns the outcome's contents. */
    void (*on_progress)(void *user, const outcome *so_far, size_t choice_index);
    void (*on_done)(void *user, outcome *result);
    void *user;
} submission;

typedef uint64_t engine_ticket;

/* Whether the engine would take the job: job_check, the architecture, the adapter, the memory and
 * the grammar, which is decoded here so that the engine's thread need not. */
status engine_check_submission(const engine *e, const submission *s, diag *err);
status engine_check(const engine *e, const job *j, diag *err); /* for one that is not open-ended */

/* Queues the job, or fails as engine_check_submission does and calls nothing. `ticket` may be NULL.
 */
status engine_submit(engine *e, const submission *s, engine_ticket *ticket, diag *err);

/* Ends the job's open choices before the next step. Does nothing if it has ended. */
void engine_cancel(engine *e, engine_ticket ticket);

/* While held, no step starts: jobs submitted in between arrive together. */
void engine_hold(engine *e, bool held);

/* ---- Sweeps ---- */

bool engine_sweeps(const engine *e);

/* The rest are for an engine that sweeps. An estimate for so many tokens in so many choices: */
double engine_sweep_seconds(const engine *e, double tokens, double choices);

typedef struct {
    size_t jobs, choices, tokens;
} sweep_load;

/* Filling a sweep, from one thread at a time. Board each job that has passed
 * engine_check_submission, and submit it; the engine is held meanwhile. One with no `job` is only
 * memory that waits for the sweep. False means that there is no room: depart, await and free the
 * others, and then board it again. */
bool engine_board(engine *e, const submission *s);
sweep_load engine_depart(engine *e);

/* The share of that load which is done. */
double engine_sweep_progress(engine *e);

/* The least `max_memory` for all the jobs that were refused for want of it, or 0 if none was. If
 * there is one, `why` says so. */
size_t engine_shortfall(const engine *e, diag *why);

/* ---- Counters ---- */

typedef struct {
    uint64_t steps;
    uint64_t max_batch;        /* the most sequences in one step */
    uint64_t mixed_steps;      /* steps with both prefill and decode */
    uint64_t max_adapters;     /* the most in one step, where rows with none count as one more */
    uint64_t overlapped_steps; /* steps prepared while the one before was under way */
    uint64_t prefill_chunks;   /* runs of prompt tokens; one for each prompt if none is cut */
    uint64_t cache_hits;       /* sequences that started from cached tokens */
    uint64_t cache_queried_tokens, cache_hit_tokens;
    uint64_t snapshot_hits; /* times that a sequence took up a cached recurrent state */
    uint64_t preemptions;
    uint64_t drafts, accepted_drafts; /* tokens */
    uint64_t prefill_tokens, decode_tokens;
    double prefill_seconds, decode_seconds; /* a mixed step's time is shared by rows */
    uint64_t running, waiting;              /* sequences, now */
    uint64_t pages, pages_in_use;
    uint64_t page_bytes;
    /* Those of sliding blocks, which have pages apart. Only the touched cost a CPU memory. */
    uint64_t sliding_pages, sliding_in_use, sliding_touched, sliding_page_bytes;
    uint64_t kv_bytes, peak_kv_bytes; /* in use, of both kinds */
    uint64_t cells, cell_bytes,
        snapshots; /* each running sequence holds a cell, if there are any */
    /* Sweeps begun, the rows that they compute, and how many of their sequences' rows are done. */
    uint64_t sweeps, swept_rows;
    double swept_tokens;
    share_bytes shares[MAX_SHARES]; /* for each device; zeros past the last, and where it sweeps */
    uint64_t gathers;               /* between those; a recorded step's count once */
    bool device_failed;             /* in the last step; a GPU does not recover */
    bool self_test_failed;          /* which only unsigned work outlives */
} engine_stats;

engine_stats engine_get_stats(engine *e);
