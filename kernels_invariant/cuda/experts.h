/* What the files of the experts' kernels share.
 *
 * One kernel sorts the routes by expert, and copies each one's row of the input to a *slot*: a row
 * of a new operand. An expert's slots are its *group*, and are cut into tiles of tokens. Each of
 * the two matmuls is then one launch, whose thread blocks look up their group and run a main loop
 * of the dense kernels. Grids are sized for the worst routes, and blocks with no tile end at once.
 */
#pragma once

#include "kernels_invariant/cuda/entries.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { PORTABLE_TILE_ROWS = 8 };

/* Past the last group, `rows` is 0 and `first_tile` is the number of tiles. */
typedef struct __attribute__((aligned(16))) {
    int16_t member; /* of the matrices */
    int16_t rank;   /* among the experts that have rows */
    int32_t first_slot, rows, first_tile;
} expert_group;

/* The arrays are on the device. A group starts at a multiple of `tile_rows`, or of TILE. */
typedef struct {
    int32_t tile_rows, most_groups, most_tiles;
    expert_group *of_rank; /* [most_groups] */
    expert_group *of_tile; /* [most_tiles] */
    int32_t *route_of;     /* [slot]: row x chosen + j */
} expert_groups;

/* The groups of some ranks, times their matrices. `a.n_rows` is the step's, and `a.in` has a row
 * for each slot. So has `a.out` if the matrix is gated, and else one for each route. */
typedef struct {
    matmul_args a;
    expert_groups groups;
    int32_t first_rank, end_rank;
    bool widened; /* the matrix has a member for each of those ranks, and no other */
} grouped_args;

/* One way to do a tensor profile's grouped matmul. All give the same bits. */
typedef struct grouped_variant grouped_variant;
struct grouped_variant {
    matmul_variant tile; /* with no launcher */
    void (*launch)(cuda_table *t, const grouped_variant *v, const grouped_args *g);
};

extern const grouped_variant grouped_variants[];
extern const size_t n_grouped_variants;

static inline bool variant_streams_codes(const grouped_variant *v)
{
    return v->tile.stages;
}

/* One for plain weights serves a quantised matrix too, once that is widened. */
typedef struct {
    const grouped_variant *gate_up, *down; /* of the same `token_rows`; NULL under portable-1 */
} experts_choice;

experts_choice choose_for_experts(const cuda_table *t, const experts_args *a);
void cuda_experts_by(cuda_table *t, experts_choice choice, const experts_args *a);

/* Queues the sorting of the routes, and the copying of their rows to the operand `slots`. */
void cuda_group_rows(cuda_table *t, const experts_args *a, const expert_groups *groups,
                     void *slots);
void cuda_portable_grouped_matmul(cuda_table *t, const grouped_args *g);

/* As cuda_widen, for the members of up to `most` groups. The result's `count` says how many the
 * scratch memory had room for. */
matrix cuda_widen_groups(cuda_table *t, const matrix *m, const expert_group *groups, int32_t most);

#ifdef __cplusplus
}
#endif
