/* Answering a plan's items, on a local engine or through a server. Each sets every due item's
 * `answer` and `first_diff`, or its `error`; what is returned is only what stops the whole run. */
#pragma once

#include "app/eval/client.h"
#include "app/eval/golden/plan.h"

/* Both run on the calling thread. */
typedef struct {
    void (*on_estimate)(void *user, size_t cases, size_t tokens,
                        double seconds); /* if it is long */
    void (*on_progress)(void *user, size_t tokens_done, size_t tokens);
    void *user;
} golden_watcher;

typedef struct {
    const loaded_model *model;
    container_image container;
    bool changed_only; /* skips items whose job, model, profile and executable are as recorded */
} golden_engine;

/* Recorded tokens go through as proposals, so only what differs from them is generated. The caller
 * owns *runtime, a runtime_note. */
status golden_run_local(golden_plan *plan, const golden_engine *local,
                        const golden_watcher *watcher, json_t **runtime, diag *err);

typedef struct {
    client *client;
    size_t load;
    const char *evidence; /* the folder for each request and its signed response */
    mode_t evidence_mode;
    const char *trust_file; /* or NULL, which leaves signatures unchecked */
} golden_server;

/* The policies and routes in force, as they are for the client's key; or NULL if they cannot be
 * had, as through some gateways. The caller releases the file. */
policy_file *golden_server_policies(const client *c);

/* *runtime stays NULL if no response came. */
status golden_run_remote(golden_plan *plan, const golden_server *server,
                         const golden_watcher *watcher, json_t **runtime, diag *err);

/* Work that should end sooner gets no estimate. */
enum { GOLDEN_LONG_SECONDS = 5 };
