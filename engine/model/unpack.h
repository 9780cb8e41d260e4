/* From a quantised module's stored bytes to rows in the form that sinks take (weight_format.h). */
#pragma once

#include "engine/model/module.h"

/* The bytes in a row of the tensor that holds the module's values. */
size_t unpack_stored_row_bytes(const module *m);

typedef struct {
    size_t offset, n;
} byte_range;

/* A module's scales and zeros, as they are stored: those bytes of each tensor. */
typedef struct {
    void *scales, *zeros;
    byte_range of_scales, of_zeros;
} companions;

/* Sets the ranges to what n rows from `first` need, which is everything where it is transposed. */
void companions_locate(companions *c, const module *m, size_t first, size_t n);
/* Checks their values. */
status companions_check(const shards *set, const module *m, const companions *c, diag *err);

/* Reads them all aside, and checks them. Free `out` even after a failure. */
status companions_read_aside(const shards *set, const module *m, companions *out, diag *err);
void companions_free(companions *c);

/* Writes scales[n][groups] and zeros[n][groups] for the rows from `first`. */
void companions_unpack(const companions *c, const module *m, size_t first, size_t n, void *scales,
                       uint8_t *zeros);

/* For a module that is not transposed: checks n stored rows, and makes them rows of codes in place.
 * `bytes` has room for those, which may be longer. */
status unpack_rows(const shards *set, const module *m, void *bytes, size_t n, diag *err);

/* For one that is: this many stored rows give a cache line of each row of codes. */
size_t unpack_strip_rows(const module *m);
/* Puts n stored rows, from `first`, in their places among all the rows of codes. `first` is a
 * multiple of the strip. */
void unpack_strip(const module *m, const uint32_t *stored, size_t first, size_t n, uint32_t *rows);
