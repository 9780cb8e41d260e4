/* Which part of a model is whose, where it is split among devices. Only the outputs of matrices are
 * dealt out, so every chain stays on one device and no bit depends on the count. */
#pragma once

#include "kernels_invariant/table.h"

typedef struct {
    int32_t index, count;
} model_share;

/* What a share takes of its device's memory: weights, pages and cells, and what steps work in. */
typedef struct {
    size_t weights, states, working;
} share_bytes;

#define WHOLE_MODEL ((model_share){0, 1})

/* In each of these there are at least as many things as shares, and no share goes without. */
row_range share_of_items(model_share s, int32_t n);
/* Cut between tiles or bands of scales, where there are enough of those. */
row_range share_of_columns(model_share s, int32_t width);

typedef struct {
    row_range heads, groups;
} head_share;

/* Heads that come in equal groups, as queries do about a KV head. A share has whole groups; or,
 * where the groups are fewer than the shares, some heads of one group, which others then hold too.
 */
head_share share_of_heads(model_share s, int32_t heads, int32_t groups);

static inline row_range range_times(row_range r, int32_t factor)
{
    return (row_range){r.first * factor, r.n * factor};
}
