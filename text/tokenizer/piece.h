/* A piece of the text being encoded, with what is known of each of its bytes however the steps have
 * rewritten it: who wrote it, and where it stood. */
#pragma once

#include "base/mem.h"
#include "base/unicode/characters.h"
#include "text/voice.h"

typedef struct {
    span text;               /* UTF-8 */
    bool at_start;           /* of all the text being encoded */
    const uint8_t *voices;   /* [text.n]; NULL if all are VOICE_CONTROL */
    const uint32_t *origins; /* [text.n], in characters of all the text; NULL if not wanted */
} piece;

static inline piece piece_part(piece p, size_t start, size_t end)
{
    return (piece){span_between(p.text, start, end), p.at_start && start == 0,
                   p.voices ? p.voices + start : NULL, p.origins ? p.origins + start : NULL};
}

/* The least voice among these bytes. */
voice piece_voice(piece p, size_t start, size_t end);

/* What is known of one byte. */
typedef struct {
    voice voice;
    uint32_t origin;
} byte_source;

/* For text that takes the place of these bytes, of which there is at least one. */
byte_source piece_source(piece p, size_t start, size_t end);

/* A piece being made from another. All zeros is ready for rewriting_begin. */
typedef struct {
    piece from;
    buf text;
    VEC(uint8_t) voices;
    VEC(uint32_t) origins;
} rewriting;

void rewriting_begin(rewriting *r, piece from);
/* Appends these bytes of `from` as they are. */
void rewriting_keep(rewriting *r, size_t start, size_t end);
void rewriting_add(rewriting *r, span text, byte_source source);
void rewriting_add_character(rewriting *r, int32_t c, byte_source source);
/* Appends all of `from` in NFC, or else in NFD. */
void rewriting_add_normalized(rewriting *r, bool composes);
/* Appends all of `from`, each byte as its character in the byte-level alphabet. */
void rewriting_add_byte_level(rewriting *r);
/* Lasts until `r` changes. */
piece rewriting_result(const rewriting *r);
void rewriting_free(rewriting *r);
