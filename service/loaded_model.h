/* A model at work: its files, its front end, and an engine with its weights. */
#pragma once

#include "engine/blocks/weight_summary.h"
#include "engine/model/model.h"
#include "engine/schedule/engine.h"
#include "request/front_end.h"

typedef struct loading loading;

/* Any thread may read these fields. All zeros is closed. */
typedef struct {
    model *model;
    char *hub_name, *hub_commit; /* of a snapshot in a Hugging Face cache, as "org/name"; or NULL */
    vocab *vocab;
    front_end *front; /* NULL only after loaded_model_open_listed, with `front_error` saying why */
    diag front_error;
    engine *engine;
    loading *loading; /* private */
} loaded_model;

/* Failure leaves `out` closed. */
status loaded_model_open(const char *folder, const engine_config *config, loaded_model *out,
                         diag *err);

/* Opens what a receipt names: exactly the `listed` files, run as the architecture `a`. Bits can be
 * checked without a front end, so one that cannot be made is no failure. */
status loaded_model_open_listed(const char *folder, const model_files *listed, const arch *a,
                                const engine_config *config, loaded_model *out, diag *err);

/* The front end of those files alone, with no engine. */
status loaded_model_open_text(const char *folder, const model_files *listed, loaded_model *out,
                              diag *err);

void loaded_model_close(loaded_model *m);

/* Its name on the hub, or else its folder's. */
const char *loaded_model_name(const loaded_model *m);
/* Only one thread at a time may call this, but the engine may be sweeping meanwhile. */
status loaded_model_summarise(const loaded_model *m, weight_summary *out, diag *err);
