/* From the formats that a source has its tensors in, to those of the matrices that they make. */
#pragma once

#include "engine/blocks/tensors.h"

/* Sets the format of each matrix of a described list. A matrix keeps its tensors' codes if they
 * agree in format, and each member's in map. Otherwise it holds the plain values that they stand
 * for. With a tensor profile, plain values are bf16; `p` may be NULL, for none. */
void formats_choose(const tensor_list *list, const profile *p);

/* Packs a piece of a matrix's tensor, in the matrix's format. `into` is the member that it is of.
 */
void formats_pack(kernel_table *table, const weight_piece *piece, const matrix *into);

/* The formats among a list's matrices, once they are chosen. */
typedef struct {
    bool plain[DTYPE_F32 + 1];
    bool quantised;           /* some tensor is, even if its matrix is not */
    VEC(weight_format) codes; /* one of each kind; the caller frees the list */
    size_t coded_weights;     /* as kernel_limits has it */
} format_survey;

format_survey formats_survey(const tensor_list *list);
