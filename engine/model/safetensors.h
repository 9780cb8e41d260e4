/* The safetensors format: a little-endian 64-bit length, a JSON header of that length, and then
 * the tensors' bytes, with no gap, overlap or remainder. Every failure is ERR_BAD_MODEL. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"
#include "base/dtype.h"
#include "base/mem.h"

enum { SAFETENSORS_PREFIX_BYTES = 8, SAFETENSORS_MAX_HEADER_BYTES = 32 << 20 };

typedef struct {
    size_t rank;
    uint64_t at[4]; /* the first dimensions, and then zeros */
} tensor_shape;

typedef struct {
    char text[96];
} shape_text;

bool shape_equal(tensor_shape a, tensor_shape b);
shape_text shape_describe(tensor_shape shape);

typedef struct {
    char *name;
    char type_name[16];
    bool readable; /* whether its type is a `dtype`; only then is its size checked */
    dtype type;
    tensor_shape shape;
    uint64_t begin, end; /* from the end of the header */
} stored_tensor;

/* In the order of their bytes. */
typedef VEC(stored_tensor) stored_tensors;

/* The length of the JSON header, from the file's first bytes (zero-padded if it is shorter). */
status safetensors_header_length(const uint8_t prefix[SAFETENSORS_PREFIX_BYTES], uint64_t file_size,
                                 size_t *out, diag *err);

/* `data_bytes` follow the header. Free `out`, which starts empty, even after a failure. */
status safetensors_parse(span header, uint64_t data_bytes, stored_tensors *out, diag *err);
void stored_tensors_free(stored_tensors *tensors);
