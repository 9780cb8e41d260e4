/* Which variants the experts use. The choice changes the time taken, and never a bit.
 *
 * It goes by the rows of an average expert, and not by the matrices' sizes. So the self-test's
 * small cases in trials/experts.c reach each variant that a model can. */
#include "kernels_invariant/cuda/experts.h"

enum {
    THIN_TILE = 16,
    MIDDLE_TILE = 64,
    LARGE_TILE = 128,
    /* By the figures in rates.h, from here on wgmma saves more than widening costs. */
    ROWS_TO_WIDEN = 640,
};

/* The dense variant with the same main loop. */
static const matmul_variant *twin_of(const grouped_variant *v, const matmul_variant *list, size_t n)
{
    for (const matmul_variant *twin = list; twin < list + n; twin++)
        if (twin->weight_rows == v->tile.weight_rows && twin->token_rows == v->tile.token_rows &&
            twin->cluster == v->tile.cluster && twin->wgmma == v->tile.wgmma &&
            twin->inputs_in_flight == v->tile.inputs_in_flight)
            return twin;
    abort();
}

/* What a table can do without is ruled out with its twin. */
static bool is_usable(const cuda_table *t, const grouped_variant *v, const matrix *m)
{
    if (variant_streams_codes(v))
        return m->format.codes &&
               coded_variant_is_usable(t, twin_of(v, coded_variants, n_coded_variants), m);
    return !v->tile.wgmma || variant_is_usable(t, twin_of(v, matmul_variants, n_matmul_variants));
}

static const grouped_variant *first_usable(const cuda_table *t, const matrix *m, int32_t tile_rows)
{
    const grouped_variant *v = grouped_variants;
    while (v->tile.token_rows != tile_rows || !is_usable(t, v, m))
        v++;
    return v;
}

static experts_choice with_tile(const cuda_table *t, const experts_args *a, int32_t tile_rows)
{
    return (experts_choice){first_usable(t, a->gate_up, tile_rows),
                            first_usable(t, a->down, tile_rows)};
}

/* Routes are uneven, so a tile should have room to spare. */
experts_choice choose_for_experts(const cuda_table *t, const experts_args *a)
{
    int32_t rows = a->n_rows * a->shape.chosen / a->shape.count;
    if (a->n_rows <= THIN_TILE || rows <= THIN_TILE * 3 / 4)
        return with_tile(t, a, THIN_TILE);
    experts_choice middle = with_tile(t, a, MIDDLE_TILE), large = with_tile(t, a, LARGE_TILE);
    if (a->n_rows <= MIDDLE_TILE || rows <= MIDDLE_TILE * 3 / 4)
        return middle;
    if (variant_streams_codes(middle.gate_up) || variant_streams_codes(middle.down))
        return rows >= ROWS_TO_WIDEN && large.down->tile.wgmma ? large : middle;
    return large;
}
