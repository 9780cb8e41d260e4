#include "text/tokenizer/piece.h"

#include "base/unicode/normal.h"
#include "engine/decode/vocab/decoder.h"

voice piece_voice(piece p, size_t start, size_t end)
{
    uint8_t least = VOICE_CONTROL;
    for (size_t at = start; p.voices && at < end; at++)
        least = MIN(least, p.voices[at]);
    return (voice)least;
}

byte_source piece_source(piece p, size_t start, size_t end)
{
    return (byte_source){piece_voice(p, start, end), p.origins ? p.origins[start] : 0};
}

void rewriting_begin(rewriting *r, piece from)
{
    r->from = from;
    buf_truncate(&r->text, 0);
    r->voices.n = r->origins.n = 0;
}

void rewriting_keep(rewriting *r, size_t start, size_t end)
{
    piece kept = piece_part(r->from, start, end);
    buf_add_span(&r->text, kept.text);
    if (kept.voices)
        vec_append(&r->voices, kept.voices, kept.text.n);
    if (kept.origins)
        vec_append(&r->origins, kept.origins, kept.text.n);
}

/* Gives `source` to the bytes before `end` that have none yet. */
static void attribute(rewriting *r, size_t end, byte_source source)
{
    while (r->from.voices && r->voices.n < end)
        vec_push(&r->voices, (uint8_t)source.voice);
    while (r->from.origins && r->origins.n < end)
        vec_push(&r->origins, source.origin);
}

void rewriting_add(rewriting *r, span text, byte_source source)
{
    buf_add_span(&r->text, text);
    attribute(r, r->text.n, source);
}

void rewriting_add_character(rewriting *r, int32_t c, byte_source source)
{
    character_add(&r->text, c);
    attribute(r, r->text.n, source);
}

/* As in the library, the new characters use the old ones up in order, even where marks have changed
 * places. One that uses none stands with the last that was used. */
static void add_stretch(rewriting *r, const normal_pass *pass)
{
    size_t at = pass->start;
    byte_source last = piece_source(r->from, at, at + 1);
    vec_foreach (const normal_character, made, &pass->characters) {
        size_t start = at;
        for (uint32_t i = 0; i < made->sources; i++)
            character_next(r->from.text, &at);
        rewriting_add_character(r, made->c, at > start ? piece_source(r->from, start, at) : last);
        if (at > start)
            last = piece_source(r->from, at - 1, at);
    }
}

void rewriting_add_normalized(rewriting *r, bool composes)
{
    normal_pass pass = {.text = r->from.text, .composes = composes};
    size_t done = 0;
    for (; normal_next(&pass); done = pass.end) {
        rewriting_keep(r, done, pass.start);
        add_stretch(r, &pass);
    }
    rewriting_keep(r, done, r->from.text.n);
}

void rewriting_add_byte_level(rewriting *r)
{
    size_t end = r->text.n;
    byte_level_spell(r->from.text, &r->text);
    for (size_t i = 0; (r->from.voices || r->from.origins) && i < r->from.text.n; i++) {
        end += (uint8_t)r->text.at[end] < 0x80 ? 1 : 2;
        attribute(r, end, piece_source(r->from, i, i + 1));
    }
}

piece rewriting_result(const rewriting *r)
{
    return (piece){buf_span(&r->text), r->from.at_start, r->from.voices ? r->voices.at : NULL,
                   r->from.origins ? r->origins.at : NULL};
}

void rewriting_free(rewriting *r)
{
    buf_free(&r->text);
    vec_free(&r->voices);
    vec_free(&r->origins);
}
