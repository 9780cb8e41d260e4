/* How encoding time grows on the worst texts: scaling_bench TOKENIZER.JSON */
#include <stdio.h>

#include "base/clock.h"
#include "base/json_read.h"
#include "text/tokenizer/tokenizer.h"

enum { SMALL = 256 << 10, LARGE = 8 * SMALL, CAP = 4096 };

static const char *const texts[][2] = {
    {"prose", "It was 9 o'clock, and the river ran quietly. "},
    {"one letter", "a"},
    {"spaces", " "},
    {"line ends", " \n"},
    {"digits", "1"},
    {"marks", "\xcc\x81\xcc\xa3"},
    {"near misses", "<|im_start|</s"},
};

static double milliseconds(const tokenizer *t, const char *unit, size_t bytes, size_t cap)
{
    diag err;
    buf text = {0};
    token_list ids = {0};
    while (text.n < bytes)
        buf_add_text(&text, unit);
    double start = clock_seconds();
    if (tokenizer_encode(t, buf_span(&text), true, cap, &ids, &err) != OK && cap == SIZE_MAX)
        puts(err.message);
    double seconds = clock_seconds() - start;
    buf_free(&text);
    vec_free(&ids);
    return seconds * 1e3;
}

int main(int argc, char **argv)
{
    diag err = {.message = "usage: scaling_bench TOKENIZER.JSON"};
    json_t *file;
    tokenizer *t;
    double start = clock_seconds();
    bool read = argc == 2 && json_parse_file(argv[1], SIZE_MAX / 2, 0, &file, &err) == OK;
    double parsed = clock_seconds();
    if (!read || tokenizer_new(file, &t, &err) != OK) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    printf("parse %.0f ms, load %.0f ms\n", (parsed - start) * 1e3,
           (clock_seconds() - parsed) * 1e3);
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        double small = milliseconds(t, texts[i][1], SMALL, SIZE_MAX);
        double large = milliseconds(t, texts[i][1], LARGE, SIZE_MAX);
        printf("%-12s 2 MiB in %4.0f ms, %4.1f times an eighth of it; refused in %3.0f ms\n",
               texts[i][0], large, large / small, milliseconds(t, texts[i][1], LARGE, CAP));
    }
    json_decref(file);
    tokenizer_free(t);
    return 0;
}
