/* A service's models, from --model, --served-model-name and --lora-modules. */
#pragma once

#include "library/flags/flags.h"
#include "service/served_model.h"

/* It borrows from the arguments. */
typedef struct {
    VEC(model_source) list; /* each one's alias is the model as it was given */
    const char **names;     /* these two are private */
    str_list texts;
} model_sources;

/* Touches no file. Free `out` even after a failure. */
status model_sources_read(const args *a, model_sources *out, diag *err);

/* Finds their folders, and holds them to the flags of expectation_flags.h. An adapter of
 * --lora-modules that is named alone runs on -m's base, if there is just one. */
status model_sources_locate(const args *a, model_sources *sources, const known_models *known,
                            const model_progress *progress, diag *err);

void model_sources_free(model_sources *sources);
