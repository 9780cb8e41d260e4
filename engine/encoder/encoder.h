/* A BERT encoder with mean pooling: a text's tokens in, one unit vector out. It runs on the
 * invariant CPU kernels under portable-1, so the vector has the same bits on every machine. One
 * thread at a time may call. */
#pragma once

#include "engine/forward/backend.h"
#include "engine/model/folder.h"

typedef struct encoder encoder;

/* Reads config.json and the weights. Of `options`, only the instruction set and the threads
 * count. A model that is damaged, or is no BERT, is ERR_BAD_MODEL. */
status encoder_open(model_folder *folder, const backend_options *options, encoder **out, diag *err);
void encoder_close(encoder *e); /* accepts NULL */

typedef struct {
    int32_t layers, hidden, heads, mlp, vocab, positions, segments;
    float eps;
} encoder_shape;

const encoder_shape *encoder_shape_of(const encoder *e);

/* Takes from 1 to `positions` tokens, each below `vocab`, and fills out[hidden]. */
void encoder_embed(encoder *e, const int32_t *tokens, int32_t n, float *out);
