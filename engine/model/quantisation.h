/* What a config says of quantised weights: the schemes that its modules may have. Which of them a
 * module has shows in its tensors (module.h), so no list of targets or of ignored layers is read.
 */
#pragma once

#include <jansson.h>

#include "base/diag.h"
#include "kernels_invariant/math/weight_format.h"

/* How the codes of a matrix [rows][columns] lie in their tensor. */
typedef enum {
    LAYOUT_BYTES, /* [rows][columns]; integers are signed */
    LAYOUT_PAIRS, /* [rows][columns / 2] bytes */
    LAYOUT_WORDS, /* [rows][columns x bits / 32] words */
    LAYOUT_GPTQ,  /* [columns x bits / 32][rows] words */
    LAYOUT_AWQ,   /* [columns][rows / 8] words, each of the rows 0, 2, 4, 6, 1, 3, 5 and 7 */
} code_layout;

enum { WHOLE = INT32_MAX, MAX_SCHEMES = 64, MX_GROUP = 32 };

typedef struct {
    code_layout layout;
    code_type codes;
    int32_t height, width; /* of the weights that share a scale; either may be WHOLE */
    int32_t zero_offset;   /* added to each of qzeros, within its bits */
    bool needs_zeros, needs_map;
    bool symmetric; /* GPTQ's `sym` */
} scheme;

typedef struct {
    bool declared; /* by config.json */
    /* For a receipt's model: if nothing is declared, what lies beside plain weights is ignored. */
    bool as_recorded;
    size_t n;
    scheme at[MAX_SCHEMES];
} quantisation;

/* What no scheme can express is ERR_BAD_MODEL, and is named. A config that declares nothing has
 * ModelOpt's schemes, which that tool may declare in a file of its own. */
status quantisation_read(const json_t *config, quantisation *out, diag *err);

/* Takes that file, hf_quant_config.json. It can refuse a model, and decides nothing else. */
status quantisation_check_modelopt(const json_t *file, diag *err);
