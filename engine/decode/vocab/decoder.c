#include "engine/decode/vocab/decoder.h"

#include <ctype.h>

#include "base/json_read.h"
#include "base/unicode/characters.h"

/* The byte-level alphabet: a printable Latin-1 byte is the character with its own number. The 68
 * others (00-20, 7f-a0 and ad), in rising order, are the characters from U+0100 on. */
enum { MOVED_LOW = 0x100, MOVED_HIGH = MOVED_LOW + 0x21, MOVED_HYPHEN = MOVED_HIGH + 0x22 };

static unsigned character_of_byte(uint8_t byte)
{
    if (byte <= 0x20)
        return MOVED_LOW + byte;
    if (0x7f <= byte && byte <= 0xa0)
        return MOVED_HIGH + (byte - 0x7f);
    return byte == 0xad ? MOVED_HYPHEN : byte;
}

static int byte_of_character(unsigned c)
{
    if (c < MOVED_LOW)
        return character_of_byte((uint8_t)c) == c ? (int)c : -1;
    if (c < MOVED_HIGH)
        return (int)c - MOVED_LOW;
    if (c < MOVED_HYPHEN)
        return (int)c - MOVED_HIGH + 0x7f;
    return c == MOVED_HYPHEN ? 0xad : -1;
}

void byte_level_spell(span bytes, buf *out)
{
    char *end = buf_extend(out, 2 * bytes.n);
    for (size_t i = 0; i < bytes.n; i++) {
        unsigned c = character_of_byte((uint8_t)bytes.at[i]);
        if (c < 0x80)
            *end++ = (char)c;
        else
            end += character_spell((int32_t)c, end).n;
    }
    buf_truncate(out, (size_t)(end - out->at));
}

/* A spelling with a character outside the alphabet stands for itself. */
static void add_byte_level(span spelling, buf *out)
{
    size_t start = out->n, n = 0;
    char *bytes = buf_extend(out, spelling.n);
    for (size_t at = 0; at < spelling.n;) {
        int byte = byte_of_character((unsigned)character_next(spelling, &at));
        if (byte < 0) {
            memcpy(bytes, spelling.at, spelling.n);
            return;
        }
        bytes[n++] = (char)byte;
    }
    buf_truncate(out, start + n);
}

int fallback_byte(span spelling)
{
    const char *s = spelling.at;
    if (spelling.n != 6 || !span_starts_with(spelling, span_of("<0x")) || s[5] != '>' ||
        !isxdigit((uint8_t)s[3]) || !isxdigit((uint8_t)s[4]))
        return -1;
    return (int)strtol(s + 3, NULL, 16);
}

static void add_with_spaces(span spelling, buf *out)
{
    span mark = span_of(SPACE_MARK);
    for (size_t i = 0; i < spelling.n;) {
        bool marked = span_starts_with((span){spelling.at + i, spelling.n - i}, mark);
        buf_add_char(out, marked ? ' ' : spelling.at[i]);
        i += marked ? mark.n : 1;
    }
}

void decoder_add_bytes(const decoder *d, span spelling, buf *out)
{
    int byte = d->byte_fallback ? fallback_byte(spelling) : -1;
    if (byte >= 0)
        buf_add_char(out, (char)byte);
    else if (d->byte_level)
        add_byte_level(spelling, out);
    else
        add_with_spaces(spelling, out);
}

/* Reads the step that says how the tokens are spelled. */
static bool read_first_step(const json_t *step, decoder *d)
{
    if (json_member_is(step, "type", "Metaspace")) {
        d->drops_first_marks = !json_member_is(step, "prepend_scheme", "never") &&
                               !json_is_false(json_member(step, "add_prefix_space"));
        return json_member_is(step, "replacement", SPACE_MARK);
    }
    if (json_member_is(step, "type", "Replace"))
        return json_member_is(json_member(step, "pattern"), "String", SPACE_MARK) &&
               json_member_is(step, "content", " ");
    d->byte_level = json_member_is(step, "type", "ByteLevel");
    return d->byte_level;
}

static bool read_strip(const json_t *step, decoder *d)
{
    int64_t start, stop;
    if (!json_member_is(step, "type", "Strip") || !json_member_is(step, "content", " ") ||
        !json_whole(json_member(step, "start"), &start) ||
        !json_whole(json_member(step, "stop"), &stop))
        return false;
    d->strips_first_space = start == 1;
    return (start == 0 || start == 1) && stop == 0;
}

/* Reads ByteFallback, Fuse and Strip, each optional, and returns how many steps are understood.
 * Strip needs Fuse before it, or it would take a space from every token. */
static size_t read_later_steps(const json_t *steps, decoder *d)
{
    size_t at = 1;
    d->byte_fallback = json_member_is(json_array_get(steps, at), "type", "ByteFallback");
    at += d->byte_fallback;
    if (!json_member_is(json_array_get(steps, at), "type", "Fuse"))
        return at;
    return at + 1 + read_strip(json_array_get(steps, at + 1), d);
}

static status refuse(const json_t *step, diag *err)
{
    const char *type = json_member_text(step, "type");
    return diag_set(err, ERR_BAD_MODEL,
                    "decoder %s is not supported as this file uses it; ByteLevel and "
                    "SentencePiece decoders are",
                    type ? type : "(none)");
}

status decoder_read(const json_t *file, decoder *out, diag *err)
{
    *out = (decoder){0};
    const json_t *top = json_member(file, "decoder");
    if (!json_member_is(top, "type", "Sequence"))
        return read_first_step(top, out) ? OK : refuse(top, err);

    const json_t *steps = json_member(top, "decoders"), *first = json_array_get(steps, 0);
    if (!read_first_step(first, out))
        return refuse(first, err);
    size_t understood = out->byte_level ? 1 : read_later_steps(steps, out);
    return understood == json_array_size(steps) ? OK
                                                : refuse(json_array_get(steps, understood), err);
}
