/* A request's tools, and how a model writes a call to one (docs/tools.md). */
#pragma once

#include "pipeline/api/front_end.h"

enum { TOOLS_MAX = 2048, TOOL_MAX_NAME = 128 };

/* A call is `open`, the name, `middle`, the arguments as a JSON object, and `close`. The grammar
 * and the parser both read this, so they cannot disagree. */
typedef struct {
    const char *trigger; /* the start of `open` that commits the model to a call */
    const char *open, *middle, *close;
    const char *between; /* calls; NULL if a turn has only one */
    bool after_text;     /* a call may follow text; else only an answer's start can open one */
} call_syntax;

const call_syntax *call_syntax_of(tool_format format);

/* Appends one call. */
void call_write(buf *out, const call_syntax *syntax, span name, span arguments);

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
} tool_plan;

/* `out` must be freed even after a refusal. */
status tool_plan_read(const json_t *body, tool_plan *out, diag *err);
void tool_plan_free(tool_plan *plan);
