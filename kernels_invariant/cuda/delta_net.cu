/* Gated DeltaNet under every profile, in three kernels. Only the second is serial in positions.
 *
 *   delta_prepare   q, k, v, the decay and beta of every position, into a line of `work` each
 *   delta_recur     takes the state through the lines, and leaves o in the place of v
 *   delta_finish    norms and gates o, into the operand
 *
 * A cell has the state, in the order of delta_recur's registers, and then the inputs of its last
 * positions, in a ring. `work` has a line for each row, and then `lag` for each run's earlier
 * positions. */
#include "kernels_invariant/cuda/exact_math.cuh"

struct delta_job {
    delta_args a;
    int lag;
    float limit, query_factor;
    bool tiled;
};

/* q, k and v, and then a float4 for each value head, which starts with its decay and beta. */
MATH_FN int line_values(delta_shape s)
{
    return delta_channels(s) + 4 * s.value_heads;
}

size_t cuda_delta_cell_bytes(const kernel_table *t, delta_shape shape)
{
    size_t ring = (size_t)(DELTA_HISTORY + t->limits.lag) * delta_inputs(shape);
    return ROUND_UP((delta_state_values(shape) + ring) * sizeof(float), 256);
}

size_t cuda_delta_work_bytes(const kernel_table *t, delta_shape shape)
{
    size_t lines = t->limits.max_rows + (size_t)t->limits.max_spans * t->limits.lag;
    return lines * line_values(shape) * sizeof(float);
}

DEVICE float *work_line(const delta_job &job, int line)
{
    return (float *)job.a.work + (size_t)line * line_values(job.a.shape);
}

DEVICE int row_at(const cell_run &run, int position)
{
    return run.first_row + position - run.first_position;
}

DEVICE int line_at(const delta_job &job, const cell_run &run, int index, int position)
{
    return position < run.first_position ? job.a.n_rows + index * job.lag + position - run.from
                                         : row_at(run, position);
}

DEVICE float *cell_of(const delta_job &job, const cell_run &run)
{
    return (float *)((char *)job.a.cells.base + run.cell * job.a.cells.stride);
}

/* u, a and b. */
DEVICE float *ring_at(const delta_job &job, const cell_run &run, int position)
{
    return cell_of(job, run) + delta_state_values(job.a.shape) +
           position % (DELTA_HISTORY + job.lag) * delta_inputs(job.a.shape);
}

/* u and z. */
DEVICE const float *row_inputs(const delta_job &job, int row)
{
    return job.a.in + (size_t)row * (delta_channels(job.a.shape) + delta_values(job.a.shape));
}

DEVICE const float *row_rates(const delta_job &job, int row)
{
    return job.a.rates + (size_t)row * 2 * job.a.shape.value_heads;
}

/* A warp holds a head, with element i in lane i % 32, as the norm's sum has it. */
constexpr int HEAD_PARTS = MAX_DELTA_DIM / WARP;
static_assert(SUM_LANES == WARP);

/* Zeros follow the head's end. */
DEVICE void load_head(float (&x)[HEAD_PARTS], const float *from, int dim)
{
    from += lane();
    UNROLL
    for (int part = 0; part < HEAD_PARTS; part++)
        x[part] = part * WARP < dim ? from[part * WARP] : 0.0f;
}

DEVICE float sum_of_squares(const float (&x)[HEAD_PARTS])
{
    float sum = 0.0f;
    UNROLL
    for (int part = 0; part < HEAD_PARTS; part++)
        sum = fmaf(x[part], x[part], sum);
    return warp_sum(sum);
}

/* ---- Preparing ---- */

/* They take neighbouring rows of one head, so most of what the convolution reads is in L1. */
constexpr int PREPARE_WARPS = 8;

/* saturate_to, in fewer instructions. */
DEVICE float saturated(const delta_job &job, float x)
{
    return x != x ? 0.0f : fminf(fmaxf(x, -job.limit), job.limit);
}

DEVICE float saturate_noting(const delta_job &job, float x, bool &fault)
{
    fault |= x != x;
    return saturated(job, x);
}

/* y, for the `dim` channels from `first` on. Returns whether it met a NaN. */
DEVICE bool convolve(const delta_job &job, const cell_run &run, int position, int first, int dim,
                     float (&y)[HEAD_PARTS])
{
    float u[DELTA_TAPS][HEAD_PARTS], taps[DELTA_TAPS][HEAD_PARTS];
    const float *inputs[DELTA_TAPS];
    int oldest = position - DELTA_HISTORY;
    UNROLL
    for (int j = 0; j < DELTA_TAPS; j++)
        inputs[j] = row_inputs(job, max(row_at(run, oldest + j), 0));
    if (oldest < run.first_position) {
        UNROLL
        for (int j = 0; j < DELTA_TAPS; j++)
            if (oldest + j < run.first_position)
                inputs[j] = ring_at(job, run, max(oldest + j, 0));
    }
    UNROLL
    for (int j = 0; j < DELTA_TAPS; j++) {
        load_head(u[j], inputs[j] + first, oldest + j < 0 ? 0 : dim);
        load_head(taps[j], job.a.taps + (j * delta_channels(job.a.shape) + first), dim);
    }
    bool fault = false;
    UNROLL
    for (int part = 0; part < HEAD_PARTS; part++) {
        y[part] = 0.0f;
        UNROLL
        for (int j = 0; j < DELTA_HISTORY; j++)
            y[part] = fmaf(taps[j][part], saturated(job, u[j][part]), y[part]);
        y[part] = fmaf(taps[DELTA_HISTORY][part],
                       saturate_noting(job, u[DELTA_HISTORY][part], fault), y[part]);
    }
    exact_math::silu(y);
    UNROLL
    for (int part = 0; part < HEAD_PARTS; part++)
        y[part] = saturate_noting(job, y[part], fault);
    return fault;
}

/* `head` counts through q, k and v. In q and k, each 32 elements are stored so that float4 l has
 * those of lane l of a dot product. */
DEVICE bool prepare_head(const delta_job &job, const cell_run &run, int position, int head,
                         float *line)
{
    const delta_shape &s = job.a.shape;
    int value_head = head - 2 * s.key_heads;
    bool is_value = value_head >= 0;
    int dim = is_value ? s.value_dim : s.key_dim;
    int first = is_value ? 2 * delta_keys(s) + value_head * dim : head * dim;
    float y[HEAD_PARTS];
    bool fault = convolve(job, run, position, first, dim, y);
    float factor = is_value ? 1.0f : unit_factor(sum_of_squares(y));
    float gain = head < s.key_heads ? job.query_factor : 1.0f;
    int place = is_value ? lane() : lane() % DELTA_LANES * 4 + lane() / DELTA_LANES;
    UNROLL
    for (int part = 0; part < HEAD_PARTS; part++)
        if (part * WARP < dim)
            line[first + part * WARP + place] = y[part] * factor * gain;
    return fault;
}

DEVICE bool prepare_rates(const delta_job &job, const cell_run &run, int position, int head,
                          float *line)
{
    const delta_shape &s = job.a.shape;
    const float *rates = position < run.first_position
                             ? ring_at(job, run, position) + delta_channels(s)
                             : row_rates(job, row_at(run, position));
    bool fault = false;
    float step = saturate_noting(job, rates[head] + job.a.step_bias[head], fault);
    float b = saturate_noting(job, rates[s.value_heads + head], fault);
    ((float4 *)(line + delta_channels(s)))[head] = {delta_decay(job.a.log_decay[head], step),
                                                    sigmoid_gate(b, 1.0f), 0.0f, 0.0f};
    return fault;
}

/* Along x, a warp takes a row, or else a run's earlier positions. Along y, it takes a head of q, k
 * or v, or else the rates of 32 heads. */
static __global__ void __launch_bounds__(PREPARE_WARPS *WARP, 4) delta_prepare(delta_job job)
{
    /* In this order, so that when delta_recur starts, all but this kernel have ended. In prefill it
     * must not start early: its few long blocks would crowd the first multiprocessors to be free.
     */
    const delta_args &a = job.a;
    wait_for_previous_kernel();
    if (a.n_rows <= a.n_runs)
        let_next_kernel_start();
    int row = (int)blockIdx.x * PREPARE_WARPS + warp(), index = row - a.n_rows;
    bool own = row < a.n_rows;
    if (own)
        index = last_span_that(0, a.n_runs, [&](int i) { return a.runs[i].first_row <= row; });
    if (index >= a.n_runs)
        return;
    cell_run run = a.runs[index];
    int position = own ? run.first_position + row - run.first_row : run.from;
    int end = own ? position + 1 : run.n_rows ? run.first_position : 0;
    int head = (int)blockIdx.y, heads = 2 * a.shape.key_heads + a.shape.value_heads;
    int rated = (head - heads) * WARP + lane();
    UNROLL_BY(1)
    for (; position < end && rated < a.shape.value_heads; position++) {
        float *line = work_line(job, line_at(job, run, index, position));
        bool fault = head < heads ? prepare_head(job, run, position, head, line)
                                  : prepare_rates(job, run, position, rated, line);
        if (fault && own)
            a.faults[row] = 1;
    }
}

/* ---- The recurrence ---- */

/* A thread block takes a strip of 32 columns of one head's state, and keeps it in registers. A
 * thread has one lane of the dot products of two columns: lanes l, l + 4 and so on of a warp share
 * them. The upper half of a warp has its two in the other order, which spares the tree a shuffle.
 * With more columns to a thread, one sequence would have too few warps to hide the shuffles. */
constexpr int STRIP = 32, RECUR_THREADS = STRIP / 2 * DELTA_LANES;
constexpr int STAGE_LINES = 16; /* there are two stages */

template <int KEY_DIM> struct strip_state {
    static constexpr int QUADS = KEY_DIM / DELTA_LANES / 4;
    float4 columns[2][QUADS];
};

/* What a strip needs of one line. */
template <int KEY_DIM> struct staged_line {
    float4 q[KEY_DIM / 4], k[KEY_DIM / 4];
    float v[STRIP];
    float4 rates;
};

/* Where in a line this thread finds its 16 bytes of a staged_line. */
template <int KEY_DIM> DEVICE int staged_source(const delta_shape &s, int head)
{
    int at = 4 * (int)threadIdx.x, q = head / (s.value_heads / s.key_heads) * KEY_DIM;
    if (at < 2 * KEY_DIM)
        return at / KEY_DIM * delta_keys(s) + q + at % KEY_DIM;
    if (at < 2 * KEY_DIM + STRIP)
        return 2 * delta_keys(s) + (int)blockIdx.x * STRIP + at - 2 * KEY_DIM;
    return delta_channels(s) + 4 * head;
}

/* The dot product of `x` with the thread's first column. */
template <int KEY_DIM> DEVICE float dot_down(const strip_state<KEY_DIM> &state, const float4 *x)
{
    float sums[2] = {};
    UNROLL
    for (int i = 0; i < state.QUADS; i++) {
        UNROLL
        for (int c = 0; c < 2; c++) {
            const float4 &s = state.columns[c][i];
            sums[c] = fmaf(x[i].y, s.y, fmaf(x[i].x, s.x, sums[c]));
            sums[c] = fmaf(x[i].w, s.w, fmaf(x[i].z, s.z, sums[c]));
        }
    }
    float sum = sums[0] + __shfl_xor_sync(ALL_LANES, sums[1], 16);
    sum += __shfl_xor_sync(ALL_LANES, sum, 8);
    return sum + __shfl_xor_sync(ALL_LANES, sum, 4);
}

/* Takes the state through one position. Returns o of `column`, the thread's first. */
template <int KEY_DIM>
DEVICE float advance(strip_state<KEY_DIM> &state, const staged_line<KEY_DIM> &line, int column)
{
    constexpr int QUADS = strip_state<KEY_DIM>::QUADS;
    float4 q[QUADS], k[QUADS];
    float alpha = line.rates.x, beta = line.rates.y;
    UNROLL
    for (int i = 0; i < QUADS; i++) {
        k[i] = line.k[i * DELTA_LANES + lane() / 4];
        q[i] = line.q[i * DELTA_LANES + lane() / 4];
        UNROLL
        for (int c = 0; c < 2; c++) {
            float4 &s = state.columns[c][i];
            s = {s.x * alpha, s.y * alpha, s.z * alpha, s.w * alpha};
        }
    }
    float own = (line.v[column] - dot_down(state, k)) * beta;
    const float d[2] = {own, __shfl_xor_sync(ALL_LANES, own, 16)};
    UNROLL
    for (int c = 0; c < 2; c++) {
        UNROLL
        for (int i = 0; i < QUADS; i++) {
            float4 &s = state.columns[c][i];
            s = {fmaf(k[i].x, d[c], s.x), fmaf(k[i].y, d[c], s.y), fmaf(k[i].z, d[c], s.z),
                 fmaf(k[i].w, d[c], s.w)};
        }
    }
    return dot_down(state, q);
}

/* The run's blocks share this out. delta_prepare has done with the ring. */
DEVICE void remember_inputs(const delta_job &job, const cell_run &run)
{
    int inputs = delta_inputs(job.a.shape), channels = delta_channels(job.a.shape);
    int first = max(run.first_position, run.to - DELTA_HISTORY);
    int count = (run.first_position + run.n_rows - first) * inputs;
    UNROLL_BY(1)
    for (int n = (int)(blockIdx.x * RECUR_THREADS + threadIdx.x); n < count;
         n += (int)gridDim.x * RECUR_THREADS) {
        int position = first + n / inputs, i = n % inputs, row = row_at(run, position);
        ring_at(job, run, position)[i] =
            i < channels ? row_inputs(job, row)[i] : row_rates(job, row)[i - channels];
    }
}

/* Grid: strips, runs. */
template <int KEY_DIM>
static __global__ void __launch_bounds__(RECUR_THREADS, 4) delta_recur(delta_job job)
{
    using line = staged_line<KEY_DIM>;
    constexpr int QUADS = strip_state<KEY_DIM>::QUADS;
    static_assert(sizeof(line) <= RECUR_THREADS * 16);
    const delta_shape &s = job.a.shape;

    /* delta_prepare writes neither the runs nor the state, so they are read while it works. */
    let_next_kernel_start();
    cell_run run = job.a.runs[blockIdx.y];
    float4 *kept = (float4 *)cell_of(job, run) + blockIdx.x * (STRIP * KEY_DIM / 4) + threadIdx.x;
    strip_state<KEY_DIM> state = {};
    if (run.n_rows && run.from) {
        UNROLL
        for (int i = 0; i < 2 * QUADS; i++)
            state.columns[i / QUADS][i % QUADS] = load_from_l2(kept + i * RECUR_THREADS);
    }
    wait_for_previous_kernel();
    if (!run.n_rows)
        return;

    int end = run.first_position + run.n_rows;
    int source = staged_source<KEY_DIM>(s, (int)blockIdx.x * STRIP / s.value_dim);
    auto staged = [&](int position) {
        return (const line *)shared_memory() + (unsigned)(position - run.from) % (2 * STAGE_LINES);
    };
    /* Of positions whose lines follow one another in `work`. */
    auto load_lines = [&](int first, int stop) {
        uint32_t to = shared_address(staged(first)) + 16 * threadIdx.x;
        const float *from = work_line(job, line_at(job, run, (int)blockIdx.y, first)) + source;
        UNROLL_BY(4)
        for (int i = 0; i < stop - first; i++, from += line_values(s))
            copy_async_if(to + i * (int)sizeof(line), from, 16 * threadIdx.x < sizeof(line));
    };
    auto load_stage = [&](int first) {
        int stop = min(first + STAGE_LINES, end);
        load_lines(first, min(stop, run.first_position));
        load_lines(max(first, run.first_position), stop);
        copy_commit();
    };
    load_stage(run.from);
    remember_inputs(job, run);

    int column = warp() * 8 + lane() % 4 * 2 + lane() / 16;
    int first_written = lane() / 4 % 4 ? INT32_MAX : run.first_position;
    ptrdiff_t o = (ptrdiff_t)row_at(run, run.from) * line_values(s) + 2 * delta_keys(s) +
                  (int)blockIdx.x * STRIP + column;
    for (int position = run.from, stage_end = position; position < end;) {
        if (position == stage_end) {
            copy_wait<0>();
            __syncthreads(); /* this stage has arrived, and every warp has left the one before */
            stage_end += STAGE_LINES;
            load_stage(stage_end);
        }
        int stop = min(stage_end, position < run.to ? run.to : end);
        UNROLL_BY(2)
        for (const line *at = staged(position); position < stop; position++, at++) {
            float result = advance(state, *at, column);
            if (position >= first_written)
                ((float *)job.a.work)[o] = result;
            o += line_values(s);
        }
        if (position == run.to) {
            UNROLL
            for (int i = 0; i < 2 * QUADS; i++)
                kept[i * RECUR_THREADS] = state.columns[i / QUADS][i % QUADS];
        }
    }
}

/* ---- Finishing ---- */

constexpr int FINISH_WARPS = 4;

/* One warp for each value head of each row. */
static __global__ void __launch_bounds__(FINISH_WARPS *WARP) delta_finish(delta_job job)
{
    follow_previous_kernel();
    const delta_shape &s = job.a.shape;
    int row = (int)blockIdx.x, dim = s.value_dim, columns = delta_values(s);
    int first = ((int)blockIdx.y * FINISH_WARPS + warp()) * dim;
    if (first >= columns)
        return;
    float o[HEAD_PARTS], gates[HEAD_PARTS], weights[HEAD_PARTS];
    load_head(o, work_line(job, row) + 2 * delta_keys(s) + first, dim);
    load_head(gates, row_inputs(job, row) + delta_channels(s) + first, dim);
    load_head(weights, job.a.norm, dim);
    exact_math::silu(gates);
    float factor = rms_factor(sum_of_squares(o), dim, job.a.eps);
    auto *tiles = (uint16_t *)job.a.out;
    UNROLL
    for (int part = 0; part < HEAD_PARTS; part++) {
        if (part * WARP >= dim)
            break;
        int column = first + part * WARP + lane();
        float y = gates[part] * (o[part] * factor * weights[part]);
        if (job.tiled)
            tiles[tiled_index(columns, row, column)] = bf16_round(y);
        else
            ((float *)job.a.out)[(size_t)row * columns + column] = y;
    }
    if (job.tiled && first == 0 && columns % TILE)
        tiles[tiled_index(columns, row, columns + lane())] = 0;
}

/* ---- Launchers ---- */

template <int KEY_DIM> static void launch_recurrence(kernel_table *t, const delta_job &job)
{
    launch(t, "the DeltaNet recurrence", delta_recur<KEY_DIM>,
           {dim3(delta_values(job.a.shape) / STRIP, job.a.n_runs), RECUR_THREADS,
            2 * STAGE_LINES * (int)sizeof(staged_line<KEY_DIM>)},
           job);
}

void cuda_delta_net(kernel_table *t, const delta_args *a)
{
    const delta_shape &s = a->shape;
    delta_job job = {*a, t->limits.lag, t->profile->limit, query_factor(s.key_dim), uses_tiles(t)};
    int heads = 2 * s.key_heads + s.value_heads + CEIL_DIV(s.value_heads, WARP);
    launch(t, "the DeltaNet convolution", delta_prepare,
           {dim3(CEIL_DIV(a->n_rows + a->n_runs, PREPARE_WARPS), heads), PREPARE_WARPS * WARP},
           job);
    (s.key_dim == 32   ? launch_recurrence<32>
     : s.key_dim == 64 ? launch_recurrence<64>
                       : launch_recurrence<128>)(t, job);
    launch(t, "the DeltaNet norm", delta_finish,
           {dim3(a->n_rows, CEIL_DIV(s.value_heads, FINISH_WARPS)), FINISH_WARPS * WARP}, job);
}
