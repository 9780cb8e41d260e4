/* Constrained decoding: which tokens may come next under a compiled grammar.
 *
 * The rule is frozen (docs/spec/grammar.md): a token is allowed exactly when its bytes keep the
 * output a prefix of the grammar's language. Special tokens, and tokens with no bytes, never are.
 * Every answer here, a failure too, depends only on the grammar, the vocabulary and the tokens so
 * far; never on what is cached.
 *
 * A cache and its constraints belong to one thread at a time, except where noted. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"
#include "engine/decode/vocab/vocab.h"

/* The token trie, and a bounded store of loaded grammars and masks that requests share. */
typedef struct constraint_cache constraint_cache;

/* Borrows `v`, which must outlive it. Returns at once: the trie is built on first use. */
constraint_cache *constraint_cache_new(const vocab *v);
/* Builds the trie now (tens of milliseconds). Any thread may call this, at any time, so that the
 * cache's own thread need not: call it when a job with a grammar is submitted. */
void constraint_cache_prepare(constraint_cache *cache);
/* Decodes `grammar` and keeps it for a while, unless it is kept already. Any thread may call this
 * too, for the same reason. ERR_BAD_INPUT unless it is well formed and has no dead end;
 * ERR_UNAVAILABLE if it is of a later version. */
status constraint_cache_load(constraint_cache *cache, span grammar, diag *err);
/* How many grammars it has had to decode. */
size_t constraint_cache_decodings(const constraint_cache *cache);
/* Drops all but the trie, as the cache does by itself when it is full. Constraints carry on. */
void constraint_cache_forget(constraint_cache *cache);
/* Free its constraints first. */
void constraint_cache_free(constraint_cache *cache);

/* One choice's place in one grammar. */
typedef struct constraint constraint;

/* At the start of `grammar`, which is copied. Fails as constraint_cache_load does. */
status constraint_new(constraint_cache *cache, span grammar, constraint **out, diag *err);
void constraint_free(constraint *c);

/* Writes all CEIL_DIV(vocab_size, 32) words: token t is allowed if bit t % 32 of word t / 32 is
 * set. ERR_BAD_INPUT if the grammar is too ambiguous here to follow. */
status constraint_mask(constraint *c, uint32_t *words, diag *err);

/* Whether the output so far is in the language, so that a stop token may follow. */
bool constraint_is_complete(constraint *c);
/* Whether any byte may follow. If not, the output is complete. */
bool constraint_can_continue(constraint *c);

/* Takes `token` and returns true if the mask allows it; else changes nothing. */
bool constraint_advance(constraint *c, int32_t token);
/* The same, for any bytes. */
bool constraint_advance_bytes(constraint *c, span bytes);
/* One advance, over text that no mask has covered, and so within a mask's limits at every byte.
 * After ERR_BAD_INPUT, for text that does not fit or is too ambiguous, `c` can only be freed. */
status constraint_take_prefix(constraint *c, span bytes, diag *err);

/* The number of successful advances, and the way back to any smaller number. Both are cheap. */
size_t constraint_position(const constraint *c);
void constraint_rewind(constraint *c, size_t position);

/* Writes at most `max` tokens that spell the bytes which must come next, and returns how many.
 * Each is allowed in its turn, but the model may spell the bytes otherwise, so they are guesses. */
size_t constraint_propose(constraint *c, int32_t *tokens, size_t max);
