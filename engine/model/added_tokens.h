/* The added tokens that transformers ends up with: those of tokenizer.json, then those that the
 * other files declare by id, and then those that they only name as special. */
#pragma once

#include "engine/model/tokenizer_class.h"

/* All borrowed. A token is a string, or an object with its `content` and flags. */
typedef struct {
    const json_t *tokenizer;  /* tokenizer.json, as written */
    const json_t *decoder;    /* tokenizer_config.json's added_tokens_decoder, or NULL */
    const json_t *added_file; /* added_tokens.json, which counts if that is NULL; or NULL */
    const json_t *named;      /* from "bos_token" and the like to tokens */
    const json_t *unnamed;    /* a list of further special tokens */
    tokenizer_class kind;
    int32_t rows; /* of the embedding */
} added_sources;

/* A token's text; NULL if it is no token. */
const char *token_content(const json_t *token);

/* A new list for tokenizer.json's `added_tokens`, equal to the old one if nothing changes it. The
 * caller owns it. A token that cannot have the id declared for it is ERR_BAD_MODEL. */
status added_tokens_complete(const added_sources *sources, json_t **out, diag *err);
