/* A few rows take their weights straight from the codes, in registers. For more, a tile's width of
 * the chunk is widened into L1 first, which leaves the tiles nothing to do but multiply. */
#include "kernels_invariant/cpu/codes_product.h"
#include "kernels_invariant/cpu/simd_math.h"

enum {
    TILE_VECTORS = 2 * TILE_WORDS,
    DIRECT_ROWS = 4,
};

typedef vf widened[PRODUCT_CHUNK][TILE_VECTORS];

/* Constants, so that the sums and the scales stay in registers. */
typedef struct {
    code_type codes;
    bool folded, mapped;
    int rows;    /* that it multiplies */
    bool widens; /* it keeps the weights, of the vectors from `first` alone */
    int first, vectors;
} form;

INLINE vf start_sum(const product *p, const float *c)
{
    return p->mode == PRODUCT_CHAIN ? vload(c) : vsplat(0.0f);
}

INLINE void end_sum(const product *p, float *c, vf sum)
{
    vstore(c, p->mode == PRODUCT_ADD ? vload(c) + sum : sum);
}

/* The inputs from k that a line of each plane holds. */
INLINE void take_lines(form f, const codes_chunk *c, const group_vectors *g, const char *lines,
                       size_t plane, size_t k, vf (*sum)[VECTORS], widened out)
{
    const int inputs = line_inputs(f.codes);
    const float *a = c->p.a + k;
    UNROLL
    for (int i = 0; i < PLANES * inputs; i++) {
        const char *line = line_of_input(f.codes, lines, plane, i);
        if (i % inputs == 0 && f.first == 0)
            prefetch_line(line);
        if (f.mapped)
            g = c->groups + c->map[k + (size_t)i];
        vf w[VECTORS];
        UNROLL
        for (int v = 0; v < f.vectors; v++) {
            w[v] = slot_weights(f.codes, f.folded, !f.mapped && f.rows, g, line,
                                i % inputs * VECTORS + f.first + v);
            if (f.widens)
                out[k + (size_t)i][v] = w[v];
            if (f.rows == 1)
                sum[0][v] = vaccumulate(vsplat(a[i]), w[v], sum[0][v]);
        }
        UNROLL
        for (int r = 0; r < (f.rows > 1) * f.rows; r++) {
            vf x = vsplat(a[r * PRODUCT_CHUNK + i]);
            UNROLL
            for (int v = 0; v < f.vectors; v++)
                sum[r][v] = vaccumulate(x, w[v], sum[r][v]);
        }
    }
}

/* It goes on to a multiple of GROUP_UNIT, so it may only widen a chunk that ends before one. */
INLINE void pass(form f, const codes_chunk *chunk, widened out)
{
    const codes_chunk c = *chunk;
    vf sum[DIRECT_ROWS][VECTORS];
    float *sums = c.p.c + f.first * LANES;
    UNROLL
    for (int i = 0; i < f.rows * f.vectors; i++)
        sum[i / f.vectors][i % f.vectors] =
            start_sum(&c.p, sums + i / f.vectors * PANEL + i % f.vectors * LANES);
    const char *lines = c.p.panel;
    const group_vectors *next = c.groups;
    size_t n = (size_t)c.p.k, end = f.mapped ? n : (size_t)c.run;
    for (size_t k = 0; k < n; end += (size_t)c.group, next++) {
        group_vectors g;
        UNROLL
        for (int i = 0; i < SLOT_PERIOD; i++) {
            g.scale[i] = next->scale[i];
            g.shift[i] = has_shift(f.codes, f.folded) ? next->shift[i] : vsplat(0.0f);
        }
        for (size_t stop = MIN(end, n); k < stop; lines += LINE_BYTES) {
            take_lines(f, &c, &g, lines, c.p.plane, k, sum, out);
            k += PLANES * (size_t)line_inputs(f.codes);
        }
    }
    UNROLL
    for (int i = 0; i < f.rows * f.vectors; i++)
        end_sum(&c.p, sums + i / f.vectors * PANEL + i % f.vectors * LANES,
                sum[i / f.vectors][i % f.vectors]);
}

/* One row takes the panel's whole width, which gives it chains enough. */
INLINE void passes(form f, const codes_chunk *c, int first, widened out)
{
    f.vectors = f.rows == 1 ? VECTORS : TILE_VECTORS;
    UNROLL
    for (int v = 0; v < VECTORS; v += f.vectors) {
        f.first = v;
        if (!f.widens || v == first)
            pass(f, c, out);
    }
}

typedef void passes_fn(const codes_chunk *c, int first, widened out);

/* Whether it is mapped, its rows, and whether it widens. */
/* clang-format off */
#define EACH_HEIGHT(X, codes, folded)                                                              \
    X(codes, folded, 0, 2, 0) X(codes, folded, 0, 3, 0) X(codes, folded, 0, 4, 0)                  \
    X(codes, folded, 0, 0, 1) X(codes, folded, 0, 4, 1)                                            \
    X(codes, folded, 1, 1, 0) X(codes, folded, 1, 0, 1)
/* clang-format on */
#define EACH_FORM(X)                                                                               \
    EACH_HEIGHT(X, INT4, 0)                                                                        \
    EACH_HEIGHT(X, INT4, 1)                                                                        \
    EACH_HEIGHT(X, INT8, 0)                                                                        \
    EACH_HEIGHT(X, INT8, 1)                                                                        \
    EACH_HEIGHT(X, E2M1, 1)                                                                        \
    EACH_HEIGHT(X, E2M1, 0)                                                                        \
    EACH_HEIGHT(X, E4M3, 1)                                                                        \
    EACH_HEIGHT(X, E4M3, 0)
#define DEFINE(codes, folded, mapped, rows, widens)                                                \
    static void codes##_##folded##mapped##rows##widens(const codes_chunk *c, int first,            \
                                                       widened out)                                \
    {                                                                                              \
        passes((form){CODES_##codes, folded, mapped, rows, widens, 0, 0}, c, first, out);          \
    }
#define LIST(codes, folded, mapped, rows, widens)                                                  \
    [CODES_##codes][folded][mapped][rows][widens] = codes##_##folded##mapped##rows##widens,

EACH_FORM(DEFINE)
static passes_fn *const forms[][2][2][DIRECT_ROWS + 1][2] = {EACH_FORM(LIST)};

/* `rows` is a constant. Meanwhile it prefetches as many values at `next_a` as it reads of `a`. */
INLINE void tile(int rows, const product *p, const float *a, widened w, float *c,
                 const float *next_a)
{
    vf sum[TILE_ROWS][TILE_VECTORS];
    UNROLL
    for (int i = 0; i < rows * TILE_VECTORS; i++)
        sum[i / TILE_VECTORS][i % TILE_VECTORS] =
            start_sum(p, c + i / TILE_VECTORS * PANEL + i % TILE_VECTORS * LANES);
#define ADD_PRODUCTS(k)                                                                            \
    UNROLL                                                                                         \
    for (int r = 0; r < rows; r++) {                                                               \
        vf x = vsplat(a[r * PRODUCT_CHUNK + (k)]);                                                 \
        UNROLL                                                                                     \
        for (int v = 0; v < TILE_VECTORS; v++)                                                     \
            sum[r][v] = vaccumulate(x, w[k][v], sum[r][v]);                                        \
    }
    const float *end = a + p->k;
    for (; end - a >= 8; a += 8, w += 8, next_a += 8 * rows) {
        UNROLL
        for (int i = 0; i < 8 * rows; i += 16)
            __builtin_prefetch(next_a + i, 0, 3);
        UNROLL
        for (int i = 0; i < 8; i++)
            ADD_PRODUCTS(i)
    }
    for (; a < end; a++, w++)
        ADD_PRODUCTS(0)
#undef ADD_PRODUCTS
    UNROLL
    for (int i = 0; i < rows * TILE_VECTORS; i++)
        end_sum(p, c + i / TILE_VECTORS * PANEL + i % TILE_VECTORS * LANES,
                sum[i / TILE_VECTORS][i % TILE_VECTORS]);
}

/* The tiles are as equal as they can be, since a short one runs slowly. */
static void multiply_widened(const product *p, int32_t row, int first, widened w)
{
    for (int32_t left = CEIL_DIV(p->rows - row, TILE_ROWS); left; left--) {
        int32_t rows = CEIL_DIV(p->rows - row, left);
        const float *a = p->a + (size_t)row * PRODUCT_CHUNK, *next_a = a + rows * PRODUCT_CHUNK;
        if (left == 1)
            next_a = p->next_a && first + TILE_VECTORS == VECTORS ? p->next_a : p->a;
        UNROLL
        for (int height = 1; height <= TILE_ROWS; height++)
            if (height == rows)
                tile(height, p, a, w, p->c + row * PANEL + first * LANES, next_a);
        row += rows;
    }
}

/* Into the first or second halves of a bf16 panel's words, or on AVX-512 both. */
static void round_widened(int32_t n, int first, widened w, vu (*panel)[PANEL_WORDS])
{
    for (int32_t k = 0; k < n; k++) {
        UNROLL
        for (int v = first; v < first + TILE_VECTORS; v++) {
            vu rounded = (vu)vround_bf16(w[k][v - first]), *word = &panel[k][v % PANEL_WORDS];
            *word = v < PANEL_WORDS ? rounded >> 16 : *word | rounded;
        }
    }
}

__attribute__((noinline)) static void by_widening(const profile *rules, const codes_chunk *c,
                                                  passes_fn *widen, int32_t its_rows)
{
    _Alignas(64) widened w;
    _Alignas(64) vu panel[PRODUCT_CHUNK][PANEL_WORDS];
    for (int first = 0; first < VECTORS; first += TILE_VECTORS) {
        widen(c, first, w);
        if (rules)
            round_widened(c->p.k, first, w, panel);
        else
            multiply_widened(&c->p, its_rows, first, w);
    }
    if (rules) {
        product p = c->p;
        p.type = DTYPE_BF16;
        p.next = p.panel = panel;
        p.plane = 0;
        tensor_product(rules, &p);
    }
}

void codes_product(const profile *rules, const codes_chunk *c)
{
    bool tensor = rules && rules->block;
    passes_fn *const(*by_rows)[2] = forms[c->codes][c->folded][c->map != NULL];
    int32_t rows = c->p.rows;
    bool direct = !tensor && c->p.k % GROUP_UNIT == 0;
    if (direct && rows <= DIRECT_ROWS && by_rows[rows][false]) {
        by_rows[rows][false](c, 0, NULL);
        return;
    }
    /* The first rows' products hide the widening, if those left fill a tile well enough. */
    int32_t first =
        direct && rows > DIRECT_ROWS + 2 && by_rows[DIRECT_ROWS][true] ? DIRECT_ROWS : 0;
    by_widening(tensor ? rules : NULL, c, by_rows[first][true], first);
}
