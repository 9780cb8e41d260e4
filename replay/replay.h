/* Replaying receipts: each one's recorded tokens go through the engine as one prefill, beside its
 * neighbours', and the real sampler checks every token. Memory stays within a fixed window.
 * Where the engine sweeps, the window is what one sweep has room for.
 *
 * One engine is open at a time, for one model, profile and architecture, so add receipts grouped
 * by those. One thread at a time may call, and results come on that thread, in order. */
#pragma once

#include "replay/replay_result.h"
#include "service/model_search.h"

typedef struct replayer replayer;

/* How a replay that goes block by block tells of itself. Either may be NULL. */
typedef struct {
    void (*on_estimate)(void *user, size_t receipts, size_t tokens, double seconds);
    /* Often during a sweep, in tokens. False ends the replay, with no further result. */
    bool (*on_progress)(void *user, size_t done, size_t total);
    void *user;
} sweep_watcher;

/* What it points to must outlive the replayer. */
typedef struct {
    engine_config engine; /* each receipt brings its own arithmetic */
    model_places places;
    container_image container;
    void (*on_result)(void *user, const replay_result *result);
    void *user;
    sweep_watcher watcher;
} replay_config;

replayer *replayer_new(const replay_config *config);

/* Gives the outstanding results first. Accepts NULL. */
void replayer_free(replayer *r);

/* The tokens that a receipt says it has. Never 0, so that those with none count too. */
size_t receipt_tokens(const json_t *predicate);

/* For the estimate: about how much will be added next for one model and profile. */
void replayer_expect(replayer *r, size_t receipts, size_t tokens);

/* Takes a verified receipt over, after waiting for room. Whatever is wrong with the receipt or its
 * model is in its result. The only failure is a bad `config.engine`, as ERR_BAD_INPUT. */
status replayer_add(replayer *r, audit_receipt *receipt, diag *err);

/* Gives a result, in its turn, for a receipt that did not verify. `id` may be NULL. */
void replayer_add_unverified(replayer *r, const char *id, const diag *why);

/* Returns once every receipt added so far has had its result. */
void replayer_drain(replayer *r);

/* As engine_shortfall, over every engine so far. */
size_t replayer_shortfall(const replayer *r, diag *why);
