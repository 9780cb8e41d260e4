/* Times each matmul variant, candidates included, on the matrices of Qwen2.5-7B.
 *
 * usage: sweep_bench [--tiny]
 *
 * Prints a JSON line for each variant's self-test, then one for each timing, and fails if a
 * self-test did. --tiny shrinks everything, to try the program where there is no GPU. */
#include <stdio.h>

#include "base/clock.h"
#include "base/device/cuda.h"
#include "base/random.h"
#include "kernels_invariant/cuda/entries.h"

enum { MOST_ROWS = 8192, DECODE_ROWS = 256, TINY_ROWS = 16, TINY_DIVISOR = 256, REPLAYS = 3 };

static const struct {
    const char *name;
    int32_t outputs, inputs;
    bool gated, accumulate;
    int32_t most_rows;
} shapes[] = {
    {"qkv", 4608, 3584, false, false, MOST_ROWS},
    {"out", 3584, 3584, false, true, MOST_ROWS},
    {"gate_up", 18944, 3584, true, false, MOST_ROWS},
    {"down", 3584, 18944, false, true, MOST_ROWS},
    {"logits", 152064, 3584, false, false, DECODE_ROWS},
};
static const int32_t batches[] = {1, 16, 32, 64, 128, 256, 512, 2048, MOST_ROWS};

typedef struct {
    cuda_table *t;
    bool tiny;
    /* Weights, then inputs, then outputs, each of `pool_bytes`. Launches take their weights from
     * one part of the pool after another, or the cache would be timed in place of memory. */
    char *memory;
    size_t pool_bytes;
    uint64_t graphs;
    const matmul_variant *variant;
    matmul_args args;
    int launches;
} sweep;

/* Zeros would draw less power than real weights, and so run faster. */
static void fill_with_noise(const sweep *s)
{
    enum { PIECE = 1 << 20 };
    device *d = s->t->base.device;
    rng r = {1};
    uint16_t *noise = mem_new(PIECE, 1);
    for (size_t i = 0; i < PIECE / sizeof *noise; i++)
        noise[i] = bf16_round(0.05f * (rng_signed(&r) + rng_signed(&r)));
    for (size_t at = 0; at < 2 * s->pool_bytes; at += PIECE)
        d->ops->upload(d, s->memory + at, noise, PIECE);
    free(noise);
}

static void launch_all(void *context)
{
    sweep *s = context;
    matrix m = *s->args.weights;
    matmul_args a = s->args;
    a.weights = &m;
    for (int i = 0; i < s->launches; i++) {
        m.packed = s->memory + i * s->t->base.packed_bytes(&m);
        s->variant->launch(s->t, s->variant, &a);
    }
}

/* The first run records the graph, and is not counted. */
static status time_variant(sweep *s, double *microseconds, diag *err)
{
    device *d = s->t->base.device;
    size_t fit = s->pool_bytes / s->t->base.packed_bytes(s->args.weights);
    s->launches = s->tiny ? 1 : (int)MIN(fit, s->args.n_rows > DECODE_ROWS ? 3 : 32);
    d->ops->run(d, ++s->graphs, launch_all, s);
    TRY(device_finish(d, err));
    double start = clock_seconds();
    for (int i = 0; i < REPLAYS; i++)
        d->ops->run(d, s->graphs, launch_all, s);
    TRY(device_finish(d, err));
    *microseconds = (clock_seconds() - start) * 1e6 / (REPLAYS * s->launches);
    return OK;
}

static bool is_worth_timing(const matmul_variant *v, int32_t rows)
{
    return v->token_rows <= MAX(2 * rows, 16) && 8 * v->token_rows >= MIN(rows, 1024);
}

static status time_matrix(sweep *s, size_t shape, int32_t rows, diag *err)
{
    int32_t divisor = s->tiny ? TINY_DIVISOR : 1;
    matrix m = {.type = DTYPE_BF16,
                .outputs = shapes[shape].outputs / divisor,
                .inputs = shapes[shape].inputs / divisor,
                .gated = shapes[shape].gated};
    s->args = (matmul_args){&m, rows, s->memory + s->pool_bytes, s->memory + 2 * s->pool_bytes,
                            shapes[shape].accumulate};
    const matmul_variant *chosen = choose_variant(s->t, &s->args);
    for (size_t i = 0; i < n_matmul_variants; i++) {
        double microseconds;
        s->variant = &matmul_variants[i];
        if (!(s->t->usable_variants >> i & 1) ||
            (s->variant != chosen && !is_worth_timing(s->variant, rows)))
            continue;
        TRY(time_variant(s, &microseconds, err));
        printf("{\"matrix\": \"%s\", \"rows\": %d, \"variant\": \"%s\", \"chosen\": %s, "
               "\"weight_bytes\": %zu, \"microseconds\": %.2f}\n",
               shapes[shape].name, rows, s->variant->name, s->variant == chosen ? "true" : "false",
               s->t->base.packed_bytes(&m), microseconds);
    }
    return OK;
}

static status time_everything(sweep *s, diag *err)
{
    device *d = s->t->base.device;
    status result = OK;
    s->pool_bytes = (size_t)(s->tiny ? 1 : 1100) << 20;
    TRY(d->ops->alloc(d, 3 * s->pool_bytes, "the sweep", (void **)&s->memory, err));
    fill_with_noise(s);
    for (size_t b = 0; b < COUNT_OF(batches); b++)
        for (size_t shape = 0; shape < COUNT_OF(shapes) && result == OK; shape++)
            if (batches[b] <= (s->tiny ? TINY_ROWS : shapes[shape].most_rows))
                result = time_matrix(s, shape, batches[b], err);
    d->ops->release(d, s->memory, 3 * s->pool_bytes);
    return result;
}

static status report_checks(const kernel_table *t, diag *err)
{
    status result = OK;
    const cuda_check *checks;
    for (size_t i = 0, n = cuda_checks(t, &checks); i < n; i++) {
        printf("{\"kernel\": \"%s\", \"matched\": %s}\n", checks[i].kernel,
               checks[i].matched ? "true" : "false");
        if (!checks[i].matched)
            result = diag_set(err, ERR_CHECK_FAILED, "%s failed its self-test", checks[i].kernel);
    }
    return result;
}

static status sweep_device(device *d, bool tiny, diag *err)
{
    kernel_limits limits = {1, 1, 1, .heads = 1, .kv_heads = 1, .head_dim = 64, .vocab = 1};
    kernel_table *t;
    diag failed_check;
    TRY(cuda_kernels.open(cuda_native_profile(d), d, &limits, &t, err));
    status checked = report_checks(t, &failed_check);
    status timed = time_everything(&(sweep){.t = (cuda_table *)t, .tiny = tiny}, err);
    t->close(t);
    if (checked != OK)
        *err = failed_check;
    return checked != OK ? checked : timed;
}

int main(int argc, char **argv)
{
    diag err;
    device *d = NULL;
    setvbuf(stdout, NULL, _IOLBF, 0);
    status result = cuda_device_open(0, &d, &err);
    if (result == OK)
        result = sweep_device(d, argc > 1 && strcmp(argv[1], "--tiny") == 0, &err);
    device_close(d);
    if (result != OK)
        fprintf(stderr, "%s\n", err.message);
    return status_exit_code(result);
}
