/* What a trial works with: one case's random numbers, device memory, and its record. */
#pragma once

#include "base/device/region.h"
#include "base/random.h"
#include "engine/forward/trials/trials.h"

enum { KV_HEADS = 2, MAX_ROWS = 320, MAX_SPANS = 8, MAX_PAGES = 10, MAX_LAG = 8 };
enum { EVERY_PATH_CASE = 4 }; /* of the trials of logits */
/* In the trials of quantised matrices. */
enum { TRIED_FORMATS = 19, MXFP4_FORMAT = 11, TRIED_SHAPES = 10, QUICK_SHAPES = 6 };
enum { EXPERT_SHAPES = 7, QUICK_EXPERT_SHAPES = 4 };
enum { ADAPT_SHAPES = 7 };
enum { TRIED_CODED_WEIGHTS = 256 * 640 }; /* their largest, as kernel_limits counts */

/* Variants: of embed; of attention; of route; of experts and quantised matmuls, as bits; and of
 * logits, whose entries run in this order. */
enum { COPIED_ROWS, ADDED_ROWS, HELD_ROWS };
enum { USUAL_SCALE, GIVEN_SCALE, GATED, SINKS, HEAD_GAINS };
enum { PLAIN_ROUTES, EXPERT_GAINS };
enum { CODED_EXPERTS = 1, RULED = 2 };
enum { TO_HASH, TO_SAMPLE, TO_LOGPROBS };

struct trial_rig {
    kernel_table *t;
    dtype weights;
    head_shape shape;
    rng random;
    region memory;
    trial_record *record;
    int variant;
    const weight_format *codes;
    delta_shape delta;
    gate_function gate;
    int32_t first_row; /* of the records, in a trial of several steps */
};

/* Device memory, which lasts for the case. */
void *rig_blank(trial_rig *r, size_t bytes);
void *rig_upload(trial_rig *r, const void *values, size_t bytes);
void rig_download(trial_rig *r, void *to, const void *from, size_t bytes);

/* Sets `packed` and `stride`. */
void rig_place_matrix(trial_rig *r, matrix *m);

/* The caller frees them. Sizes vary over several octaves, so that the order of a sum shows. */
float *rig_floats(trial_rig *r, size_t n, float scale);
/* Uploads and frees them. */
float *rig_give(trial_rig *r, float *values, size_t n);

void rig_describe(trial_rig *r, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Both copy words from the host. */
void rig_input(trial_rig *r, const char *name, input_use use, const void *words, int32_t rows,
               int32_t columns);
void rig_output(trial_rig *r, trial_array shape, const void *words);

/* arrays.c. All are on the device. An input with a `name` is kept in the record. */
float *random_input(trial_rig *r, const char *name, input_use use, int32_t rows, int32_t columns,
                    float scale);
/* The same, with a hard value in each of the first rows, since it may spoil its row. */
float *extreme_input(trial_rig *r, const char *name, int32_t rows, int32_t columns, float scale);
/* `shape` gives its sizes. With `is_input`, its rows are kept as the inputs of each column. */
matrix random_matrix(trial_rig *r, matrix shape, bool biased, bool is_input);
/* An operand that owes nothing to the norm's arithmetic. */
const void *plain_operand(trial_rig *r, int32_t rows, int32_t width);
void record_array(trial_rig *r, trial_array shape, const void *memory);
void record_floats(trial_rig *r, const char *name, const float *memory, int32_t rows,
                   int32_t columns);
/* Through a matmul, since nothing else can read an operand. */
void record_operand(trial_rig *r, const void *in, int32_t rows, int32_t columns);

/* quantised.c. Gives `m` random codes, in the format of that case, and returns the format's name.
 */
const char *fill_with_codes(trial_rig *r, matrix *m, int number);

/* gates.c. A rule other than SiLU, whose limit many of a trial's values pass. */
gate_rule tried_rule(const trial_rig *r, int number);

/* Each runs its entry on seeded inputs, and records the output. */
void run_embed(trial_rig *r, const matrix *table);
void run_matmul(trial_rig *r, const matrix *m, int32_t rows, bool accumulate);

/* The trials, in layers.c, attention.c, encoder.c, gates.c, logits.c, delta_net.c, experts.c and
 * quantised.c. */
void try_embed(trial_rig *r, int number);
void try_matmul(trial_rig *r, int number);
void try_norm(trial_rig *r, int number);
void try_adapt(trial_rig *r, int number);
void try_scale(trial_rig *r, int number);
void try_accumulating_norm(trial_rig *r, int number);
void try_capped_scale(trial_rig *r, int number);
void try_gate_rules(trial_rig *r, int number);
void try_activate_gate(trial_rig *r, int number);
void try_attention(trial_rig *r, int number);
void try_attention_both_ways(trial_rig *r, int number);
void try_centred_norm(trial_rig *r, int number);
void try_activate(trial_rig *r, int number);
void try_pool(trial_rig *r, int number);
void try_logits(trial_rig *r, int number);
void try_delta_net(trial_rig *r, int number);
void try_route(trial_rig *r, int number);
void try_experts(trial_rig *r, int number);
void try_quantised_embed(trial_rig *r, int number);
void try_quantised_matmul(trial_rig *r, int number);
