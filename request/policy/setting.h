/* The request fields that a policy or a model may also set, with their types and ranges. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/diag.h"

typedef enum {
    SETTING_REAL,
    SETTING_WHOLE,
    SETTING_BOOL,
    SETTING_SEED,    /* canonically a decimal string */
    SETTING_STRINGS, /* a list, though one string may stand alone */
    SETTING_TOKENS,  /* a list, rising, none twice */
    SETTING_BIAS,    /* an object, by rising token */
    SETTING_OBJECT,
} setting_kind;

typedef struct {
    const char *name;
    setting_kind kind;
    double least, most;
    const char *fallback;  /* OpenAI's default, as JSON; NULL if there is none */
    const char *unbounded; /* the value that stands for no limit, if there is one */
} setting;

/* Policies list their settings in this order, which their digests depend on. Only add to it. */
extern const setting settings[];
extern const size_t n_settings;

/* NULL if there is none of that name. */
const setting *setting_named(const char *name);

/* Adds to `into` the canonical form of each setting that `from` has, so that equal settings are
 * json_equal. */
status settings_read(const json_t *from, json_t *into, diag *err);

/* The canonical form of `fallback`, or NULL. The caller owns it. */
json_t *setting_fallback(const setting *s);

/* Whether a canonical number is above the ceiling. No value, or no limit, is above every one. */
bool setting_exceeds(const setting *s, const json_t *value, const json_t *ceiling);
