/* One matmul by one variant, against the scalar step.
 *
 * The scalar step is slow, and this runs at every start. So ordinary rows repeat, with prime
 * periods that no tile's size shares: few chains need computing, and every output is compared. */
#include "kernels_invariant/cuda/check.h"
#include "kernels_invariant/cuda/check_codes.h"
#include "kernels_invariant/cuda/check_values.h"
#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/reference/tensor_step.h"

enum { WEIGHT_PERIOD = 13, TOKEN_PERIOD = 7 };
enum { WEIGHTS, TOKENS, BIAS, OUT, BUFFERS };

typedef struct {
    const matmul_case *c;
    matrix m;
    int32_t weight_period, token_period;
    uint16_t *weights, *tokens; /* one period of rows each */
    float *chains;              /* [weight_period][token_period] */
    size_t bytes[BUFFERS];
    void *host[BUFFERS], *on_device[BUFFERS];
} comparison;

static int32_t parts(const comparison *x)
{
    return x->c->gated ? 2 : 1;
}

static int32_t distinct_weight_row(const comparison *x, int32_t part, int32_t output)
{
    return (part * x->c->outputs + output) % x->weight_period;
}

static float starting_output(int32_t row, int32_t output)
{
    return (float)(row - output) * 0.37f;
}

static uint16_t *random_rows(const comparison *x, int32_t count, step_operand operand, rng *r)
{
    size_t inputs = (size_t)x->c->inputs;
    uint16_t *rows = mem_new((size_t)count * inputs, sizeof *rows);
    for (size_t i = 0; i < (size_t)count * inputs; i++)
        rows[i] =
            family_value(x->c->extreme ? (int)(i / inputs % STEP_FAMILIES) : 0, operand, r) >> 16;
    return rows;
}

static const uint16_t *weights_of(const comparison *x, int32_t part, int32_t output)
{
    return x->weights + distinct_weight_row(x, part, output) * x->c->inputs;
}

static const uint16_t *tokens_of(const comparison *x, int32_t row)
{
    return x->tokens + row % x->token_period * x->c->inputs;
}

static void lay_out(comparison *x)
{
    const matmul_case *c = x->c;
    for (int32_t i = 0; !c->format.codes && i < parts(x) * c->outputs; i++) {
        int32_t part = i / c->outputs, output = i % c->outputs;
        const uint16_t *from = weights_of(x, part, output);
        for (int32_t k = 0; k < c->inputs; k++)
            ((uint16_t *)x->host[WEIGHTS])[weight_index(&x->m, true, part, output, k)] = from[k];
    }
    for (int32_t row = 0; row < c->rows; row++) {
        const uint16_t *from = tokens_of(x, row);
        for (int32_t k = 0; k < c->inputs; k++)
            ((uint16_t *)x->host[TOKENS])[tiled_index(c->inputs, row, k)] = from[k];
        for (int32_t output = 0; c->accumulate && output < c->outputs; output++)
            ((float *)x->host[OUT])[(size_t)row * c->outputs + output] =
                starting_output(row, output);
    }
}

static void prepare(comparison *x, const cuda_table *t)
{
    const matmul_case *c = x->c;
    rng r = {(uint64_t)c->outputs << 32 | (uint64_t)c->inputs};
    size_t rows = ROUND_UP((size_t)c->rows, TILE), inputs = (size_t)c->inputs;
    x->m = (matrix){
        .format.type = DTYPE_BF16, .outputs = c->outputs, .inputs = c->inputs, .gated = c->gated};
    x->m.rule = (gate_rule){c->gate, .limit = 0.4f, .slope = 1.702f}; /* many sums are past that */
    if (c->format.codes)
        x->m.format = c->format;
    x->weight_period = c->extreme ? parts(x) * c->outputs : WEIGHT_PERIOD;
    x->token_period = c->extreme ? c->rows : TOKEN_PERIOD;
    x->bytes[WEIGHTS] = t->base.packed_bytes(&x->m);
    x->bytes[TOKENS] = rows * ROUND_UP(inputs, TILE) * 2;
    x->bytes[BIAS] = (size_t)parts(x) * c->outputs * sizeof(float);
    x->bytes[OUT] = c->gated ? rows * ROUND_UP(c->outputs, TILE) * 2
                             : (size_t)c->rows * c->outputs * sizeof(float);
    for (int i = 0; i < BUFFERS; i++)
        x->host[i] = mem_new(x->bytes[i], 1);
    memset(x->host[OUT], 0x55, x->bytes[OUT]);
    for (int32_t i = 0; i < parts(x) * c->outputs; i++)
        ((float *)x->host[BIAS])[i] = rng_signed(&r);

    x->weights = random_rows(x, x->weight_period, LEFT_FACTOR, &r);
    x->tokens = random_rows(x, x->token_period, RIGHT_FACTOR, &r);
    lay_out(x);
}

static void compute_chains(comparison *x, const profile *p)
{
    size_t inputs = (size_t)x->c->inputs;
    x->chains = mem_new((size_t)x->weight_period * x->token_period, sizeof(float));
    for (int32_t i = 0; i < x->weight_period * x->token_period; i++)
        x->chains[i] = tensor_chain(p, x->weights + i / x->token_period * inputs,
                                    x->tokens + i % x->token_period * inputs, inputs, 0.0f);
}

static status run(cuda_table *t, const matmul_variant *v, comparison *x, diag *err)
{
    device *d = t->base.device;
    for (int i = 0; i < BUFFERS; i++) {
        TRY(d->ops->alloc(d, x->bytes[i], "the self-test", &x->on_device[i], err));
        d->ops->upload(d, x->on_device[i], x->host[i], x->bytes[i]);
    }
    x->m.packed = x->on_device[WEIGHTS];
    x->m.bias = x->c->biased ? x->on_device[BIAS] : NULL;
    if (x->m.format.codes)
        pack_checked_codes(t, &x->m, x->weight_period, x->weights);
    v->launch(t, v,
              &(matmul_args){.weights = &x->m,
                             .n_rows = x->c->rows,
                             .in = x->on_device[TOKENS],
                             .out = x->on_device[OUT],
                             .accumulate = x->c->accumulate});
    d->ops->download(d, x->host[OUT], x->on_device[OUT], x->bytes[OUT]);
    return device_finish(d, err);
}

static float biased_sum(const comparison *x, int32_t part, int32_t row, int32_t output)
{
    float sum =
        x->chains[distinct_weight_row(x, part, output) * x->token_period + row % x->token_period];
    return x->c->biased ? sum + ((float *)x->host[BIAS])[part * x->c->outputs + output] : sum;
}

static float expected(const comparison *x, int32_t row, int32_t output)
{
    if (output >= x->c->outputs)
        return 0.0f;
    float y = biased_sum(x, 0, row, output);
    if (x->c->gated)
        return bf16_value(bf16_round(gate_value(x->m.rule, y, biased_sum(x, 1, row, output))));
    return x->c->accumulate ? starting_output(row, output) + y : y;
}

static void describe(const comparison *x, int32_t row, int32_t output, kernel_finding *f)
{
    static const char *const codes[] = {[CODES_NONE] = "",
                                        [CODES_INT4] = ", of int4 codes",
                                        [CODES_INT8] = ", of int8 codes",
                                        [CODES_E2M1] = ", of e2m1 codes",
                                        [CODES_E4M3] = ", of e4m3 codes"};
    static const char *const gates[] = {[GATE_SILU] = ", gated",
                                        [GATE_GELU] = ", gated by GELU",
                                        [GATE_CLAMPED] = ", gated and clamped"};
    const matmul_case *c = x->c;
    finding_set_place(f, "row %d, output %d of %d rows, %d inputs and %d outputs%s%s%s%s%s%s", row,
                      output, c->rows, c->inputs, c->outputs, c->gated ? gates[c->gate] : "",
                      c->biased ? ", biased" : "", c->accumulate ? ", accumulating" : "",
                      c->extreme ? ", of extreme values" : "", codes[c->format.codes],
                      format_is_mapped(&c->format) ? " with a map" : "");
    finding_add_operand(f, "x", tokens_of(x, row), (size_t)c->inputs, sizeof *x->tokens);
    for (int32_t part = 0; output < c->outputs && part < parts(x); part++)
        finding_add_operand(f, part ? "up weights" : "weights", weights_of(x, part, output),
                            (size_t)c->inputs, sizeof *x->weights);
    if (c->biased && output < c->outputs)
        finding_add_operand(f, "bias", (float *)x->host[BIAS] + output, 1, sizeof(float));
    if (c->accumulate)
        finding_add_operand(f, "added to", &(float){starting_output(row, output)}, 1,
                            sizeof(float));
}

static void compare(const comparison *x, kernel_finding *f)
{
    const matmul_case *c = x->c;
    int32_t columns = c->gated ? ROUND_UP(c->outputs, TILE) : c->outputs;
    for (int32_t row = 0; row < c->rows; row++)
        for (int32_t output = 0; output < columns; output++) {
            float got =
                c->gated ? dtype_load(DTYPE_BF16, x->host[OUT], tiled_index(columns, row, output))
                         : ((float *)x->host[OUT])[(size_t)row * columns + output];
            if (finding_count_float(f, got, expected(x, row, output), true))
                describe(x, row, output, f);
        }
}

status cuda_check_matmul(cuda_table *t, const profile *rules, const matmul_variant *v,
                         const matmul_case *c, kernel_finding *f, diag *err)
{
    comparison x = {.c = c};
    prepare(&x, t);
    f->cases++;
    status result = run(t, v, &x, err);
    if (result == OK) {
        compute_chains(&x, rules);
        compare(&x, f);
    }
    for (int i = 0; i < BUFFERS; i++) {
        t->base.device->ops->release(t->base.device, x.on_device[i], x.bytes[i]);
        free(x.host[i]);
    }
    free(x.weights);
    free(x.tokens);
    free(x.chains);
    return result;
}
