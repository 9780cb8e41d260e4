/* A request's tools, and its choice among them (docs/reference/tools.md). */
#pragma once

#include "request/front_end.h"

enum { TOOLS_MAX = 2048, TOOL_MAX_NAME = 128 };
#define TOOL_NAME_SIGNS "_-." /* a name has these, letters and digits */

typedef struct {
    size_t index; /* in `tools` */
    const char *name;
    const json_t *parameters; /* or NULL */
    bool strict;              /* parameters that cannot all be enforced are refused */
} callable;

/* Borrows from the body. */
typedef struct {
    json_t *tools;            /* what the template is shown; NULL if there are none */
    VEC(callable) callables;  /* what tool_choice allows; empty for "none" */
    bool required, just_once; /* there must be a call; and there is no second */
} tool_offer;

/* `out` must be freed even after a refusal. */
status tool_offer_read(const json_t *body, tool_offer *out, diag *err);
void tool_offer_free(tool_offer *offer);
