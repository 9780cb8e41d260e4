/* One share of a model, as it lives on its device: its table, its weights, its states, and the
 * memory that a step works in. */
#pragma once

#include "engine/blocks/adapter_set.h"
#include "engine/blocks/weight_part.h"
#include "engine/forward/states.h"

typedef struct {
    const step_form *form;
    model_share share;
    device *device;
    kernel_table *table;
    model_weights *weights;
    weight_part all; /* of those, if they are loaded whole */
    adapter_set *adapters;
    block_states states;

    region working;                /* on the device: what follows */
    step inputs;                   /* only its arrays */
    pass pass;                     /* likewise */
    void *scratch[ARCH_MAX_KINDS]; /* each kind's own struct */
    int32_t *named;                /* as embedded_rows has it */
    float *logits;                 /* [logit_rows][vocab], on the first share */
    pooled_rows pooled;            /* or else, only its arrays */
} resident;

/* Declares its weights. The caller adds the adapters, describes the weights, opens the table, and
 * frees the result. */
resident *resident_new(const step_form *form, model_share share, device *d);
void resident_free(resident *r);

/* What its table must have room for, once its weights are described. */
kernel_limits resident_kernel_limits(const resident *r);

/* The bytes that steps work in, under the form's limits as they now are. */
size_t resident_measure(resident *r);
status resident_reserve(resident *r, diag *err);

/* Queues all that the step needs on the device. */
void resident_prepare(resident *r, const step *s);
