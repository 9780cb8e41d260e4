#include <math.h>
#include <stdio.h>

#include "base/json_read.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "tests/support/support.h"

START_TEST(values_are_written_back_compactly_and_in_order)
{
    diag err;
    json_t *value;
    buf out = {0};
    assert_ok(json_parse(span_of("\xef\xbb\xbf{\"z\": [0.1, 2.0, -1e-5, 1e16, 1500.25, 7],\r\n"
                                 "\"a\": {\"\": \"\\u0000\\t\\\"\\u00e9/\"}, \"b\": [[], null]}"),
                         0, &value, &err));
    jw_value(&out, NULL, value);
    ck_assert_str_eq(out.at, "{\"z\":[0.1,2.0,-1e-05,1e+16,1500.25,7],"
                             "\"a\":{\"\":\"\\u0000\\t\\\"\xc3\xa9/\"},\"b\":[[],null]}");
    json_decref(value);
    buf_free(&out);
}
END_TEST

START_TEST(floats_read_back_exactly)
{
    for (uint32_t bits = 0; bits < 0x7f800000; bits += 99991) {
        float value;
        memcpy(&value, &bits, sizeof value);
        buf out = {0};
        jw_f32(&out, NULL, value);
        if ((float)strtod(out.at, NULL) != value)
            ck_abort_msg("%08x was written as %s", bits, out.at);
        buf_free(&out);
    }
}
END_TEST

/* Scores are signed as they are written, so the digits must be those that printf would give. */
START_TEST(floats_have_the_first_of_six_to_nine_digits_that_read_back)
{
    for (uint32_t bits = 0x28000000; bits < 0x49000000;
         bits += bits % 7 ? 20011 : 0x8000 - bits % 0x8000) {
        float value;
        memcpy(&value, &bits, sizeof value);
        char want[40];
        int places = 5;
        do
            snprintf(want, sizeof want, "%.*e", places++, (double)value);
        while ((float)strtod(want, NULL) != value);
        buf out = {0};
        jw_f32(&out, NULL, -value);
        if (strtod(out.at, NULL) != -strtod(want, NULL))
            ck_abort_msg("%08x was written as %s, not as %s", bits, out.at, want);
        buf_free(&out);
    }
}
END_TEST

START_TEST(bad_json_is_refused_with_its_cause)
{
    diag err;
    json_t *value;
    char deep[JSON_MAX_DEPTH + 2] = {0};
    memset(deep, '[', JSON_MAX_DEPTH + 1);
    assert_fails(json_parse(span_of(deep), 0, &value, &err), ERR_BAD_INPUT, "nests deeper");
    assert_fails(json_parse(span_of("\"caf\xe9\""), 0, &value, &err), ERR_BAD_INPUT, "not UTF-8");
    assert_fails(json_parse(span_of("{\"a\":1,\"a\":2}"), 0, &value, &err), ERR_BAD_INPUT,
                 "duplicate");
    assert_fails(json_parse(span_of("{\n\"a\":}"), 0, &value, &err), ERR_BAD_INPUT, "line 2");
}
END_TEST

static const char *const long_texts[] = {
    "9223372036854775808",
    "-1E+999",
    "[1,-9223372036854775809,\"1e999\\\"\",{\"2\":1.5e309,\"1\":[true,2.5,123456789012345678901]}]",
};

START_TEST(long_numbers_are_copied_and_written_as_they_came)
{
    diag err;
    json_t *value;
    buf out = {0};
    assert_fails(json_parse(span_of(long_texts[_i]), 0, &value, &err), ERR_BAD_INPUT, "near");
    assert_ok(json_parse(span_of(long_texts[_i]), JSON_KEEP_LONG, &value, &err));
    json_t *copy = json_deep_copy(value);
    ck_assert(json_equal(copy, value));
    jw_value(&out, NULL, copy);
    ck_assert_str_eq(out.at, long_texts[_i]);
    json_decref(copy);
    json_decref(value);
    buf_free(&out);
}
END_TEST

START_TEST(long_numbers_and_strings_are_never_taken_for_each_other)
{
    diag err;
    json_t *list;
    span digits;
    assert_ok(json_parse(span_of("[18446744073709551616, -1e999, 9223372036854775807, 1e308,"
                                 "\"1e999\", \"\\u00ff1e999\", \"\\udcff1e999\"]"),
                         JSON_AS_SENT, &list, &err));
    const json_t *first = json_array_get(list, 0);
    ck_assert(json_long_number(first, &digits) && span_is(digits, "18446744073709551616"));
    ck_assert(!json_is_string(first) && !json_string_value(first) && !json_span(first).n);
    ck_assert(json_nearest_double(first) == 0x1p64);
    ck_assert(json_nearest_double(json_array_get(list, 1)) == -INFINITY);
    for (size_t i = 2; i < json_array_size(list); i++)
        ck_assert(!json_long_number(json_array_get(list, i), NULL));
    json_decref(list);
}
END_TEST

START_TEST(only_lone_surrogates_are_replaced)
{
    diag err;
    json_t *value;
    span text = span_of("\"\\ud83d\\ud83d\\ude00\\uDE00\\\\ud83d\\ud83d\"");
    assert_fails(json_parse(text, JSON_KEEP_LONG, &value, &err), ERR_BAD_INPUT, "Unicode");
    assert_ok(json_parse(text, JSON_AS_SENT, &value, &err));
    ck_assert_str_eq(json_string_value(value), "\ufffd\U0001f600\ufffd\\ud83d\ufffd");
    json_decref(value);
}
END_TEST

static const char *const unmendable[][2] = {
    {"[1e999, 1e999.5]", "invalid JSON at column 13"},
    {"[1e999, 0123456789012345678901]", "invalid JSON"},
    {"[1e999 1]", "invalid JSON at column 8"},
    {"{1e999: 1}", "invalid JSON"},
    {"[1e999, \"\\ud83", "invalid JSON"},
    {"{\"a\": 1e999, \"a\": 1}", "which value counts"},
    {"{\"\\ud800\": 1, \"\\ud801\": 1}", "which value counts"},
    {"{\"a\\u0000\": 1}", "where the key ends"},
};

START_TEST(mending_hides_no_other_fault)
{
    diag err;
    json_t *value;
    assert_fails(json_parse(span_of(unmendable[_i][0]), JSON_AS_SENT, &value, &err), ERR_BAD_INPUT,
                 unmendable[_i][1]);
}
END_TEST

START_TEST(long_numbers_are_charged_as_strings)
{
    diag err;
    json_t *value;
    json_allowance room = {.mebibytes = 1, .used = (1 << 20) - 160 - 80};
    assert_ok(json_parse_within(&room, span_of("[1e999]"), JSON_KEEP_LONG, &value, &err));
    json_decref(value);
    assert_fails(json_parse_within(&room, span_of("1e999"), JSON_KEEP_LONG, &value, &err),
                 ERR_BAD_INPUT, "limit of 1 MiB");
}
END_TEST

START_TEST(texts_are_charged_as_documented_until_their_allowance_is_spent)
{
    diag err;
    span text = span_of("{\"k\": [1, \"{,\\\"\"]}");
    size_t cost = 256 + 160 + 40 + (80 + 2) + (80 + 5);
    json_allowance room = {.mebibytes = 1, .used = (1 << 20) - 2 * cost};
    assert_ok(json_allow(&room, text, &err));
    assert_ok(json_allow(&room, text, &err));
    ck_assert_uint_eq(room.used, 1 << 20);
    assert_fails(json_allow(&room, text, &err), ERR_BAD_INPUT, "limit of 1 MiB");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, texts_are_charged_as_documented_until_their_allowance_is_spent);
    tcase_add_test(tests, values_are_written_back_compactly_and_in_order);
    tcase_add_loop_test(tests, long_numbers_are_copied_and_written_as_they_came, 0,
                        COUNT_OF(long_texts));
    tcase_add_test(tests, long_numbers_and_strings_are_never_taken_for_each_other);
    tcase_add_test(tests, only_lone_surrogates_are_replaced);
    tcase_add_loop_test(tests, mending_hides_no_other_fault, 0, COUNT_OF(unmendable));
    tcase_add_test(tests, long_numbers_are_charged_as_strings);
    tcase_add_test(tests, floats_read_back_exactly);
    tcase_add_test(tests, floats_have_the_first_of_six_to_nine_digits_that_read_back);
    tcase_add_test(tests, bad_json_is_refused_with_its_cause);
}
