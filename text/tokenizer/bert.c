#include "text/tokenizer/bert.h"

#include "base/unicode/case.h"
#include "base/unicode/properties.h"

static bool is_han(int32_t c)
{
    /* The `tokenizers` library's ranges, with its gap after U+2B81F. */
    static const int32_t ranges[][2] = {
        {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},   {0x20000, 0x2a6df},
        {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f},
    };
    for (size_t i = 0; i < COUNT_OF(ranges) && c >= ranges[i][0]; i++)
        if (c <= ranges[i][1])
            return true;
    return false;
}

/* A space for white space, -1 for what is dropped, and otherwise `c`. */
static int32_t cleaned(int32_t c)
{
    if (unicode_has(c, UNICODE_STEP_CONTROL))
        return -1;
    return unicode_is_white_space(c) ? ' ' : c;
}

static piece spaced(rewriting *out, piece p, const bert_options *options)
{
    rewriting_begin(out, p);
    for (size_t at = 0; at < p.text.n;) {
        byte_source source = piece_source(p, at, at + 1);
        int32_t c = character_next(p.text, &at);
        if (options->cleans && (c = cleaned(c)) < 0)
            continue;
        span gap = {" ", options->spaces_han && is_han(c)};
        rewriting_add(out, gap, source);
        rewriting_add_character(out, c, source);
        rewriting_add(out, gap, source);
    }
    return rewriting_result(out);
}

static piece decomposed(rewriting *out, piece p)
{
    rewriting_begin(out, p);
    rewriting_add_normalized(out, false);
    return rewriting_result(out);
}

static void fold(rewriting *out, piece p, const bert_options *options)
{
    rewriting_begin(out, p);
    for (size_t at = 0; at < p.text.n;) {
        byte_source source = piece_source(p, at, at + 1);
        int32_t c = character_next(p.text, &at);
        if (options->strips_accents && unicode_has(c, UNICODE_STEP_ACCENT))
            continue;
        recased made =
            options->lowercases ? unicode_recase(c, UNICODE_TO_STEP_LOWER) : (recased){{c}, 1};
        for (size_t i = 0; i < made.n; i++)
            rewriting_add_character(out, made.at[i], source);
    }
}

void bert_normalize(rewriting *out, piece p, const bert_options *options)
{
    rewriting first = {0}, second = {0};
    p = spaced(&first, p, options);
    fold(out, options->strips_accents ? decomposed(&second, p) : p, options);
    rewriting_free(&first);
    rewriting_free(&second);
}
