/* A model at work: its files, its front end, and an engine with its weights. It may be a base under
 * an adapter. */
#pragma once

#include "engine/blocks/weight_summary.h"
#include "engine/schedule/engine.h"
#include "service/adapter/loaded_adapter.h"
#include "service/model_location.h"

typedef struct loading loading;

/* Any thread may read these fields. All zeros is closed. */
typedef struct {
    model *model;                /* these three are the base's */
    char *hub_name, *hub_commit; /* of a snapshot in a Hugging Face cache, as "org/name"; or NULL */
    const loaded_adapter *adapter; /* that it runs with, or NULL */
    vocab *vocab;
    const front_end *front; /* NULL only for listed files, with `front_error` saying why */
    diag front_error;
    engine *engine;

    /* Private. */
    loading *loading;
    front_end *plain_front;
    VEC(loaded_adapter) adapters;
} loaded_model;

/* Failure leaves `out` closed. Listed files are what a receipt names. Its bits can be checked
 * without a front end, so one that cannot be made is then no failure. */
status loaded_model_open(const model_location *at, const engine_config *config, loaded_model *out,
                         diag *err);

/* The same, run as the architecture `a`. */
status loaded_model_open_as(const model_location *at, const arch *a, const engine_config *config,
                            loaded_model *out, diag *err);

/* The front end alone, with no engine. */
status loaded_model_open_text(const model_location *at, loaded_model *out, diag *err);

/* The base of n locations that share one, with all their adapters in its engine. */
status loaded_model_open_base(const model_location *all, size_t n, const engine_config *config,
                              loaded_model *out, diag *err);

/* That base under the nth of those adapters, or for BASE_ALONE alone. It borrows all that it has,
 * so it is never closed. */
#define BASE_ALONE SIZE_MAX
loaded_model loaded_model_view(const loaded_model *base, size_t nth);

void loaded_model_close(loaded_model *m);

/* What receipts call it. */
digest loaded_model_digest(const loaded_model *m);
/* Its name on the hub, or else its folder's; both the adapter's, if it has one. */
const char *loaded_model_name(const loaded_model *m);
/* Only one thread at a time may call this, but the engine may be sweeping meanwhile. */
status loaded_model_summarise(const loaded_model *m, weight_summary *out, diag *err);
