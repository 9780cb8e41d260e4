/* Which matmul variant to use. The choice changes the time taken, and never a bit. */
#include "kernels_invariant/cuda/entries.h"

/* Round figures for one multiprocessor and one clock cycle, from the H100's data sheet rather than
 * from measurement. The sweep shows how far the choices are from the best. */
enum {
    L2_BYTES = 40,
    ARRIVING_BYTES = 64, /* from L2, and from the rest of its cluster */
    MMA_PRODUCTS = 1300,
    WGMMA_PRODUCTS = 2048,
    CHAIN_CYCLES = 128, /* for four steps that each need the last */
};

bool variant_fits(const matmul_variant *v, const cuda_device *gpu)
{
    return v->shared_bytes <= gpu->shared_bytes && (!v->wgmma || gpu->base.capability == 90);
}

int64_t variant_cycles(const matmul_variant *v, const matmul_args *a, int multiprocessors)
{
    int64_t tiles = (int64_t)CEIL_DIV(packed_rows(a->weights), v->weight_rows * v->cluster) *
                    v->cluster * CEIL_DIV(a->n_rows, v->token_rows);
    int loading = MAX((v->weight_rows + v->token_rows / v->cluster) * LINE_BYTES / L2_BYTES,
                      (v->weight_rows + v->token_rows) * LINE_BYTES / ARRIVING_BYTES);
    int multiplying =
        v->weight_rows * v->token_rows * TILE / (v->wgmma ? WGMMA_PRODUCTS : MMA_PRODUCTS);
    int64_t busy = CEIL_DIV(tiles, multiprocessors) * MAX(loading, multiplying);
    return MAX(busy, CHAIN_CYCLES);
}

const matmul_variant *choose_variant(const cuda_table *t, const matmul_args *a)
{
    const matmul_variant *best = NULL;
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < n_matmul_variants; i++) {
        int64_t cycles = variant_cycles(&matmul_variants[i], a, t->gpu->multiprocessors);
        if (t->usable_variants >> i & 1 && !matmul_variants[i].candidate && cycles < least) {
            best = &matmul_variants[i];
            least = cycles;
        }
    }
    return best;
}
