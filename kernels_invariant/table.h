/* The kernel table: every operation of the forward pass, for one profile on one device.
 * docs/spec/arithmetic.md gives each one's bits, and reference/ is that text as plain C.
 *
 * Entries are called by one thread, in order, and queue work on the device; device_ops.wait
 * reports failure. They allocate nothing. Pointers in arguments are device memory, unless marked.
 * What an entry queues may depend on the arguments' values but not on what they point to, so a
 * recorded step can be replayed on new inputs.
 *
 * Four layouts belong to the table: packed matrices, KV pages, cells, and operands. An operand is
 * the input of a matmul: [rows][columns] values, written by `norm`, `activate`, `attention`,
 * `delta_net` or a gated matmul. All else is row-major binary32. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/device/gather.h"
#include "kernels_invariant/finding.h"
#include "kernels_invariant/math/delta.h"
#include "kernels_invariant/math/gate.h"
#include "kernels_invariant/math/low_rank.h"
#include "kernels_invariant/math/routing.h"
#include "kernels_invariant/math/weight_format.h"

enum {
    PAGE_TOKENS = 64, /* positions in a KV page; attention takes its keys a page at a time */
    SEGMENT_PAGES = 4,
    HASH_TILE = 1024, /* logits */
    MAX_TOP_LOGPROBS = 20,
    MAX_HEAD_DIM = 512,
    MAX_LOGITS = 1 << 20, /* in a row */
    CODED_SIDE = 64,
};

/* The range of attention_args.scale, other than 0. */
#define MIN_ATTENTION_SCALE 0x1p-64
#define MAX_ATTENTION_SCALE 1024.0

/* `heads` is a multiple of `kv_heads`, and `head_dim` is even. */
typedef struct {
    int32_t heads, kv_heads, head_dim;
} head_shape;

/* The sizes that a table reserves its scratch memory for: the largest of each in any call. */
typedef struct {
    int32_t max_rows, max_spans, max_positions;
    int32_t heads, kv_heads, head_dim, vocab;
    /* In a quantised matrix, with each part's sides rounded up to CODED_SIDE; 0 if there is none.
     */
    size_t coded_weights;
    int32_t lag; /* the rows that a cell can keep beyond its state; see cell_run */
} kernel_limits;

/* Weights for y = W x + bias, with W [outputs][inputs]. A gated matrix has two such parts, the
 * gate and then the up projection, and gives gate_value(rule, gate, up). */
typedef struct {
    weight_format format; /* under a tensor profile, plain values are bf16 */
    int32_t outputs, inputs;
    bool gated;
    void *packed; /* with any scales, zeros and map */
    float *bias;  /* [parts][outputs], or NULL */
    /* If not 0, it stands for this many matrices, `stride` bytes apart. Each has its own map, and
     * its own bias after the last one's. Only `experts` takes it whole; all else takes a
     * matrix_member. */
    int32_t count;
    size_t stride;
    gate_rule rule; /* if it is gated */
} matrix;

MATH_FN matrix matrix_member(const matrix *m, int32_t index)
{
    matrix one = *m;
    one.packed = (char *)m->packed + (size_t)index * m->stride;
    if (m->bias)
        one.bias = m->bias + (size_t)index * (size_t)(m->gated ? 2 : 1) * (size_t)m->outputs;
    one.count = 0;
    return one;
}

typedef struct {
    const matrix *into; /* host */
    int32_t part, first_row, n_rows;
    weight_rows rows; /* host, in the matrix's format; all the calls give the same map */
} pack_args;

/* Rows of one sequence, at consecutive positions. */
typedef struct {
    int32_t first_row, n_rows, first_position;
    int32_t first_page; /* the sequence's page i is step_rows.pages[first_page + i] */
} row_span;

typedef struct {
    int32_t n_rows, n_spans;
    int32_t n_decodes;        /* this many spans come first, and have one row each */
    const int32_t *positions; /* [n_rows] */
    const int32_t *slots;     /* [n_rows]: page x PAGE_TOKENS + position % PAGE_TOKENS */
    const row_span *spans;    /* [n_spans], in order of rows */
    const int32_t *pages;
} step_rows;

/* One layer's keys and values: page p has kv_layer_bytes at base + p x stride. Slots that no row
 * of the sequence has written may hold anything, and so may pages that lie wholly before the window
 * of a span's first row. */
typedef struct {
    void *base;
    size_t stride;
} kv_layer;

/* A token whose logit one draw alters. Each token appears once in a draw's list. */
typedef struct {
    int32_t token;
    float bias;
    int32_t count;  /* in the output so far */
    int32_t repeat; /* 1 if it is in the prompt or the output */
} adjustment;

/* What to do with one row of logits. */
typedef struct {
    uint64_t random;
    float temperature, min_p, top_p;
    int32_t top_k;
    float repetition, frequency, presence;
    int32_t first_adjustment, n_adjustments;
    int32_t mask;      /* which mask applies, or -1 */
    int32_t given;     /* a prompt token, to be scored with no draw; or -1 */
    int32_t top_count; /* alternatives to report, at most the vocabulary; -1 for no logprobs */
} draw;

enum { DRAW_OK, DRAW_NOT_FINITE, DRAW_NOTHING_ALLOWED };

typedef struct {
    uint64_t hash; /* hash_rows sets this, `fault` and, if there is none, `peak` and `margin` */
    int32_t fault;
    float peak, margin; /* the largest logit, and its lead over the next */
    int32_t token;      /* sample sets this, to 0 after a fault */
    float logprob;      /* logprobs sets the rest, if they are wanted and there is no fault */
    int32_t rank;
    int32_t top_tokens[MAX_TOP_LOGPROBS];
    float top_logprobs[MAX_TOP_LOGPROBS];
} draw_result;

typedef struct {
    int32_t first, n;
} row_range;

typedef struct {
    const matrix *table; /* host */
    int32_t n_rows;
    const int32_t *tokens;       /* t < 0 stands for previous[-1 - t].token */
    const draw_result *previous; /* the last step's */
    float *out;                  /* [n_rows][inputs]; a tensor profile rounds them to bf16 */
    bool accumulate;             /* out += the rows */
    /* If there is `named`, which is [n_rows], it gets each row's token. The table then has only the
     * tokens `held`, and gives its first row for any other. */
    row_range held;
    int32_t *named;
} embed_args;

/* The table's row for a row of `out`. Of the calls for one row, one `names` its token. */
MATH_FN int32_t embedded_row(const embed_args *a, size_t row, bool names)
{
    int32_t token = a->tokens[row];
    token = token < 0 ? a->previous[-1 - token].token : token;
    if (!a->named)
        return token;
    if (names)
        a->named[row] = token;
    return token >= a->held.first && token - a->held.first < a->held.n ? token - a->held.first : 0;
}

typedef struct {
    int32_t n_rows, width;
    const float *in;     /* [][width] */
    const int32_t *pick; /* the row of `in` for each row of `out`; NULL for the same row */
    const float *weight; /* [width] */
    float eps;
    void *out; /* operand; may be NULL if there is `plain` */
    /* [width], or NULL. With it the norm is centred: the mean is taken away first, and this is
     * added last. */
    const float *bias;
    float *plain;    /* [n_rows][width], for the result in binary32 too; or NULL. With no `pick`, it
                        may be `in` */
    bool accumulate; /* plain += the result, which is rounded first. There is then no `out` */
    const float *rescale; /* [1], or NULL: it multiplies that sum */
} norm_args;

typedef enum { ACTIVATION_NONE, ACTIVATION_GELU, ACTIVATION_TANH, ACTIVATION_GATE } activation;

/* Each element by itself. */
typedef struct {
    int32_t n_rows, width;
    activation function;
    const float *in; /* [n_rows][width]; for a gate, [n_rows][2][width] as a gated matrix's parts */
    void *out;       /* operand */
    gate_rule rule;  /* of a gate */
} activate_args;

/* The mean of each range of rows: from the first, the others are added in order, and the sum is
 * divided by their count. */
typedef struct {
    int32_t n_ranges, width;
    const row_range *ranges; /* none is empty */
    const float *in;         /* [][width] */
    float *out;              /* [n_ranges][width] */
} pool_args;

typedef struct {
    const matrix *weights; /* host */
    int32_t n_rows;
    const void *in;  /* operand */
    void *out;       /* [n_rows][outputs]; an operand if the matrix is gated */
    bool accumulate; /* out += the result */
} matmul_args;

/* y = fma(scale, B (A in), y), for each row that has an adapter and each projection that this
 * adapts. All other values are left alone. */
typedef struct {
    const adaptation *with; /* host */
    int32_t n_rows;
    const int32_t *adapters; /* [n_rows]: each one's, or NO_ADAPTER */
    const void *in;          /* operand */
    float *y;                /* [n_rows][outputs] */
    void *work;              /* adapt_work_bytes; it may hold anything */
} adapt_args;

/* out = in x gain, or out + (in x gain). The product is rounded before the sum, in every profile.
 * Subnormals are kept, and NaN payloads unspecified. */
typedef struct {
    int32_t n_rows, width;
    const float *in; /* [n_rows][width] */
    float *out;      /* [n_rows][width]; may be `in` */
    float gain;
    bool accumulate;
    float cap; /* if not 0, the product y becomes cap x tanh(y / cap) */
} scale_args;

/* Normalises and rotates q and k, and writes k and v to the cache. It may overwrite `qkv`, in any
 * form that the table's `attention` reads. */
typedef struct {
    step_rows rows;
    float *qkv;                   /* [n_rows][heads + 2 kv_heads][head_dim] */
    const float *q_norm, *k_norm; /* [head_dim], or NULL */
    float eps;
    const float *rotations; /* [position][turned]: the cosines, then the sines */
    kv_layer cache;
    int32_t *faults; /* [n_rows]: set to 1 where q, k or v has a NaN, else left alone */
    head_shape shape;
    int32_t unturned;         /* this many elements at a head's end are not rotated; it is even */
    bool v_norm;              /* each head of v is normed too, with weights of 1 */
    const float *query_gains; /* [position], or NULL: they multiply q once it is rotated */
} rope_args;

typedef struct {
    step_rows rows;
    const float *qkv; /* as rope_store_kv left it */
    kv_layer cache;
    int32_t window; /* 0 for none */
    void *out;      /* operand, of heads x head_dim columns */
    head_shape shape;
    double scale;      /* the factor on scores; 0 for 1 / sqrt(head_dim) */
    const float *gate; /* [n_rows][heads x head_dim], for sigmoid_gate; or NULL */
    /* A query sees every key up to its span's end, and there is no window. Each span then starts at
     * position 0. */
    bool both_ways;
    const float *sinks; /* [heads], or NULL: the logit of one more key, which has no value */
} attention_args;

/* All of one sequence's rows in a step, and its cell, which holds what recurrent blocks remember:
 * the state after the positions below `from`, and the inputs at the positions from
 * `from` - DELTA_HISTORY up to `first_position`. The state is taken through those from `from`, and
 * then through the rows. The cell is left likewise, but with `to` for `from` and the rows' end for
 * `first_position`. So a later run may start anywhere from `to` to that end, which takes back rows.
 *
 * from <= first_position <= from + lag, and from <= to <= the rows' end <= to + lag.
 * Where first_position is 0, the cell may hold anything; where `from` is 0, its state may.
 * A run of no rows does nothing. */
typedef struct {
    int32_t first_row, n_rows, first_position;
    int32_t cell, from, to;
} cell_run;

/* One block's part of every cell: cell c has delta_cell_bytes at base + c x stride. */
typedef struct {
    void *base;
    size_t stride;
} cell_layer;

/* Gated DeltaNet, from its projections to the operand of its last one. */
typedef struct {
    delta_shape shape;
    int32_t n_rows, n_runs; /* at most max_spans runs, in order of rows; each row is in one */
    const cell_run *runs;
    cell_layer cells;
    const float *in;                    /* [n_rows][channels + values]: u, then z */
    const float *rates;                 /* [n_rows][2][value_heads]: a, then b */
    const float *taps;                  /* [DELTA_TAPS][channels] */
    const float *log_decay, *step_bias; /* [value_heads] */
    const float *norm;                  /* [value_dim] */
    float eps;
    /* [n_rows]: set to 1 where the row's own u, y, s or b has a NaN, else left alone */
    int32_t *faults;
    void *work; /* delta_work_bytes, zeroed once; only calls of this shape use it */
    void *out;  /* operand, of `values` columns */
} delta_args;

/* Chooses each row's experts. */
typedef struct {
    experts_shape shape;
    int32_t n_rows;
    const float *logits;  /* [n_rows][count + shared]: the last is the shared expert's */
    bool renormalise;     /* the weights' sum is over the chosen, and not over all */
    expert_route *routes; /* [n_rows][chosen + shared], by rising expert; the shared one is last */
    const float *gains;   /* [count], or NULL: each multiplies its expert's weight, last */
} route_args;

/* results[row][j] = down(gate_up(row)), by the expert of the row's j-th route. */
typedef struct {
    experts_shape shape;
    int32_t n_rows;
    const expert_route *routes;
    /* Host. They hold the experts from `first_expert`, and other experts' results are left alone.
     */
    const matrix *gate_up, *down;
    int32_t first_expert;
    const void *in; /* operand */
    void *work;     /* experts_work_bytes, zeroed once; only calls of this shape use it */
    float *results; /* [n_rows][chosen][hidden] */
} experts_args;

/* From +0, y = fma(weight, result, y) for each of a row's routes in order. */
typedef struct {
    experts_shape shape;
    int32_t n_rows;
    const expert_route *routes;
    const float *results; /* [n_rows][chosen][hidden] */
    const float *shared;  /* [n_rows][hidden], if the shape has that expert */
    float *out;           /* [n_rows][hidden] */
    bool accumulate;      /* out += y */
} mix_args;

typedef struct {
    int32_t n_rows;      /* at most the table's logit_rows */
    const float *logits; /* [n_rows][vocab], never changed */
    const draw *draws;   /* [n_rows] */
    const adjustment *adjustments;
    const uint32_t *masks; /* [][(vocab + 31) / 32]: bit t % 32 of word t / 32 allows token t */
    draw_result *results;  /* [n_rows] */
} logit_args;

typedef struct kernel_table kernel_table;

/* An implementation embeds this first in a struct of its own. */
struct kernel_table {
    const struct profile *profile;
    struct device *device;
    kernel_limits limits;
    int32_t logit_rows; /* logits are computed in slabs of this many rows */
    /* Against many keys, a span of up to this many rows is quicker as one span for each row, since
     * decode attention spreads the keys over the device. 0 where it never is. */
    int32_t short_span;
    array_layout operand_layout; /* for a gather */

    /* Refuses a shape that the table has no kernels for. NULL if it takes all within its limits. */
    status (*check_shape)(const kernel_table *t, head_shape shape, diag *err);
    size_t (*kv_layer_bytes)(const kernel_table *t, head_shape shape);
    size_t (*packed_bytes)(const matrix *m);
    size_t (*operand_bytes)(int32_t rows, int32_t columns);
    size_t (*delta_cell_bytes)(const kernel_table *t, delta_shape shape); /* a multiple of 256 */
    size_t (*delta_work_bytes)(const kernel_table *t, delta_shape shape);
    size_t (*experts_work_bytes)(const kernel_table *t, experts_shape shape);
    size_t (*adapt_work_bytes)(const kernel_table *t, const adaptation *with);

    /* `packed` starts zeroed. Rows may come in any order. */
    void (*pack_weights)(kernel_table *t, const pack_args *a);
    void (*embed)(kernel_table *t, const embed_args *a);
    void (*norm)(kernel_table *t, const norm_args *a);
    void (*activate)(kernel_table *t, const activate_args *a);
    void (*matmul)(kernel_table *t, const matmul_args *a);
    void (*adapt)(kernel_table *t, const adapt_args *a);
    void (*scale)(kernel_table *t, const scale_args *a);
    void (*rope_store_kv)(kernel_table *t, const rope_args *a);
    void (*attention)(kernel_table *t, const attention_args *a);
    void (*delta_net)(kernel_table *t, const delta_args *a);
    void (*route)(kernel_table *t, const route_args *a);
    void (*experts)(kernel_table *t, const experts_args *a);
    void (*mix)(kernel_table *t, const mix_args *a);
    void (*pool)(kernel_table *t, const pool_args *a);
    void (*hash_rows)(kernel_table *t, const logit_args *a);
    void (*sample)(kernel_table *t, const logit_args *a);   /* after hash_rows */
    void (*logprobs)(kernel_table *t, const logit_args *a); /* after sample */
    void (*close)(kernel_table *t);
};

/* What no kernel can beat on a device. */
typedef struct {
    double bytes_per_second; /* read from memory */
    double fmas_per_second;  /* binary32 */
} device_peaks;

/* One implementation of the table. */
typedef struct {
    const char *name; /* as --isa spells it */
    device_kind device;
    unsigned needs; /* CPU features */
    status (*open)(const profile *p, struct device *d, const kernel_limits *limits,
                   kernel_table **out, diag *err);
    status (*measure_peaks)(struct device *d, device_peaks *out, diag *err); /* may be NULL */
    /* The part of the self-test that a table hides from its callers; may be NULL. Variants that
     * fail are left unused on that device from then on. `rules` starts as the table's profile, and
     * ends with the corner rules that the device follows, if they are known. */
    status (*examine)(kernel_table *t, const examiner *e, profile *rules, diag *err);
} kernel_set;
