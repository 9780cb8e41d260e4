/* What a model makes of one word. */
#pragma once

#include "base/mem.h"
#include "text/voice.h"

/* Which tokens a word may become: those that a voice of `most` may spell. */
typedef struct {
    const uint8_t *least_voices; /* by id */
    voice most;
} token_rights;

static inline bool may_make(token_rights rights, int32_t id)
{
    return id >= 0 && (rights.most == VOICE_CONTROL || rights.least_voices[id] <= rights.most);
}

typedef struct {
    int32_t id;
    uint32_t width; /* how many of the word's bytes it stands for; may be 0 */
} word_token;

/* In order. The widths add up to the word's length. */
typedef VEC(word_token) word_tokens;
