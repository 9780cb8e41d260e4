/* An adapter's tensors, matched with its base's projections. */
#pragma once

#include "engine/blocks/adapter.h"
#include "engine/model/model.h"
#include "engine/model/shards.h"

typedef struct factors factors;

/* Refuses a tensor that is not a factor of a projection that `config` targets, or has another shape
 * or type, and a target that has no factors. Borrows `set`. Free *out even after a failure. */
status factors_match(shards *set, const json_t *config, const model *base, factors **out,
                     diag *err);
void factors_free(factors *f); /* accepts NULL */

/* What an engine takes. It borrows `f`. */
adapter factors_for_engine(factors *f, digest named);
