/* Whether this release's front end still makes a receipt's job of its request. If it does not, a
 * difference may be the release's doing. */
#pragma once

#include "app/eval/whatif/step.h"
#include "service/loaded_model.h"
#include "service/model_search.h"

/* The front end of the last receipt's own model. All zeros holds none. */
typedef struct {
    char *digest, *source;
    loaded_model text; /* closed if that model is not on this machine */
} origin;

/* `own` is the front end of the step's own model, if that is at hand; else `o` looks for it. Where
 * it is nowhere, the receipt's front-end revision must be this release's. */
bool origin_holds(origin *o, const whatif_step *s, const front_end *own,
                  const model_places *places);

void origin_close(origin *o);
