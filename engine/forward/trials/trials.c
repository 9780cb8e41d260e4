#include "engine/forward/trials/rig.h"
#include "kernels_invariant/math/bits.h"

const trial trials[] = {
    {"embed", try_embed, 2, 1, .shaped = false},
    {"matmul", try_matmul, 12, 2, false, .tall_cases = 1 << 9 | 1 << 11},
    {"norm", try_norm, 4, 1, .shaped = false},
    {"scale", try_scale, 6, 4, .shaped = false},
    {"rope_store_kv and attention", try_attention, 6, 1, .shaped = true},
    {"attention with a given scale", try_attention, 4, 1, true, .variant = GIVEN_SCALE},
    {"gated attention with partial RoPE", try_attention, 6, 1, true, .variant = GATED,
     .with = WITH_GATE},
    {"delta_net", try_delta_net, 8, 2, .with = WITH_DELTA_NET},
    {"route", try_route, 7, 2, .with = WITH_EXPERTS},
    {"experts and mix", try_experts, EXPERT_SHAPES, QUICK_EXPERT_SHAPES, .with = WITH_EXPERTS},
    {"accumulating embed", try_embed, 2, 1, .variant = ADDED_ROWS, .with = WITH_ENCODER},
    {"centred and plain norms", try_centred_norm, 8, 3, .with = WITH_ENCODER},
    {"activate", try_activate, 12, 3, .with = WITH_ENCODER},
    {"pool", try_pool, 4, 1, .with = WITH_ENCODER},
    {"attention both ways", try_attention_both_ways, 7, 2, true, .with = WITH_ENCODER},
    {"hash_rows", try_logits, 5, 1, true, .first_quick_case = EVERY_PATH_CASE, TO_HASH},
    {"sample", try_logits, 5, 1, true, .first_quick_case = EVERY_PATH_CASE, TO_SAMPLE},
    {"logprobs", try_logits, 5, 1, true, .first_quick_case = EVERY_PATH_CASE, TO_LOGPROBS},
    {"quantised embed", try_quantised_embed, TRIED_FORMATS, 1, .quantised = true},
    {"quantised accumulating embed", try_quantised_embed, TRIED_FORMATS, 1, .variant = ADDED_ROWS,
     .quantised = true, .with = WITH_ENCODER},
    {"quantised matmul", try_quantised_matmul, TRIED_SHAPES * TRIED_FORMATS, 2 * QUICK_SHAPES,
     .quantised = true},
    {"quantised experts", try_experts, TRIED_FORMATS, QUICK_EXPERT_SHAPES, .variant = CODED_EXPERTS,
     .quantised = true, .with = WITH_EXPERTS},
    {"matmul with gate rules", try_gate_rules, 6, 2, .tall_cases = 1 << 4, .with = WITH_GATE_RULES},
    {"quantised gate rules", try_quantised_matmul, TRIED_FORMATS, QUICK_SHAPES, .variant = RULED,
     .quantised = true, .with = WITH_GATE_RULES},
    {"biased experts", try_experts, EXPERT_SHAPES, QUICK_EXPERT_SHAPES, .variant = RULED,
     .with = WITH_EXPERTS | WITH_GATE_RULES},
    {"quantised biased experts", try_experts, EXPERT_SHAPES, QUICK_EXPERT_SHAPES,
     .variant = CODED_EXPERTS | RULED, .quantised = true, .with = WITH_EXPERTS | WITH_GATE_RULES},
    {"activate as a gate", try_activate_gate, 9, 3, .with = WITH_ADAPTERS},
    {"accumulating norm", try_accumulating_norm, 6, 3, .with = WITH_NORM_AFTER},
    {"capped scale", try_capped_scale, 4, 2, .with = WITH_CAP},
    {"route with gains", try_route, 4, 2, .variant = EXPERT_GAINS, .with = WITH_EXPERT_GAINS},
    {"attention with sinks", try_attention, 6, 1, true, .variant = SINKS, .with = WITH_SINKS},
    {"normed v and query gains", try_attention, 6, 1, true, .variant = HEAD_GAINS,
     .with = WITH_HEAD_GAINS},
    {"embed of a share", try_embed, 2, 1, .variant = HELD_ROWS, .with = WITH_SHARES},
    {"quantised embed of a share", try_quantised_embed, TRIED_FORMATS, 1, .variant = HELD_ROWS,
     .quantised = true, .with = WITH_SHARES},
    {"adapt", try_adapt, ADAPT_SHAPES, 3, .with = WITH_ADAPTERS},
};
const size_t n_trials = COUNT_OF(trials);

kernel_limits trial_limits(int32_t head_dim, int32_t group, int32_t vocab)
{
    return (kernel_limits){.max_rows = MAX_ROWS,
                           .max_spans = MAX_SPANS,
                           .max_positions = MAX_PAGES * PAGE_TOKENS,
                           .heads = KV_HEADS * group,
                           .kv_heads = KV_HEADS,
                           .head_dim = head_dim,
                           .vocab = vocab,
                           .coded_weights = TRIED_CODED_WEIGHTS,
                           .lag = MAX_LAG};
}

trial_subject trial_subject_of(kernel_table *t, dtype weights)
{
    return (trial_subject){
        t, weights, {t->limits.heads, t->limits.kv_heads, t->limits.head_dim}, .codes = NULL};
}

/* For the trial's largest case. A GPU clears all of it for each case, so it should not be lavish.
 */
static size_t room_for(const trial *which, trial_subject on, bool in_detail)
{
    size_t width = (size_t)(on.shape.heads + 2 * on.shape.kv_heads) * (size_t)on.shape.head_dim;
    size_t widest = MAX(width, 1100); /* of operands, which an identity matrix reads in detail */
    size_t room = in_detail || which->with & (WITH_EXPERTS | WITH_DELTA_NET) ? 20 << 20 : 3 << 20;
    if (which->shaped)
        room += 4 * MAX_ROWS * width * sizeof(float) + 256 * (size_t)on.table->limits.vocab;
    return room + (in_detail ? widest * widest * sizeof(float) : 0);
}

status trial_run(const trial *which, int number, trial_subject on, trial_record *out, diag *err)
{
    device *d = on.table->device;
    trial_rig r = {.t = on.table,
                   .weights = on.weights,
                   .shape = on.shape,
                   .random = {(uint64_t)number},
                   .memory.size = room_for(which, on, out->in_detail),
                   .record = out,
                   .variant = which->variant,
                   .codes = on.codes,
                   .delta = on.delta,
                   .gate = on.gate};
    TRY(d->ops->alloc(d, r.memory.size, "the self-test", (void **)&r.memory.base, err));
    which->run(&r, number);
    status s = device_finish(d, err);
    d->ops->release(d, r.memory.base, r.memory.size);
    return s;
}

void trial_record_free(trial_record *record)
{
    vec_foreach (trial_array, output, &record->outputs)
        free(output->words);
    vec_foreach (trial_input, input, &record->inputs)
        free(input->values.words);
    vec_free(&record->outputs);
    vec_free(&record->inputs);
}

typedef struct {
    const trial *which;
    int number;
    trial_subject tested, reference;
} trial_case;

static void describe(const trial_case *c, const trial_record *record, const char *output,
                     int32_t row, int32_t column, kernel_finding *f)
{
    finding_set_place(f, "%s, row %d, column %d of case %d (%s)", output, row, column, c->number,
                      record->about);
    vec_foreach (const trial_input, input, &record->inputs) {
        const trial_array *a = &input->values;
        int32_t index = input->use == BY_ROW ? row : input->use == BY_COLUMN ? column : 0;
        if (index < a->rows)
            finding_add_operand(f, a->name, a->words + (size_t)index * (size_t)a->columns,
                                (size_t)a->columns, sizeof *a->words);
    }
}

/* NULL if a fault that differs, and is counted itself, left it out. */
static const trial_array *counterpart(const trial_record *in, const trial_array *of)
{
    vec_foreach (const trial_array, a, &in->outputs)
        if (a->first_row == of->first_row && strcmp(a->name, of->name) == 0)
            return a;
    return NULL;
}

static void count_values(const trial_case *c, const trial_record *got, const trial_record *want,
                         kernel_finding *f)
{
    bool any_zero = c->tested.table->profile->block && c->tested.table->device->kind == DEVICE_CUDA;
    vec_foreach (const trial_array, right, &want->outputs) {
        const trial_array *given = counterpart(got, right);
        for (int32_t i = 0; given && i < right->rows * right->columns; i++) {
            uint32_t x = given->words[i], y = right->words[i];
            if (right->activations
                    ? finding_count_float(f, f32_from_bits(x), f32_from_bits(y), any_zero)
                    : finding_count_bits(f, x, y))
                describe(c, want, right->name, right->first_row + i / right->columns,
                         i % right->columns, f);
        }
    }
}

static status compare(const trial_case *c, bool in_detail, kernel_finding *f, diag *err)
{
    trial_record got = {.in_detail = in_detail}, want = got;
    status s = trial_run(c->which, c->number, c->tested, &got, err);
    if (s == OK)
        s = trial_run(c->which, c->number, c->reference, &want, err);
    if (s == OK)
        count_values(c, &got, &want, f);
    trial_record_free(&got);
    trial_record_free(&want);
    return s;
}

status trial_compare(const trial *which, int number, trial_subject on, kernel_table *reference,
                     kernel_finding *f, diag *err)
{
    trial_case c = {which, number, on, on};
    c.reference.table = reference;
    f->cases++;
    if (f->differences)
        return compare(&c, false, f, err);
    kernel_finding again = *f;
    TRY(compare(&c, false, f, err));
    /* The first case to differ runs again, to find its place. A race may not come again. */
    if (f->differences)
        TRY(compare(&c, true, &again, err));
    if (again.differences)
        *f = again;
    return OK;
}
