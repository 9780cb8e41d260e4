/* Semantic similarity: the cosine between two texts' embeddings, as sentence-transformers computes
 * it for a BERT model with mean pooling. One thread at a time may call. */
#pragma once

#include "engine/forward/backend.h"

#include "base/buf.h"

#define SIMILARITY_MODEL "sentence-transformers/all-MiniLM-L6-v2"

/* Only so many tokens of a text count, with the two that frame it. */
enum { SIMILARITY_MAX_TOKENS = 256 };

typedef struct similarity similarity;

/* `options` are the encoder's (engine/encoder/encoder.h). */
status similarity_open(const char *folder, const backend_options *options, similarity **out,
                       diag *err);
void similarity_close(similarity *s); /* accepts NULL */

/* Both texts are UTF-8. Each distinct text is embedded once. */
status similarity_between(similarity *s, span a, span b, double *cosine, diag *err);
