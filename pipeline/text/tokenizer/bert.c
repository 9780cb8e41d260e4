#include "pipeline/text/tokenizer/bert.h"

#include "base/mem.h"
#include "pipeline/text/characters.h"
#include "pipeline/text/tokenizer/nfc.h"

enum { REPLACEMENT = 0xfffd, CAPITAL_I_WITH_DOT = 0x130, DOT_ABOVE = 0x307 };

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
    switch (utf8proc_category(c)) {
    case UTF8PROC_CATEGORY_CC:
        return c == '\t' || c == '\n' || c == '\r' ? ' ' : -1;
    case UTF8PROC_CATEGORY_CF:
    case UTF8PROC_CATEGORY_CO:
        return -1;
    case UTF8PROC_CATEGORY_ZS:
    case UTF8PROC_CATEGORY_ZL:
    case UTF8PROC_CATEGORY_ZP:
        return ' ';
    default:
        return c == REPLACEMENT ? -1 : c;
    }
}

static void add_spaced(buf *out, span text, const bert_options *options)
{
    for (size_t at = 0; at < text.n;) {
        int32_t c = character_next(text, &at);
        if (options->cleans && (c = cleaned(c)) < 0)
            continue;
        bool spaced = options->spaces_han && is_han(c);
        buf_add(out, " ", spaced);
        character_add(out, c);
        buf_add(out, " ", spaced);
    }
}

static void add_folded(buf *out, span text, const bert_options *options)
{
    for (size_t at = 0; at < text.n;) {
        int32_t c = character_next(text, &at);
        if (options->strips_accents && utf8proc_category(c) == UTF8PROC_CATEGORY_MN)
            continue;
        character_add(out, options->lowercases ? utf8proc_tolower(c) : c);
        if (options->lowercases && c == CAPITAL_I_WITH_DOT) /* the one that becomes two */
            character_add(out, DOT_ABOVE);
    }
}

void bert_normalize(buf *out, span text, const bert_options *options)
{
    buf spaced = {0}, decomposed = {0};
    add_spaced(&spaced, text, options);
    if (options->strips_accents)
        nfd_add(&decomposed, buf_span(&spaced));
    add_folded(out, buf_span(options->strips_accents ? &decomposed : &spaced), options);
    buf_free(&spaced);
    buf_free(&decomposed);
}
