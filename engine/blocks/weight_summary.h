/* A model's weights as a report tells of them. */
#pragma once

#include "engine/blocks/tensors.h"
#include "engine/job/arch.h"

typedef struct {
    /* How the source keeps the blocks' matrices, as "bf16" or "int4 in groups of 64". Formats that
     * mix are listed, the one with the most weights first. */
    char format[104];
    double step_bytes;   /* of the loaded matrices that steps multiply by, less padding */
    double expert_bytes; /* of those, the ones that a step reads only if a row chooses them */
} weight_summary;

/* `p` is the profile that they are loaded for. */
status weights_summarise(const arch *a, const weight_source *source, const profile *p,
                         weight_summary *out, diag *err);
