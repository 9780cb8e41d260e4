/* The tokens that a post-processor puts around a text, such as BOS, or around a pair of texts. */
#pragma once

#include "text/tokenizer/lexicon.h"
#include "text/tokenizer/tokenizer.h"

/* The order is: before, the first text, between, the second text, after. */
typedef struct {
    token_list before, between, after;
    /* What has type id 0, all of which precedes what has 1: so many of these tokens, and texts. */
    size_t first_type_tokens, first_type_texts;
    const char *flaw; /* why frame_input cannot follow the template; or NULL */
} token_frame;

typedef struct {
    token_frame single, pair;
} token_frames;

/* Fills the empty `out` from `post_processor`, which may be NULL. */
status frames_read(const json_t *json, const lexicon *words, token_frames *out, diag *err);
void frames_free(token_frames *frames);

/* Fills the empty `out` from the ids of the texts of `in`, as tokenizer_encode_input says. */
status frame_input(const token_frame *frame, const tokenizer_input *in, const token_list *first,
                   const token_list *second, encoded_input *out, diag *err);
