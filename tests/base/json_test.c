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
    tcase_add_test(tests, floats_read_back_exactly);
    tcase_add_test(tests, bad_json_is_refused_with_its_cause);
}
