#include "base/unicode/normal.h"

#include "base/unicode/characters.h"

enum { FIRST_MARK = 0x300, LONGEST_DECOMPOSITION = 4, HANGUL_T_BASE = 0x11a7 };

static int combining_class(int32_t c)
{
    return utf8proc_get_property(c)->combining_class;
}

static int32_t composition(int32_t first, int32_t second)
{
    int32_t pair[] = {first, second};
    if (second == HANGUL_T_BASE) /* utf8proc 2.8 takes this vowel for "no final", and drops it */
        return -1;
    return utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) == 1 ? *pair : -1;
}

static void add_decomposed(normal_pass *pass, int32_t c)
{
    int32_t parts[LONGEST_DECOMPOSITION];
    size_t n = (size_t)utf8proc_decompose_char(c, parts, COUNT_OF(parts), UTF8PROC_DECOMPOSE, NULL);
    for (size_t i = 0; i < n; i++)
        vec_push(&pass->characters, (normal_character){parts[i], i == 0});
}

/* By class, then by place, which makes the sort stable. */
static void sort_marks(normal_pass *pass, normal_character *marks, size_t n)
{
    pass->unsorted.n = 0;
    vec_append(&pass->unsorted, marks, n);
    vec_reserve(&pass->keys, n);
    for (size_t i = 0; i < n; i++)
        pass->keys.at[i] = (uint64_t)combining_class(marks[i].c) << 32 | i;
    sort_numbers(pass->keys.at, n);
    for (size_t i = 0; i < n; i++)
        marks[i] = pass->unsorted.at[(uint32_t)pass->keys.at[i]];
}

static void order_marks(normal_pass *pass)
{
    normal_character *all = pass->characters.at;
    for (size_t start = 0, end; start < pass->characters.n; start = end + 1) {
        for (end = start; end < pass->characters.n && combining_class(all[end].c);)
            end++;
        if (end - start > 1)
            sort_marks(pass, all + start, end - start);
    }
}

/* A character joins the last starter unless one of its own class or higher stands between. */
static void compose(normal_pass *pass)
{
    normal_character *all = pass->characters.at, *starter = NULL;
    size_t kept = 0;
    int last_class = -1; /* of what was kept since the starter */
    for (size_t i = 0; i < pass->characters.n; i++) {
        int class = combining_class(all[i].c);
        int32_t joined = starter && last_class < class ? composition(starter->c, all[i].c) : -1;
        if (joined >= 0) {
            *starter = (normal_character){joined, starter->sources + all[i].sources};
            continue;
        }
        if (class == 0)
            starter = &all[kept];
        last_class = class ? class : -1;
        all[kept++] = all[i];
    }
    pass->characters.n = kept;
}

/* Whether the character at *at is normalized, and joins nothing before it. Moves past it. */
static bool is_settled(const normal_pass *pass, size_t *at)
{
    return character_next(pass->text, at) < (pass->composes ? FIRST_MARK : 0x80);
}

/* A stretch is a run of characters that are not settled, with the one before them. */
static bool find_stretch(normal_pass *pass)
{
    size_t at = pass->start = pass->end;
    for (size_t before = at;; pass->start = before, before = at) {
        if (at == pass->text.n)
            return false;
        if (!is_settled(pass, &at))
            break;
    }
    do
        pass->end = at;
    while (at < pass->text.n && !is_settled(pass, &at));
    return true;
}

bool normal_next(normal_pass *pass)
{
    if (!find_stretch(pass)) {
        vec_free(&pass->characters);
        vec_free(&pass->unsorted);
        vec_free(&pass->keys);
        return false;
    }
    pass->characters.n = 0;
    for (size_t at = pass->start; at < pass->end;)
        add_decomposed(pass, character_next(pass->text, &at));
    order_marks(pass);
    if (pass->composes)
        compose(pass);
    return true;
}

void nfc_add(buf *out, span text)
{
    size_t done = 0;
    for (normal_pass pass = {.text = text, .composes = true}; normal_next(&pass); done = pass.end) {
        buf_add_span(out, span_between(text, done, pass.start));
        vec_foreach (const normal_character, made, &pass.characters)
            character_add(out, made->c);
    }
    buf_add_span(out, span_between(text, done, text.n));
}
