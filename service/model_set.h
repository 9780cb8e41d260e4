/* The models of one service: loading them side by side, and choosing one for a request. Once it is
 * open, any thread may call. */
#pragma once

#include "request/context.h"
#include "service/served_model.h"

enum {
    SERVICE_MAX_MODELS = 16,
    SERVICE_MAX_ADAPTERS = 256,
    SERVICE_MAX_SERVED = SERVICE_MAX_MODELS + SERVICE_MAX_ADAPTERS,
};

/* In the order given. No two have one name or one digest. It must not move. */
typedef struct {
    served_model *at;
    size_t n;
    struct {
        loaded_model at[SERVICE_MAX_MODELS];
        size_t n;
    } bases; /* each is loaded once, with all its adapters */
} model_set;

/* Each base gets `config`, and a part of the device's memory. With several, its `max_context` is
 * only a ceiling. Close `out` even after a failure. */
status model_set_open(const model_source *sources, size_t n, const engine_config *config,
                      container_image container, model_set *out, diag *err);
void model_set_close(model_set *set);

/* By name, or else by alias. Each refusal lists the names. */
status model_set_find(const model_set *set, const char *name, const served_model **out, diag *err);

/* The one that the body's `model` names; with none, the only one that could answer. With no
 * `dialect`, that is the only one that generates. */
status model_set_choose(const model_set *set, const json_t *body, const api_dialect *dialect,
                        const served_model **out, diag *err);
