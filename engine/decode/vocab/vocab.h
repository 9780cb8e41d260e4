/* The bytes that each token id stands for. The rule is frozen, since stop strings, grammars and
 * signed text depend on it (docs/spec/tokens.md). Immutable, so any thread may read one. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"

typedef struct vocab vocab;

/* From a parsed tokenizer.json. `size` is the model's number of logits: ids that the tokenizer
 * lacks have no bytes. A decoder that the rule does not cover is ERR_BAD_MODEL, as is a WordPiece
 * or Unigram model. */
status vocab_from_tokenizer(const json_t *tokenizer, int32_t size, vocab **out, diag *err);

/* One in which no token has bytes: for a model that pools, which makes no text. */
vocab *vocab_new(int32_t size);

/* From a list, for generated models. `special` may be NULL. */
vocab *vocab_from_list(const span *tokens, const bool *special, int32_t size);

void vocab_free(vocab *v);

int32_t vocab_size(const vocab *v);
/* A special token's bytes are its spelling, such as "<|im_end|>". */
span vocab_bytes(const vocab *v, int32_t token);
bool vocab_is_special(const vocab *v, int32_t token);
