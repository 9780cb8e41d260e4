/* The tensors that a model's blocks ask for, and where their values come from: a checkpoint's
 * files, or a seed. */
#pragma once

#include "base/mem.h"
#include "engine/blocks/share.h"
#include "engine/job/arch.h"

typedef enum {
    TENSOR_MATRIX,
    TENSOR_NORM,
    TENSOR_BIAS,
    TENSOR_VALUES,
    TENSOR_FACTOR_A, /* these two only in an adapter's list; see adapter.h */
    TENSOR_FACTOR_B,
} tensor_kind;

enum { NO_BLOCK = -1 };

/* What a share keeps of a tensor's rows; or of its columns, if it is a single row and no matrix.
 * The ranges rise, and are joined. All zeros keeps everything. */
typedef struct {
    bool is_cut;
    row_range ranges[3];
} tensor_cut;

static inline tensor_cut cut_to(row_range kept)
{
    return (tensor_cut){true, {kept}};
}

/* A matrix is [outputs][inputs], row-major. A norm's weights and a bias are a single row. Other
 * values go to the device in binary32, as [columns][rows]. */
typedef struct {
    int32_t block;    /* its place in the architecture, or NO_BLOCK */
    const char *name; /* what it is for, as "attention.q"; a family knows its name in the files */
    tensor_kind kind;
    int32_t rows, columns;

    /* Where it goes: to a part of a matrix or its bias, from the output `first`; or to an array. */
    matrix *matrix;
    int32_t part, first;
    int32_t member; /* where the matrix has a count: the expert */
    float **array;
    bool plus_one;         /* as norm_spec has it */
    float centre, spread;  /* of a trained model's TENSOR_VALUES */
    bool never_multiplied; /* an embedding that is not the head too */

    /* How the source has it, once described. Its `group` may be any number, and its groups as many
     * as its columns. Only a matrix has codes. */
    weight_format format;
    const int32_t *group_of; /* [columns], where the format is mapped; the source owns it */

    /* In a share's list, the sizes and places above are those of what it keeps. */
    tensor_cut kept;
    size_t origin; /* its place in the whole model's list */
} tensor;

/* In the order of their use. */
typedef struct {
    VEC(tensor) tensors;
    model_share share;    /* a source sees only the list of a whole model */
    int32_t block;        /* of those that are declared next */
    size_t settled_bytes; /* once described: the memory that the source holds after `settle` */
} tensor_list;

typedef struct {
    float *weight, *bias; /* the second only if it is centred */
} norm_weights;

/* The outputs of a matrix that one tensor gives. */
typedef struct {
    const char *name;
    int32_t outputs;
    tensor_cut kept;
} projection;

/* One whose outputs are dealt out by share_of_columns. */
projection own_columns(const tensor_list *list, const char *name, int32_t outputs);

/* Each notes an `out` that must stay where it is, and that loading completes. The projections are
 * stacked; or, in a gated matrix, are its two parts. */
void declare_norm(tensor_list *list, float **out, const char *name, int32_t width, bool plus_one);
void declare_row_norm(tensor_list *list, norm_weights *out, const char *name, int32_t hidden,
                      norm_spec spec);
void declare_values(tensor_list *list, float **out, const char *name, int32_t rows, int32_t columns,
                    float centre, float spread);
/* Cuts the values that were declared last. */
void keep_values(tensor_list *list, tensor_cut kept);
void declare_matrix(tensor_list *list, matrix *out, int32_t inputs, bool gated, bool biased,
                    const projection *projections, size_t n);
/* The same for each of `count` experts in turn. Their biases follow the last one. A share holds
 * those that share_of_items gives it. */
void declare_matrices(tensor_list *list, matrix *out, int32_t count, int32_t inputs, bool gated,
                      bool biased, const projection *projections, size_t n);
/* Adds the next outputs to a matrix that is not gated, whose `inputs` are set. Its tensors may
 * alternate with another's, as their rows do in a file. */
void declare_outputs(tensor_list *list, matrix *out, projection outputs);
/* Gives a bias to each matrix's tensor from the list's `start` on. */
void declare_biases(tensor_list *list, size_t start);

/* Whether it is the first of its matrix, or of that matrix's bias. */
static inline bool tensor_leads(const tensor *t)
{
    return !t->part && !t->first && !t->member;
}

/* In a share's list, until such tensors are left out: whether it is only other shares'. */
bool tensor_is_others(const tensor *t);

#define PROJECTIONS(...)                                                                           \
    (const projection[]){__VA_ARGS__},                                                             \
        sizeof((const projection[]){__VA_ARGS__}) / sizeof(projection)

/* Whole rows of one tensor. `first_row` is a multiple of WEIGHT_PIECE_ROWS. */
enum { WEIGHT_PIECE_ROWS = 32 };
typedef struct {
    const tensor *tensor;
    int32_t first_row, n_rows;
    weight_rows rows; /* in the tensor's format, aligned for it, and valid only during the call */
} weight_piece;

typedef status weight_sink(void *context, const weight_piece *piece, diag *err);

typedef struct {
    void *self;
    /* Sets each tensor's format and map. Fails if one is missing or has another shape. */
    status (*describe)(void *self, tensor_list *wanted, diag *err);
    /* Gives `sink`, on the calling thread, every row of every tensor exactly once, in any order.
     * `wanted` is the list that was last described. */
    status (*stream)(void *self, const tensor_list *wanted, weight_sink *sink, void *context,
                     diag *err);

    /* These two take the place of `stream` for a model that is never held whole, and may be NULL.
     * `settle` reads and hashes as a stream does, but looks at no value. Then `stream_some` gives
     * the n tensors from `first` of the list that was settled, as often as it is asked. A byte that
     * is not what `settle` saw is ERR_UNAVAILABLE. One thread at a time may call it, even while
     * another describes another list. */
    status (*settle)(void *self, const tensor_list *wanted, diag *err);
    status (*stream_some)(void *self, const tensor_list *wanted, size_t first, size_t n,
                          weight_sink *sink, void *context, diag *err);
} weight_source;
