/* A module is the tensors whose names share a stem, such as "lm_head": plain weights, or codes with
 * their companions. This finds what they are, and checks their types and shapes. */
#pragma once

#include "engine/model/quantisation.h"
#include "engine/model/shards.h"

typedef enum {
    ZEROS_BYTES,  /* signed, in the shape of the scales */
    ZEROS_DOWN,   /* [rows x bits / 32][groups] words */
    ZEROS_ACROSS, /* [groups][rows x bits / 32] words, in AWQ's order under its layout */
} zero_layout;

/* Where a module's tensors do not simply follow one another. A vector's values count as rows. */
typedef struct {
    int32_t slab;   /* so many rows are read at once, and held; no tensor crosses a slab's end */
    bool alternate; /* a slab is two tensors, which take turns at its rows */
    bool repeated;  /* there is one slab, and each tensor is all of it */
} row_order;

typedef struct {
    int32_t rows, columns; /* no rows: a vector */
    weight_format format;  /* not `banded`, which depends on the row that a tensor starts at */
    shard_tensor *values;
    row_order order;
    bool by_columns; /* a slab of plain values is [columns][rows] */

    /* The rest is for codes. */
    code_layout layout;
    int32_t height;       /* the rows that share scales */
    shard_tensor *scales; /* [rows / height][groups], or [groups][rows] where it is transposed */
    shard_tensor *zeros;  /* where the format has them */
    zero_layout zero_layout;
    int32_t zero_offset;
    float factor;
    int32_t *group_of;
} module;

static inline bool module_is_transposed(const module *m)
{
    return m->format.codes && (m->layout == LAYOUT_GPTQ || m->layout == LAYOUT_AWQ);
}

/* Where a row lies, which is counted as if the tensors did follow one another. */
static inline size_t module_stored_row(const module *m, size_t row)
{
    if (!m->order.alternate)
        return row;
    size_t slab = (size_t)m->order.slab, within = row % slab;
    return row - within + within % (slab / 2) * 2 + within / (slab / 2);
}

/* The tensor that holds a module's weights or codes; or NULL. */
shard_tensor *module_values(const shards *set, const char *stem);

/* Whether that tensor holds plain values, and has no scale or the like beside it. */
bool module_is_plain(const shards *set, const char *stem);

/* Describes one tensor of plain values, whatever lies beside it. */
status module_of_plain(const shards *set, shard_tensor *t, int32_t rows, int32_t columns,
                       module *out, diag *err);

/* The same, of a convolution's [rows][1][columns]. */
status module_of_taps(const shards *set, shard_tensor *t, int32_t rows, int32_t columns,
                      module *out, diag *err);

/* Describes what STORED_FUSED names `stem`, whose values are `t`, as one matrix: plain, FP8 or
 * packed integers. Each gate, up or down in it has `part_rows`. */
status module_of_fused(const shards *set, const quantisation *q, const char *stem, shard_tensor *t,
                       int32_t members, int32_t part_rows, int32_t rows, int32_t columns,
                       module *out, diag *err);

/* Describes what STORED_WOVEN names `stem`, whose values are `t`: plain or MXFP4 weights, or with
 * no rows their bias. */
status module_of_woven(const shards *set, const quantisation *q, const char *stem, shard_tensor *t,
                       int32_t members, int32_t rows, int32_t columns, module *out, diag *err);

/* Describes the module `stem`, which must have values, and reads its smallest companions aside.
 * Free `out` even after a failure. */
status module_describe(const shards *set, const quantisation *q, const char *stem, int32_t rows,
                       int32_t columns, module *out, diag *err);
void module_free(module *m); /* the contents */
