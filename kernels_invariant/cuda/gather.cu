/* A gather's moves between arrays and the staging memory (base/device/cuda_group.h). */
#include "kernels_invariant/cuda/launch.cuh"

#include "kernels_invariant/cuda/gather.h"

namespace gathering
{

constexpr int THREADS = 256, BLOCKS_EACH = 4; /* multiprocessor */

DEVICE size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* A tile's columns past the last are zero. */
template <class Unit> DEVICE void pad(const value_move &m, uint32_t run, size_t start, size_t step)
{
    const gather_args &a = m.gather;
    uint32_t columns = gather_columns(&a, m.n_shares), extra = -columns % TILE;
    for (size_t i = start; i < (size_t)a.rows * extra; i += step) {
        size_t at = layout_index(a.layout, a.rows, columns, i / extra, columns + i % extra);
        ((Unit *)a.at[m.share].whole)[at / run] = Unit{};
    }
}

/* Grid: parts of a slot, and in taking the slots. A Unit is `run` values that lie together in every
 * array. */
template <class Unit>
__global__ void __launch_bounds__(THREADS) move(const __grid_constant__ value_move m)
{
    const gather_args &a = m.gather;
    const gather_share &own = a.at[m.share];
    int from = m.taking ? (int)blockIdx.y : m.share;
    uint32_t run = sizeof(Unit) / layout_value_bytes(a.layout);
    uint32_t width = a.at[from].columns, columns = gather_columns(&a, m.n_shares), offset = 0;
    for (int i = 0; !a.parts && i < from; i++)
        offset += a.at[i].columns;
    size_t end = least(m.first + m.count, (size_t)a.rows * width);
    size_t start = ((size_t)blockIdx.x * THREADS + threadIdx.x) * run;
    size_t step = (size_t)gridDim.x * THREADS * run;
    Unit *slot = (Unit *)m.slots + from * m.count / run;
    follow_previous_kernel();

    for (size_t i = m.first + start; i < end; i += step) {
        size_t row = i / width;
        uint32_t column = (uint32_t)(i - row * width);
        Unit &staged = slot[(i - m.first) / run];
        if (!m.taking)
            staged =
                ((const Unit *)own.piece)[layout_index(a.layout, a.rows, width, row, column) / run];
        else if (!a.parts ||
                 gather_owner(&a, m.n_shares, own.keys, row, column / (width / a.parts)) == from)
            ((Unit *)
                 own.whole)[layout_index(a.layout, a.rows, columns, row, offset + column) / run] =
                staged;
    }
    if (m.taking && a.layout.tiled && m.first == 0 && from == 0)
        pad<Unit>(m, run, start, step);
}

bool goes_by_16_bytes(const value_move *m)
{
    const gather_args &a = m->gather;
    uintptr_t bits = (uintptr_t)a.at[m->share].piece | (uintptr_t)a.at[m->share].whole;
    bits |= a.layout.chunk * layout_value_bytes(a.layout);
    for (int i = 0; i < m->n_shares; i++)
        bits |= a.at[i].columns / (a.parts ? a.parts : 1) * layout_value_bytes(a.layout);
    return bits % sizeof(uint4) == 0;
}

} // namespace gathering

void cuda_move_values(cuda_device *d, const value_move *m)
{
    using namespace gathering;
    cuda_table only_gpu = {};
    only_gpu.gpu = d;
    size_t size = layout_value_bytes(m->gather.layout);
    size_t unit = goes_by_16_bytes(m) ? sizeof(uint4) : size;
    size_t blocks =
        MIN(CEIL_DIV(m->count * size / unit, THREADS), (size_t)BLOCKS_EACH * d->multiprocessors);
    launch(&only_gpu.base, m->taking ? "gather, taking" : "gather, putting",
           unit == sizeof(uint4)      ? move<uint4>
           : unit == sizeof(uint32_t) ? move<uint32_t>
                                      : move<uint16_t>,
           {dim3((unsigned)blocks, m->taking ? m->n_shares : 1), THREADS}, *m);
}
