/* The tokens that a post-processor puts around one text, such as BOS. */
#pragma once

#include "engine/job/job.h"
#include "text/tokenizer/lexicon.h"

typedef struct {
    token_list before, after;
} token_frame;

/* Fills the empty `out` from `post_processor`, which may be NULL. */
status frame_read(const json_t *json, const lexicon *words, token_frame *out, diag *err);
void frame_free(token_frame *frame);
