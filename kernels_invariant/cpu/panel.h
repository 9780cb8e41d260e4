/* Panels: the one layout behind every product on the CPU, and the two kernels that read it.
 *
 * A panel is [k][32 columns]. In bf16, columns j and j + 16 share a 32-bit word, low half first,
 * so that a shift and a mask widen both. Other types keep their columns in order.
 *
 *   matrix    [outputs / 32] panels of k = inputs. A gated panel has 16 gate columns, then 16 up.
 *   keys      a page's head is 2 panels of k = head_dim, with a key for each column
 *   values    and then [head_dim / 32] panels of k = 64 keys
 *
 * A matrix is dealt out among planes, [k % 4][panel][k / 4][32], so that a thread going through
 * its panels reads four long streams, which memory delivers much faster than one. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/cpu/simd.h"
#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/profile.h"

enum { PANEL = 32, HALF_PANEL = 16, PANEL_WORDS = HALF_PANEL / LANES, PLANES = 4 };

static inline size_t panel_index(dtype type, size_t k, size_t column)
{
    return k * PANEL +
           (type == DTYPE_BF16 ? column % HALF_PANEL * 2 + column / HALF_PANEL : column);
}

/* A `word` of a panel's row is 2 LANES values that lie together, and widens to two vectors. This is
 * the first column of vector v. */
INLINE int vector_column(dtype type, int v)
{
    return type == DTYPE_BF16 ? v / 2 * LANES + v % 2 * HALF_PANEL : v * LANES;
}

INLINE void load_columns(dtype type, const char *row, int word, vf *low, vf *high)
{
    if (type == DTYPE_BF16) {
        vu both = (vu)vload(row + word * sizeof(vu));
        *low = (vf)(both << 16);
        *high = vhigh_halves(both);
    } else if (type == DTYPE_F16) {
        *low = vload_f16((const uint16_t *)row + 2 * word * LANES);
        *high = vload_f16((const uint16_t *)row + (2 * word + 1) * LANES);
    } else {
        *low = vload((const float *)row + 2 * word * LANES);
        *high = vload((const float *)row + (2 * word + 1) * LANES);
    }
}

typedef enum {
    PRODUCT_SET,   /* c = the chain from +0 */
    PRODUCT_ADD,   /* c += the chain from +0; fused multiply-adds only */
    PRODUCT_CHAIN, /* c = the chain from c */
} product_mode;

/* Takes a product's results in place of `c`: out = result + bias, or out += that. */
typedef struct {
    float *out;
    size_t stride;
    const float *bias; /* [PANEL], or NULL */
    bool accumulate;
} product_ending;

typedef struct row_slice row_slice;

/* c[rows][32] from a[rows][k] and one panel, each element a chain in rising k. */
typedef struct {
    product_mode mode;
    int32_t rows, k;
    const float *a;
    size_t a_stride;
    dtype type;
    const void *panel;
    size_t plane; /* bytes between a matrix's planes, where `a` is an operand; else 0 */
    float *c;
    size_t c_stride;
    const void *next;         /* a panel of the same form, to prefetch meanwhile; any address */
    const float *next_a;      /* likewise rows of k values with no gaps, or NULL */
    const row_slice *widened; /* what tensor_widen_rows made of `a`, or NULL */
    int32_t unwanted;         /* this many columns at the end of `c` may be left as they are */
    const product_ending
        *ending; /* or NULL; only where takes_many_passes, and not in a tensor profile */
} product;

/* Whether fma_product has a pass for each plane of a matrix. */
INLINE bool takes_many_passes(const product *p)
{
    return p->plane && CEIL_DIV(p->rows, TILE_ROWS) >= PLANES;
}

/* The bytes from the start of the panel to its row k. */
INLINE size_t panel_row(const product *p, dtype type, size_t k)
{
    size_t row_bytes = PANEL * dtype_size(type);
    return p->plane ? k % PLANES * p->plane + k / PLANES * row_bytes : k * row_bytes;
}

#define fma_product SIMD_NAME(fma_product)
void fma_product(const product *p);

/* Rounds `a` to bf16, which the panel must be. The thread rounds to nearest before and after. */
#define tensor_product SIMD_NAME(tensor_product)
void tensor_product(const profile *rules, const product *p);

/* Does once, into tensor_rows_bytes at `to`, what each product with those rows of `a` would do. */
#define tensor_widen_rows SIMD_NAME(tensor_widen_rows)
#define tensor_rows_bytes SIMD_NAME(tensor_rows_bytes)
void tensor_widen_rows(const product *p, row_slice *to);
size_t tensor_rows_bytes(int32_t rows, int32_t k);

static inline void panel_product(const profile *rules, const product *p)
{
    if (rules->block)
        tensor_product(rules, p);
    else
        fma_product(p);
}
