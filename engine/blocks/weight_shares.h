/* A model's weights, dealt out among several devices. The source describes and streams the whole
 * model, once, and each piece goes to the shares that keep some of it. */
#pragma once

#include "engine/blocks/weight_part.h"

/* ERR_BAD_INPUT, naming the counts that work, unless the model can be split so many ways. */
status shares_check(const arch *a, int32_t count, diag *err);

/* Gives a share's tensors and matrices the formats that the whole, once described, has. */
void share_describe(model_weights *share, const model_weights *whole);

typedef struct {
    const model_weights *weights;
    kernel_table *table;
    const weight_part *part; /* all of them, reserved */
} share_to_fill;

status shares_fill(const model_weights *whole, const weight_source *source,
                   const share_to_fill *shares, size_t n, diag *err);
