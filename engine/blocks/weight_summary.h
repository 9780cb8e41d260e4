/* A model's weights as a report tells of them. */
#pragma once

#include "engine/blocks/tensors.h"
#include "engine/job/arch.h"

typedef struct {
    /* How the source keeps the blocks' matrices, as "bf16" or "int4 in groups of 64". Formats that
     * mix are listed, the one with the most weights first. */
    char format[104];
    double step_bytes; /* of the loaded matrices that one token is multiplied by, less padding */
} weight_summary;

/* `p` is the profile that they are loaded for. */
status weights_summarise(const arch *a, const weight_source *source, const profile *p,
                         weight_summary *out, diag *err);
