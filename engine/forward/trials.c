#include "engine/forward/trials.h"

#include <assert.h>
#include <float.h>

#include "base/random.h"
#include "engine/forward/block.h"
#include "kernels_invariant/math/bits.h"

enum { KV_HEADS = 2, MAX_ROWS = 320, MAX_SPANS = 8, MAX_PAGES = 10, PROBE_OUTPUTS = 8 };

kernel_limits trial_limits(int32_t head_dim, int32_t group, int32_t vocab)
{
    return (kernel_limits){.max_rows = MAX_ROWS,
                           .max_spans = MAX_SPANS,
                           .max_positions = MAX_PAGES * PAGE_TOKENS,
                           .heads = KV_HEADS * group,
                           .kv_heads = KV_HEADS,
                           .head_dim = head_dim,
                           .vocab = vocab};
}

/* One case's random numbers, and the device memory that it takes from. */
struct trial_rig {
    kernel_table *t;
    dtype weights;
    rng random;
    block memory;
    buf *transcript;
};

static void *blank(trial_rig *r, size_t bytes)
{
    void *memory = block_take(&r->memory, bytes, 1);
    assert(r->memory.used <= r->memory.size);
    return memory;
}

static void *uploaded(trial_rig *r, const void *values, size_t bytes)
{
    void *memory = blank(r, bytes);
    r->t->device->ops->upload(r->t->device, memory, values, bytes);
    return memory;
}

static void download(trial_rig *r, void *to, const void *from, size_t bytes)
{
    diag later; /* the device keeps its first failure, and trial_run reports it */
    r->t->device->ops->download(r->t->device, to, from, bytes);
    device_finish(r->t->device, &later);
}

/* The caller frees them. Sizes vary over several octaves, so that the order of a sum shows. */
static float *random_floats(trial_rig *r, size_t n, float scale)
{
    float *values = mem_new(n, sizeof *values);
    for (size_t i = 0; i < n; i++) {
        float size = scale / (float)(1 << rng_between(&r->random, 0, 3));
        values[i] = rng_signed(&r->random) * size;
    }
    return values;
}

static float *floats_to_device(trial_rig *r, float *values, size_t n)
{
    float *memory = uploaded(r, values, n * sizeof *values);
    free(values);
    return memory;
}

static float *device_floats(trial_rig *r, size_t n, float scale)
{
    return floats_to_device(r, random_floats(r, n, scale), n);
}

/* NaN payloads are unspecified. */
static void record_floats(trial_rig *r, const float *memory, size_t n)
{
    float *values = mem_new(n, sizeof *values);
    download(r, values, memory, n * sizeof *values);
    for (size_t i = 0; i < n; i++)
        values[i] = isnan(values[i]) ? f32_from_bits(0x7fffffff) : values[i];
    buf_add(r->transcript, values, n * sizeof *values);
    free(values);
}

static matrix random_matrix(trial_rig *r, int32_t outputs, int32_t inputs, bool gated, bool biased)
{
    matrix m = {.type = r->weights, .outputs = outputs, .inputs = inputs, .gated = gated};
    m.packed = blank(r, r->t->packed_bytes(&m));
    m.bias = biased ? device_floats(r, 2 * (size_t)outputs, 1) : NULL;
    size_t n = (size_t)outputs * (size_t)inputs;
    for (int32_t part = 0; part <= gated; part++) {
        float *values = random_floats(r, n, 0.5f);
        void *stored = mem_new(n, dtype_size(m.type));
        for (size_t i = 0; i < n; i++)
            dtype_store(m.type, stored, i, values[i]);
        r->t->pack_weights(r->t, &(pack_args){&m, part, 0, outputs, stored});
        free(stored);
        free(values);
    }
    return m;
}

/* Only a matmul can read an operand. */
static void record_operand(trial_rig *r, const void *operand, int32_t rows, int32_t columns)
{
    matrix probe = random_matrix(r, PROBE_OUTPUTS, columns, false, false);
    float *out = blank(r, (size_t)rows * PROBE_OUTPUTS * sizeof *out);
    r->t->matmul(r->t, &(matmul_args){&probe, rows, operand, out, false});
    record_floats(r, out, (size_t)rows * PROBE_OUTPUTS);
}

static void try_embed(trial_rig *r, int number)
{
    int32_t width = number ? 200 : 72, tokens[] = {44, 0, -2, 17, 32};
    matrix table = random_matrix(r, 45, width, false, false);
    draw_result previous[] = {{.token = 3}, {.token = 31}};
    embed_args a = {.table = &table, .n_rows = COUNT_OF(tokens)};
    a.tokens = uploaded(r, tokens, sizeof tokens);
    a.previous = uploaded(r, previous, sizeof previous);
    a.out = blank(r, COUNT_OF(tokens) * width * sizeof(float));
    r->t->embed(r->t, &a);
    record_floats(r, a.out, COUNT_OF(tokens) * width);
}

/* An operand that owes nothing to the norm's arithmetic: rows of 1 and -1 keep their size. */
static const void *plain_operand(trial_rig *r, int32_t rows, int32_t width)
{
    size_t n = (size_t)rows * (size_t)width;
    float *signs = random_floats(r, n, 1);
    for (size_t i = 0; i < n; i++)
        signs[i] = signs[i] < 0 ? -1.0f : 1.0f;
    norm_args a = {.n_rows = rows, .width = width, .in = floats_to_device(r, signs, n)};
    a.weight = device_floats(r, (size_t)width, 2);
    a.out = blank(r, r->t->operand_bytes(rows, width));
    r->t->norm(r->t, &a);
    return a.out;
}

static void try_matmul(trial_rig *r, int number)
{
    static const struct {
        int32_t rows, outputs, inputs;
        bool gated, biased, accumulate;
    } shapes[] = {
        {7, 35, 280, false, true, true},   {1, 40, 300, true, false, false},
        {2, 70, 776, false, false, false}, {3, 33, 64, true, true, false},
        {4, 32, 256, false, false, true},  {5, 9, 18, false, true, false},
        {12, 50, 520, true, true, false},  {17, 131, 200, false, true, true},
        {23, 16, 257, true, false, false}, {65, 34, 264, false, false, true},
        {133, 20, 130, true, true, false}, {290, 33, 72, false, true, false},
    };
    int32_t rows = shapes[number].rows, outputs = shapes[number].outputs;
    matrix m = random_matrix(r, outputs, shapes[number].inputs, shapes[number].gated,
                             shapes[number].biased);
    matmul_args a = {.weights = &m, .n_rows = rows, .accumulate = shapes[number].accumulate};
    a.in = plain_operand(r, rows, m.inputs);
    a.out = m.gated ? blank(r, r->t->operand_bytes(rows, outputs))
                    : device_floats(r, (size_t)rows * outputs, 1);
    r->t->matmul(r->t, &a);
    if (m.gated)
        record_operand(r, a.out, rows, outputs);
    else
        record_floats(r, a.out, (size_t)rows * outputs);
}

static void try_norm(trial_rig *r, int number)
{
    static const int32_t widths[] = {300, 6, 576, 1031}, picks[] = {19, 0, 7};
    norm_args a = {.n_rows = number % 2 ? 20 : 3, .width = widths[number], .eps = 1e-5f};
    a.pick = number % 2 ? NULL : uploaded(r, picks, sizeof picks);
    a.in = device_floats(r, 20 * (size_t)a.width, number == 3 ? 1e-20f : 30);
    a.weight = device_floats(r, (size_t)a.width, 2);
    a.out = blank(r, r->t->operand_bytes(a.n_rows, a.width));
    r->t->norm(r->t, &a);
    record_operand(r, a.out, a.n_rows, a.width);
}

/* Writes the spans' keys and values. Every span reads and writes the same pages. */
static rope_args store_rows(trial_rig *r, rope_args a, const row_span *spans, int32_t n_spans,
                            bool extremes)
{
    const kernel_limits *shape = &r->t->limits;
    int32_t positions[MAX_ROWS], slots[MAX_ROWS], pages[MAX_PAGES], n = 0, n_decodes = 0;
    for (int32_t i = 0; i < MAX_PAGES; i++)
        pages[i] = i * 3 % MAX_PAGES;
    for (int32_t s = 0; s < n_spans; s++) {
        n_decodes += spans[s].n_rows == 1;
        for (int32_t i = 0; i < spans[s].n_rows; i++, n++) {
            positions[n] = spans[s].first_position + i;
            slots[n] = pages[positions[n] / PAGE_TOKENS] * PAGE_TOKENS + positions[n] % PAGE_TOKENS;
        }
    }
    size_t width = (size_t)(shape->heads + 2 * KV_HEADS) * (size_t)shape->head_dim;
    float *qkv = random_floats(r, (size_t)n * width, 4);
    if (extremes) {
        qkv[width + 1] = NAN;
        qkv[3 * width - 1] = -INFINITY;
        qkv[3 * width] = 1e30f;
    }
    a.qkv = floats_to_device(r, qkv, (size_t)n * width);
    a.rows = (step_rows){.n_rows = n, .n_spans = n_spans, .n_decodes = n_decodes};
    a.rows.positions = uploaded(r, positions, (size_t)n * sizeof *positions);
    a.rows.slots = uploaded(r, slots, (size_t)n * sizeof *slots);
    a.rows.spans = uploaded(r, spans, (size_t)n_spans * sizeof *spans);
    a.rows.pages = uploaded(r, pages, sizeof pages);
    a.faults = blank(r, (size_t)n * sizeof *a.faults);
    r->t->rope_store_kv(r->t, &a);
    return a;
}

static void try_attention(trial_rig *r, int number)
{
    static const struct {
        int32_t window, n_spans;
        row_span spans[3];
    } steps[] = {
        {20, 2, {{0, 1, 260, 0}, {1, 3, 254, 0}}},
        {0, 1, {{0, 1, 600, 0}}},
        {0, 3, {{0, 1, 0, 0}, {1, 1, 511, 0}, {2, 5, 254, 0}}},
        {0, 1, {{0, 70, 0, 0}}},
        {37, 2, {{0, 1, 330, 0}, {1, 75, 221, 0}}},
        {300, 1, {{0, 9, 507, 0}}},
    };
    const row_span *spans = steps[number].spans;
    size_t dim = (size_t)r->t->limits.head_dim, bytes = MAX_PAGES * r->t->kv_layer_bytes;
    int32_t end = spans[0].first_position + spans[0].n_rows;
    for (int32_t s = 1; s < steps[number].n_spans; s++)
        end = MAX(end, spans[s].first_position + spans[s].n_rows);

    void *nans = memset(mem_new(bytes, 1), 0xff, bytes);
    rope_args a = {.eps = 1e-6f, .cache = {uploaded(r, nans, bytes), r->t->kv_layer_bytes}};
    free(nans);
    a.rotations = device_floats(r, (size_t)end * dim, 1.5f);
    a.q_norm = number % 2 ? NULL : device_floats(r, dim, 3);
    a.k_norm = number % 2 ? NULL : device_floats(r, dim, 3);
    int32_t window = steps[number].window;
    int32_t first =
        number == 0 ? 3 * PAGE_TOKENS : 0; /* what its window cannot reach is left out */
    for (; first < end; first += MAX_ROWS)
        store_rows(r, a, &(row_span){0, MIN(end - first, MAX_ROWS), first, 0}, 1, false);
    a = store_rows(r, a, spans, steps[number].n_spans, number == 3);
    download(r, buf_extend(r->transcript, (size_t)a.rows.n_rows * sizeof *a.faults), a.faults,
             (size_t)a.rows.n_rows * sizeof *a.faults);

    int32_t columns = r->t->limits.heads * (int32_t)dim;
    void *out = blank(r, r->t->operand_bytes(a.rows.n_rows, columns));
    r->t->attention(r->t, &(attention_args){a.rows, a.qkv, a.cache, window, out});
    record_operand(r, out, a.rows.n_rows, columns);
}

static draw random_draw(trial_rig *r, int32_t row)
{
    static const float temperatures[] = {0, 1, 0.7f, 1e-38f, 30}, shares[] = {1, 0.9f, 0.3f, 0};
    static const int32_t counts[] = {0, 0, 1, 40, 700};
    rng *g = &r->random;
    draw d = {.repetition = 1.3f, .frequency = 0.4f, .presence = -0.7f, .given = -1};
    d.random = row % 5 == 4 ? UINT64_MAX : rng_next(g);
    d.temperature = temperatures[(row + 1) % 5];
    d.top_p = shares[rng_between(g, 0, 3)];
    d.min_p = rng_between(g, 0, 2) ? 0 : 0.05f;
    d.top_k = counts[rng_between(g, 0, 4)];
    d.n_adjustments = rng_between(g, 0, 1) * 8;
    d.mask = row == 11 ? 1 : rng_between(g, -1, 0);
    d.top_count = rng_between(g, -1, MAX_TOP_LOGPROBS);
    d.given = row == 7 ? 5 : -1;
    return d;
}

static void record_result(trial_rig *r, const draw *d, const draw_result *got, int depth)
{
    buf *out = r->transcript;
    buf_add(out, &got->fault, sizeof got->fault);
    if (got->fault != DRAW_NOT_FINITE)
        buf_printf(out, "%llx %x %x", (unsigned long long)got->hash, f32_bits(got->peak),
                   f32_bits(got->margin));
    if (depth >= 1)
        buf_add(out, &got->token, sizeof got->token);
    if (depth < 2 || got->fault || d->top_count < 0)
        return;
    buf_printf(out, "%x %d", f32_bits(got->logprob), got->rank);
    buf_add(out, got->top_tokens, (size_t)d->top_count * sizeof *got->top_tokens);
    buf_add(out, got->top_logprobs, (size_t)d->top_count * sizeof *got->top_logprobs);
}

/* Runs hash_rows, then `depth` more of the entries that read logits. */
static void try_logits(trial_rig *r, int number, int depth)
{
    enum { MOST = 30 };
    int32_t rows = number ? MOST : 3, vocab = r->t->limits.vocab, words = CEIL_DIV(vocab, 32);
    float *logits = random_floats(r, (size_t)rows * vocab, number == 3 ? FLT_MAX : 12);
    for (int32_t i = 0; number == 2 && i < rows * vocab; i++)
        logits[i] = (float)(int)logits[i] * (i % 2 ? 0.25f : -0.25f); /* ties, and both zeros */
    if (number)
        logits[14 * vocab - 1] = number % 2 ? INFINITY : NAN;
    draw draws[MOST];
    for (int32_t row = 0; row < rows; row++)
        draws[row] = random_draw(r, row);
    adjustment changes[8];
    for (int32_t i = 0; i < 8; i++)
        changes[i] = (adjustment){vocab - 1 - 3 * i, 9 * rng_signed(&r->random), i % 3, i % 2};
    uint32_t *masks = mem_new(2 * (size_t)words, sizeof *masks); /* the second allows nothing */
    for (int32_t i = 0; i < words; i++)
        masks[i] = (uint32_t)rng_next(&r->random);

    draw_result results[MOST];
    logit_args a = {.n_rows = rows, .logits = floats_to_device(r, logits, (size_t)rows * vocab)};
    a.draws = uploaded(r, draws, (size_t)rows * sizeof *draws);
    a.adjustments = uploaded(r, changes, sizeof changes);
    a.masks = uploaded(r, masks, 2 * (size_t)words * sizeof *masks);
    a.results = blank(r, sizeof results);
    free(masks);
    r->t->hash_rows(r->t, &a);
    if (depth >= 1)
        r->t->sample(r->t, &a);
    if (depth >= 2)
        r->t->logprobs(r->t, &a);
    download(r, results, a.results, sizeof results);
    for (int32_t row = 0; row < rows; row++)
        record_result(r, &draws[row], &results[row], depth);
}

static void try_hash_rows(trial_rig *r, int number)
{
    try_logits(r, number, 0);
}

static void try_sample(trial_rig *r, int number)
{
    try_logits(r, number, 1);
}

static void try_logprobs(trial_rig *r, int number)
{
    try_logits(r, number, 2);
}

const trial trials[] = {
    {"embed", try_embed, 2, 1, .shaped = false},
    {"matmul", try_matmul, 12, 2, false, .tall_case = 9},
    {"norm", try_norm, 4, 1, .shaped = false},
    {"rope_store_kv and attention", try_attention, 6, 1, .shaped = true},
    {"hash_rows", try_hash_rows, 4, 1, .shaped = true},
    {"sample", try_sample, 4, 1, .shaped = true},
    {"logprobs", try_logprobs, 4, 1, .shaped = true},
};
const size_t n_trials = COUNT_OF(trials);

status trial_run(const trial *which, int number, kernel_table *t, dtype weights, buf *transcript,
                 diag *err)
{
    device *d = t->device;
    size_t width = (size_t)(t->limits.heads + 2 * KV_HEADS) * (size_t)t->limits.head_dim;
    trial_rig r = {t, weights, {(uint64_t)number}, {0}, transcript};
    /* Room for the largest case. Only what a case touches costs a CPU anything. */
    r.memory.size =
        (8 << 20) + 8 * MAX_ROWS * width * sizeof(float) + 256 * (size_t)t->limits.vocab;
    TRY(d->ops->alloc(d, r.memory.size, "the self-test", (void **)&r.memory.base, err));
    which->run(&r, number);
    status s = device_finish(d, err);
    d->ops->release(d, r.memory.base, r.memory.size);
    return s;
}
