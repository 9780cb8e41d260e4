#include "text/tokenizer/tokenizer.h"

#include "base/json_read.h"
#include "tests/support/support.h"

static const char small_file[] =
    "{\"added_tokens\":[{\"id\":5,\"content\":\"<s>\",\"special\":true}],"
    "\"normalizer\":{\"type\":\"NFC\"},\"decoder\":{\"type\":\"ByteLevel\"},"
    "\"pre_tokenizer\":{\"type\":\"ByteLevel\"},"
    "\"model\":{\"vocab\":{\"a\":0,\"aa\":1,\"aaaa\":2,\"Ġ\":3,\"1\":4},"
    "\"merges\":[\"a a\",[\"aa\",\"aa\"]]}}";

/* Loads the small file, with the members in `changes` laid over it. */
static status load(const char *changes, tokenizer **out, diag *err)
{
    json_t *file, *patch;
    TRY(json_parse(span_of(small_file), 0, &file, err));
    TRY(json_parse(span_of(changes), 0, &patch, err));
    json_object_update_recursive(file, patch);
    status s = tokenizer_new(file, out, err);
    json_decref(file);
    json_decref(patch);
    return s;
}

#define SPLIT(regex)                                                                               \
    "{\"pre_tokenizer\":{\"type\":\"Split\",\"behavior\":\"Isolated\","                            \
    "\"pattern\":{\"Regex\":\"" regex "\"}}}"

static const char *const refusals[][2] = {
    {"{\"model\":{\"type\":\"WordLevel\"}}", "model WordLevel"},
    {"{\"model\":{\"type\":\"Unigram\"}}", "not a list of tokens and scores"},
    {"{\"model\":{\"dropout\":0.1}}", "dropout"},
    {"{\"model\":{\"end_of_word_suffix\":\"</w>\"}}", "end_of_word_suffix"},
    {"{\"model\":{\"unk_token\":\"<unk>\"}}", "unk_token"},
    {"{\"model\":{\"merges\":[\"a 1\"]}}", "needs \"a1\""},
    {"{\"model\":{\"merges\":[\"a\"]}}", "merges[0] is not a pair"},
    {"{\"model\":{\"vocab\":{\"b\":0}}}", "both have id 0"},
    {"{\"model\":{\"vocab\":{\"b\":99999999}}}", "id of token \"b\""},
    {"{\"added_tokens\":[{\"id\":9,\"content\":\"x\"}]}", "has id 9"},
    {"{\"normalizer\":{\"type\":\"NFKC\"}}", "normalizer NFKC"},
    {"{\"pre_tokenizer\":{\"type\":\"Whitespace\"}}", "pre_tokenizer Whitespace"},
    {"{\"post_processor\":{\"type\":\"BertProcessing\"}}", "BertProcessing: \"cls\" has an id"},
    {"{\"decoder\":{\"type\":\"WordPiece\"}}", "decoder WordPiece"},
    {SPLIT("a{1,3}+"), "{1,3}+"},
    {SPLIT("[a&&b]"), "&&b"},
    {SPLIT("\\\\p{Han}"), "\\p{Han}"},
    {SPLIT("\\\\w"), "\\w"},
    {SPLIT("a$"), "\"$\""},
    {SPLIT("(a|b)+"), ")+"},
    {SPLIT("(a"), "open"},
    {SPLIT("[a"), "open"},
    {SPLIT("a)"), "\")\""},
    {SPLIT("[z-a]"), "z-a"},
    {SPLIT("a{3,2}"), "{3,2}"},
    {SPLIT("\\\\p{L"), "\\p{L"},
    {SPLIT("(?<=a)b"), "(?<="},
    {SPLIT("(?=a)"), "empty text"},
    {SPLIT("a*"), "empty text"},
};

START_TEST(what_is_not_supported_is_refused_by_name)
{
    diag err;
    tokenizer *t;
    assert_fails(load(refusals[_i][0], &t, &err), ERR_BAD_MODEL, refusals[_i][1]);
    ck_assert_ptr_null(t);
}
END_TEST

START_TEST(the_cap_is_exact_and_a_refusal_adds_nothing)
{
    diag err;
    tokenizer *t;
    token_list ids = {0};
    assert_ok(load("{}", &t, &err));
    span text = span_of("aaaaa<s> aaaaaaaa");
    assert_ok(tokenizer_encode(t, text, true, 6, &ids, &err));
    for (size_t cap = 0; cap < 6; cap++)
        assert_fails(tokenizer_encode(t, text, true, cap, &ids, &err), ERR_BAD_INPUT, "more than");
    assert_fails(tokenizer_encode(t, span_of("a\xff"), true, 6, &ids, &err), ERR_BAD_INPUT,
                 "offset 1");
    const int32_t wanted[] = {2, 0, 5, 3, 2, 2};
    ck_assert_uint_eq(ids.n, COUNT_OF(wanted));
    ck_assert_mem_eq(ids.at, wanted, sizeof wanted);
    ck_assert_int_eq(tokenizer_find(t, span_of("<s>")), 5);
    ck_assert_int_eq(tokenizer_find(t, span_of("aaa")), -1);
    vec_free(&ids);
    tokenizer_free(t);
}
END_TEST

START_TEST(a_byte_that_nothing_can_stand_for_is_named)
{
    diag err;
    tokenizer *t;
    token_list ids = {0};
    assert_ok(load("{}", &t, &err));
    assert_fails(tokenizer_encode(t, span_of("1\035a"), true, 9, &ids, &err), ERR_BAD_INPUT,
                 "byte 0x1d");
    ck_assert_str_eq(err.param, "prompt");
    ck_assert_uint_eq(ids.n, 0);
    vec_free(&ids);
    tokenizer_free(t);
}
END_TEST

START_TEST(a_pattern_that_backtracks_without_bound_fails_the_text)
{
    diag err;
    tokenizer *t;
    token_list ids = {0};
    assert_ok(load(SPLIT("a*a*a*a*a*a*a*a*a*a*1"), &t, &err));
    span text = span_of("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa");
    assert_fails(tokenizer_encode(t, text, true, 99, &ids, &err), ERR_BAD_MODEL, "backtracks");
    tokenizer_free(t);
}
END_TEST

enum { UNITS = 1 << 18 };

/* The marks and the near miss have no token, so each of their words is one unknown token. */
static const struct {
    const char *unit;
    size_t tokens;
} runs[] = {{"a", UNITS / 4},
            {" ", UNITS},
            {"1", UNITS},
            {"\xcc\x81\xcc\xa3", 1},
            {"<s", 2 * (size_t)UNITS}};

START_TEST(a_long_run_meets_no_limit)
{
    diag err;
    tokenizer *t;
    token_list ids = {0};
    buf text = {0};
    assert_ok(load("{\"model\":{\"unk_token\":\"1\",\"fuse_unk\":true}}", &t, &err));
    for (int i = 0; i < UNITS; i++)
        buf_add_text(&text, runs[_i].unit);
    assert_ok(tokenizer_encode(t, buf_span(&text), true, SIZE_MAX, &ids, &err));
    ck_assert_uint_eq(ids.n, runs[_i].tokens);
    buf_free(&text);
    vec_free(&ids);
    tokenizer_free(t);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, what_is_not_supported_is_refused_by_name, 0, COUNT_OF(refusals));
    tcase_add_test(tests, the_cap_is_exact_and_a_refusal_adds_nothing);
    tcase_add_test(tests, a_byte_that_nothing_can_stand_for_is_named);
    tcase_add_test(tests, a_pattern_that_backtracks_without_bound_fails_the_text);
    tcase_add_loop_test(tests, a_long_run_meets_no_limit, 0, COUNT_OF(runs));
}
