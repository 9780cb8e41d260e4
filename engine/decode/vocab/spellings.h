/* The tokens that a tokenizer.json lists, by id: `model.vocab` and `added_tokens` together. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"
#include "base/mem.h"

enum {
    SPELLINGS_MAX_IDS = 1 << 21,
    SPELLINGS_MAX_BYTES = 64 << 20, /* of all spellings together */
};

enum { TOKEN_IN_MODEL = 1, TOKEN_ADDED = 2, TOKEN_SPECIAL = 4 };

typedef struct {
    const char *at; /* borrowed from the JSON */
    uint32_t n;
    uint8_t roles; /* TOKEN_ bits; none for an id that no token has */
} listed_token;

typedef VEC(listed_token) spelling_list;

/* The type of `model`, such as "BPE". The oldest files name none, and are told by their members. */
const char *spellings_model_type(const json_t *file);
bool spellings_model_is(const json_t *file, const char *type);

/* Fills the empty `out`, which the caller frees (vec_free) whatever the result. Two spellings for
 * one id are ERR_BAD_MODEL. */
status spellings_read(const json_t *file, spelling_list *out, diag *err);

static inline span listed_spelling(listed_token token)
{
    return (span){token.at ? token.at : "", token.n};
}
