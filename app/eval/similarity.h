/* Semantic similarity: the cosine between two texts' embeddings, as sentence-transformers computes
 * it. It runs on the CPU under portable-1, so it is the same on every machine. One thread at a time
 * may call. */
#pragma once

#include "engine/forward/backend.h"
#include "service/model_location.h"

#include "base/buf.h"

#define SIMILARITY_MODEL "sentence-transformers/all-MiniLM-L6-v2"

typedef struct similarity similarity;

/* Of `options`, only the instruction set and the threads count. */
status similarity_open(const model_location *at, const backend_options *options, similarity **out,
                       diag *err);
void similarity_close(similarity *s); /* accepts NULL */

/* Both texts are UTF-8. Each distinct text is embedded once, and is cut to the model's limit. */
status similarity_between(similarity *s, span a, span b, double *cosine, diag *err);
