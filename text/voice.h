/* Who wrote each byte of a rendered prompt, which decides the added tokens that it may spell. */
#pragma once

#include "base/mem.h"

/* Each may spell all that the ones before it may. */
typedef enum {
    VOICE_TEXT,    /* a user's, a tool's or a document's: neither markers nor special tokens */
    VOICE_MARKED,  /* the system's or the assistant's: markers, such as </think> */
    VOICE_CONTROL, /* the template's own: any token */
} voice;

typedef struct {
    size_t end; /* the offset of the byte after it */
    voice voice;
} voice_run;

/* They cover a text, in order. */
typedef VEC(voice_run) voice_runs;
