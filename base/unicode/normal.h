/* Unicode's Normalization Forms C and D, in O(n log n) however many marks follow one letter. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

typedef struct {
    int32_t c;
    uint32_t sources; /* how many characters of the input it takes the place of; may be 0 */
    size_t place;     /* before the marks were put in order */
} normal_character;

/* One pass over `text`, which is UTF-8. Set the first two members, and zero the rest. */
typedef struct {
    span text;
    bool composes;                    /* NFC; otherwise NFD */
    size_t start, end;                /* the stretch of `text` that normal_next found */
    VEC(normal_character) characters; /* that stretch, normalized */
} normal_pass;

/* Finds the next stretch that may change; what lies between stretches is normalized already.
 * Returns false at the end of the text, and has then freed the pass's memory. */
bool normal_next(normal_pass *pass);

/* Appends `text` in NFC, which is one spelling for all that are canonically equal. From a byte that
 * is not UTF-8 on, it is appended as it is. */
void nfc_add(buf *out, span text);
