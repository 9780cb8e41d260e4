/* The added tokens that transformers ends up with: those of tokenizer.json, then those that the
 * other files declare by id, and then those that they only name as special. */
#pragma once

#include "engine/model/tokenizer_files.h"

/* A token is a string, or an object with its `content` and flags. NULL if it is no token. */
const char *token_content(const json_t *token);

/* A new list for tokenizer.json's `added_tokens`, equal to the old one if nothing changes it. The
 * caller owns it. `named` leads from "bos_token" and the like to tokens. A token that cannot have
 * the id declared for it is ERR_BAD_MODEL. */
status added_tokens_complete(const tokenizer_files *files, const json_t *named, json_t **out,
                             diag *err);
