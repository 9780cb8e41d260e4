/* Sorts the routes into groups, and copies their rows to their slots.
 *
 * Every thread block counts all the routes for itself, and then places its own share of them. So
 * one launch is enough. Within a share, the order of an expert's slots is left to chance: no output
 * depends on its slot. */
#include "kernels_invariant/cuda/launch.cuh"

#include "kernels_invariant/cuda/experts.h"

constexpr int GROUPING_THREADS = 512, IN_FLIGHT = 8; /* loads of a thread */

struct grouping {
    experts_args a;
    expert_groups groups;
    void *slots;
    int members, share;
    bool tiled;
};

/* Shared memory has one for each member, and then the end of the groups. */
struct tally {
    int rows;
    int next_slot; /* for this block; counted from the group's first until that is known */
    int rank, first_slot, first_tile;
};

DEVICE tally *tallies()
{
    return (tally *)shared_memory();
}

/* Below `members` only if the matrices hold the route's expert. */
DEVICE unsigned member_of(const grouping &job, unsigned route)
{
    const experts_shape &s = job.a.shape;
    return job.a.routes[route + (s.shared ? route / s.chosen : 0)].expert - job.a.first_expert;
}

DEVICE void count_routes(const grouping &job, int routes, int first_own)
{
    for (int first = (int)threadIdx.x; first < routes; first += IN_FLIGHT * (int)blockDim.x) {
        unsigned members[IN_FLIGHT];
        UNROLL
        for (int i = 0, route = first; i < IN_FLIGHT; i++, route += (int)blockDim.x)
            members[i] = route < routes ? member_of(job, route) : ~0u;
        UNROLL
        for (int i = 0, route = first; i < IN_FLIGHT; i++, route += (int)blockDim.x) {
            if (members[i] < (unsigned)job.members)
                atomicAdd(&tallies()[members[i]].rows, 1);
            if (members[i] < (unsigned)job.members && route < first_own)
                atomicAdd(&tallies()[members[i]].next_slot, 1);
        }
    }
}

DEVICE int sum_of_earlier_lanes(int own)
{
    int sum = own;
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        int earlier = __shfl_up_sync(ALL_LANES, sum, distance);
        sum += lane() >= distance ? earlier : 0;
    }
    return sum - own;
}

/* By one warp, whose lanes each take a run of the members. */
DEVICE void place_groups(const grouping &job)
{
    int run = CEIL_DIV(job.members, WARP), tile_rows = job.groups.tile_rows;
    int first = lane() * run, end = min(first + run, job.members), unit = min(tile_rows, (int)TILE);
    int rank = 0, slot = 0, tile = 0;
    auto pass = [&](int rows) {
        rank += rows > 0;
        slot += (rows + unit - 1) & -unit;
        tile += CEIL_DIV(rows, tile_rows);
    };
    for (int member = first; member < end; member++)
        pass(tallies()[member].rows);
    rank = sum_of_earlier_lanes(rank);
    slot = sum_of_earlier_lanes(slot);
    tile = sum_of_earlier_lanes(tile);
    for (int member = first; member < end; member++) {
        tally &its = tallies()[member];
        its = {its.rows, slot + its.next_slot, rank, slot, tile};
        pass(its.rows);
    }
    if (lane() == WARP - 1)
        tallies()[job.members] = {0, slot, rank, slot, tile};
}

DEVICE expert_group group_of(int member)
{
    const tally &its = tallies()[member];
    return {(int16_t)member, (int16_t)its.rank, its.first_slot, its.rows, its.first_tile};
}

DEVICE void list_groups(const grouping &job)
{
    const expert_groups &groups = job.groups;
    int own = (int)threadIdx.x, threads = (int)blockDim.x;
    for (int member = own; member < job.members; member += threads) {
        expert_group group = group_of(member);
        if (group.rows)
            groups.of_rank[group.rank] = group;
        for (int i = 0; i * groups.tile_rows < group.rows; i++)
            groups.of_tile[group.first_tile + i] = group;
    }
    expert_group none = group_of(job.members);
    for (int rank = none.rank + own; rank < groups.most_groups; rank += threads)
        groups.of_rank[rank] = none;
    for (int tile = none.first_tile + own; tile < groups.most_tiles; tile += threads)
        groups.of_tile[tile] = none;
}

/* By one warp. A tiled row moves in pieces of 8 values, with its padding. */
DEVICE void copy_row(const grouping &job, int row, int slot)
{
    int width = job.a.shape.hidden, padded = ROUND_UP(width, TILE);
    for (int k = lane(); !job.tiled && k < width; k += WARP)
        ((float *)job.slots)[(size_t)slot * width + k] =
            ((const float *)job.a.in)[(size_t)row * width + k];
    for (int first = lane() * 8; job.tiled && first < padded; first += IN_FLIGHT * WARP * 8) {
        const uint16_t *from = (const uint16_t *)job.a.in + tiled_index(width, row, first);
        uint16_t *to = (uint16_t *)job.slots + tiled_index(width, slot, first);
        constexpr size_t APART = WARP * 8 / TILE * TILE_VALUES;
        uint4 pieces[IN_FLIGHT] = {};
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * WARP * 8 < padded)
                pieces[i] = *(const uint4 *)(from + i * APART);
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * WARP * 8 < padded)
                *(uint4 *)(to + i * APART) = pieces[i];
    }
}

/* The last block has no share, and writes the lists. */
static __global__ void __launch_bounds__(GROUPING_THREADS) group_rows(grouping job)
{
    int routes = job.a.n_rows * job.a.shape.chosen, first = (int)blockIdx.x * job.share;
    let_next_kernel_start();
    for (int member = (int)threadIdx.x; member < job.members; member += (int)blockDim.x)
        tallies()[member] = {};
    __syncthreads();
    wait_for_previous_kernel();
    count_routes(job, routes, first);
    __syncthreads();
    if (warp() == 0)
        place_groups(job);
    __syncthreads();
    if (first >= routes)
        list_groups(job);
    for (int route = first + warp(); route < min(first + job.share, routes);
         route += (int)blockDim.x / WARP) {
        unsigned member = member_of(job, route);
        if (member >= (unsigned)job.members)
            continue;
        int slot = 0;
        if (lane() == 0) {
            slot = atomicAdd(&tallies()[member].next_slot, 1);
            job.groups.route_of[slot] = route;
        }
        copy_row(job, route / job.a.shape.chosen, __shfl_sync(ALL_LANES, slot, 0));
    }
}

void cuda_group_rows(cuda_table *t, const experts_args *a, const expert_groups *groups, void *slots)
{
    int routes = a->n_rows * a->shape.chosen, members = a->down->count;
    int threads = threads_for(MAX(routes, members), 2, GROUPING_THREADS);
    int share = MAX(CEIL_DIV(routes, MAX(t->gpu->multiprocessors - 1, 1)), threads / WARP);
    launch(&t->base, "grouping rows by expert", group_rows,
           {dim3(CEIL_DIV(routes, share) + 1), threads, (members + 1) * (int)sizeof(tally)},
           {*a, *groups, slots, members, share, uses_tiles(&t->base)});
}
