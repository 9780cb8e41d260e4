/* Options as a JSON object, whose members are named as flags are, without the leading dashes.
 *
 *   {"model": "./m", "threads": 2, "no-prefix-cache": true, "store": ["a", "b"], "trust": null}
 *
 * A flag's value is a string or a whole number, or an array of them if it repeats. A switch is true
 * or false. Null is the same as absent. */
#pragma once

#include <jansson.h>

#include "library/flags/flags.h"

enum { OPTIONS_MAX_BYTES = 16 << 20, OPTIONS_MAX_VALUES = 10000 /* for one flag */ };

typedef struct {
    args args;
    json_t *strings; /* what `args` borrows */
} json_options;

/* `lists` is as for args_parse, and a NULL `text` has no options. Call json_options_free whatever
 * this returns. */
status json_options_parse(const flag *const *lists, const char *text, json_options *out, diag *err);
void json_options_free(json_options *o); /* the contents */
