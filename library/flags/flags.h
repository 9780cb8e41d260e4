/* Options, parsed against the flags that a command declares. They come from a command line here,
 * and from a library call in json_options.h; all that reads them is shared. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"
#include "base/mem.h"

typedef struct {
    const char *name;  /* without its dashes; NULL ends a list */
    const char *value; /* its value's name in the help; NULL for a switch */
    const char *help;
    char letter;  /* the short form, or 0 */
    bool repeats; /* it may be given more than once */
} flag;

enum { MAX_FLAG_LISTS = 18 };

/* The flag of that name in any of MAX_FLAG_LISTS lists, or NULL. */
const flag *flag_named(const flag *const *lists, span name);

typedef struct {
    const flag *flag;
    const char *value;
} given_flag;

/* Borrows its strings from argv. */
typedef struct {
    VEC(const char *) operands;
    VEC(given_flag) given;
    bool wants_help;
} args;

/* Takes `--name value`, `--name=value` and `-x value` anywhere before a `--`. Names are never
 * abbreviated, so a new flag breaks no script. `lists` has MAX_FLAG_LISTS entries, unused ones
 * NULL. */
status args_parse(const flag *const *lists, int argc, char **argv, args *out, diag *err);
void args_free(args *a);

bool args_has(const args *a, const char *name);
size_t args_count(const args *a, const char *name);
/* The flag's value, or NULL. */
const char *args_text(const args *a, const char *name);
/* The value it had the nth time, from 0, or NULL. */
const char *args_nth(const args *a, const char *name, size_t n);

/* Each leaves *out alone if the flag is absent. */
status args_int(const args *a, const char *name, int32_t least, int32_t most, int32_t *out,
                diag *err);
status args_u64(const args *a, const char *name, uint64_t *out, diag *err);
status args_real(const args *a, const char *name, double least, double most, double *out,
                 diag *err);
/* Bytes, perhaps with K, M, G or T for powers of 1,024, as in 512M, 1.5G or 2GiB. */
status args_size(const args *a, const char *name, size_t least, size_t *out, diag *err);
