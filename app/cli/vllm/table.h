/* What becomes of each of vLLM's flags. docs/guides/vllm.md shows this table. */
#pragma once

#include "base/buf.h"

typedef enum {
    HONOURED,
    ACCEPTED, /* it changes no answer here, and no protection is lost without it */
    REFUSED,
} vllm_fate;

typedef enum {
    ONE_VALUE,
    NO_VALUE,    /* it has a --no- form too, which is accepted unless it has a row */
    MANY_VALUES, /* the words up to the next flag */
} vllm_arity;

typedef enum {
    AS_GIVEN,
    AS_COUNT, /* 4k is 4000, and 4K is 4096 */
    AS_FIXED, /* `becomes` has its value, if it takes one */
} vllm_reading;

/* Lists are of words with a comma and a space between them. */
typedef struct {
    vllm_fate fate;
    const char *names;  /* with their dashes. One that ends in * is a prefix */
    const char *values; /* to which the row applies; NULL for those of no earlier row */
    const char *why;
    const char *becomes; /* the flag of `serve` that honours it, if that has another name */
    vllm_arity arity;
    vllm_reading reading;
} vllm_row;

/* The first row for the flag `name` and `value`, or with a NULL `value` for any; else NULL. */
const vllm_row *vllm_row_for(const char *name, const char *value);

/* The long name for a short one, such as -tp; or `name` itself. */
const char *vllm_long_name(const char *name);

/* Appends the table, as Markdown. */
void vllm_table_write(buf *out);
