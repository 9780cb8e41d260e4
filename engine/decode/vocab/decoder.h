/* How a tokenizer.json writes bytes in its tokens' spellings, as its `decoder` says. Frozen. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/diag.h"

#define SPACE_MARK "\xe2\x96\x81" /* U+2581, which SentencePiece writes for a space */

typedef struct {
    bool byte_level;    /* each character stands for a byte; otherwise SPACE_MARK is a space */
    bool byte_fallback; /* <0x0A> stands for that byte */
    /* These two concern the start of a whole text, and never a token's own bytes. */
    bool drops_first_marks;  /* the first token loses its SPACE_MARKs */
    bool strips_first_space; /* the text loses one leading space */
} decoder;

/* Any other decoder is ERR_BAD_MODEL, and is named. */
status decoder_read(const json_t *file, decoder *out, diag *err);

/* Appends the bytes that `spelling`, which is UTF-8, stands for. */
void decoder_add_bytes(const decoder *d, span spelling, buf *out);

/* The byte that a spelling such as <0x0A> names, or -1. */
int fallback_byte(span spelling);

/* Appends `bytes` as a byte-level vocabulary spells them. */
void byte_level_spell(span bytes, buf *out);
