/* Times a mask before each token of each schema's valid instances, as MaskBench does.
 *
 *   mask_bench TOKENIZER.json [--check] < cases.jsonl
 *
 * A line is {"schema", "tests": [{"valid", "data"}]}. Every schema starts with nothing cached but
 * the trie. With --check, each mask is also compared with a check of every token. */
#include <stdio.h>

#include "base/clock.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "engine/decode/grammar/constraint.h"
#include "text/grammar/compile.h"
#include "text/tokenizer/tokenizer.h"

typedef VEC(double) timings;

typedef struct {
    vocab *vocab;
    tokenizer *tokenizer;
    constraint_cache *cache;
    uint32_t *mask;
    bool checks;
    size_t wrong;
    timings compiles, loads, masks, naive;
} bench;

static void check_mask(bench *b, constraint *c)
{
    double start = clock_seconds();
    size_t position = constraint_position(c);
    for (int32_t t = 0; t < vocab_size(b->vocab); t++) {
        b->wrong += constraint_advance(c, t) != (b->mask[t / 32] >> t % 32 & 1);
        constraint_rewind(c, position);
    }
    vec_push(&b->naive, clock_seconds() - start);
}

static void time_instance(bench *b, constraint *c, const json_t *instance)
{
    buf text = {0};
    token_list tokens = {0};
    diag err;
    jw_value(&text, NULL, instance);
    tokenizer_encode(b->tokenizer, buf_span(&text), false, SIZE_MAX, &tokens, &err);
    constraint_rewind(c, 0);
    bool going = true;
    for (size_t i = 0; i < tokens.n && going; i++) {
        double start = clock_seconds();
        b->wrong += constraint_mask(c, b->mask, &err) != OK;
        if (b->checks)
            check_mask(b, c);
        going = constraint_advance(c, tokens.at[i]);
        vec_push(&b->masks, clock_seconds() - start);
    }
    buf_free(&text);
    vec_free(&tokens);
}

static void time_case(bench *b, const json_t *line)
{
    buf grammar = {0};
    constraint *c = NULL;
    diag err;
    double start = clock_seconds();
    status s = compile_schema(json_object_get(line, "schema"), &grammar, &err);
    double compiled = clock_seconds();
    vec_push(&b->compiles, compiled - start);
    if (s == OK && constraint_new(b->cache, buf_span(&grammar), &c, &err) == OK) {
        vec_push(&b->loads, clock_seconds() - compiled);
        size_t i;
        json_t *test;
        json_array_foreach (json_member(line, "tests"), i, test)
            if (json_is_true(json_member(test, "valid")))
                time_instance(b, c, json_object_get(test, "data"));
    }
    constraint_free(c);
    constraint_cache_forget(b->cache);
    buf_free(&grammar);
}

static int compare_times(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void report(const char *name, timings *t)
{
    if (!t->n)
        return;
    double sum = 0;
    for (size_t i = 0; i < t->n; i++)
        sum += t->at[i];
    qsort(t->at, t->n, sizeof *t->at, compare_times);
    printf(
        "%-15s %7zu times, in microseconds: mean %.1f, median %.1f, p90 %.1f, p99 %.1f, max %.1f\n",
        name, t->n, sum / (double)t->n * 1e6, t->at[t->n / 2] * 1e6, t->at[t->n * 9 / 10] * 1e6,
        t->at[t->n * 99 / 100] * 1e6, t->at[t->n - 1] * 1e6);
    vec_free(t);
}

static status open_tokenizer(bench *b, const char *path, diag *err)
{
    json_t *file;
    TRY(json_parse_file(path, 1 << 28, 0, &file, err));
    status s = tokenizer_new(file, &b->tokenizer, err);
    if (s == OK)
        s = vocab_from_tokenizer(file, tokenizer_size(b->tokenizer), &b->vocab, err);
    json_decref(file);
    return s;
}

int main(int argc, char **argv)
{
    bench b = {.checks = argc > 2};
    diag err = {.message = "usage: mask_bench TOKENIZER.json [--check] < cases.jsonl"};
    if (argc < 2 || open_tokenizer(&b, argv[1], &err) != OK) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    b.mask = mem_new(CEIL_DIV((size_t)vocab_size(b.vocab), 32), sizeof *b.mask);
    b.cache = constraint_cache_new(b.vocab);
    double start = clock_seconds();
    constraint_cache_prepare(b.cache);
    printf("trie of %d tokens: %.0f ms\n", vocab_size(b.vocab), (clock_seconds() - start) * 1e3);
    char *text = NULL;
    size_t capacity = 0;
    while (getline(&text, &capacity, stdin) > 0) {
        json_t *line;
        if (json_parse(span_of(text), 0, &line, &err) != OK &&
            json_parse(span_of(text), JSON_DECODE_INT_AS_REAL, &line, &err) != OK)
            continue;
        time_case(&b, line);
        json_decref(line);
    }
    report("compile", &b.compiles);
    report("load", &b.loads);
    report(b.checks ? "mask and check" : "mask", &b.masks);
    report("token by token", &b.naive);
    printf("%zu wrong\n", b.wrong);
    free(text);
    free(b.mask);
    constraint_cache_free(b.cache);
    tokenizer_free(b.tokenizer);
    vocab_free(b.vocab);
    return b.wrong != 0;
}
