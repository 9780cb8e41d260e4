/* What others need of the embeddings dialect. */
#pragma once

#include "base/json_read.h"
#include "base/mem.h"

typedef VEC(float) float_list;

/* Appends the values of a response's `embedding`, which is a list of numbers or base64. */
status embedding_read(const json_t *embedding, float_list *out, diag *err);
