#include "base/hash.h"
#include "base/number.h"
#include "base/utf8.h"
#include "tests/support/support.h"

#define BAD "\xef\xbf\xbd"

START_TEST(lossy_text_is_the_same_wherever_the_bytes_are_cut)
{
    span bytes = span_of("a\xf0\x9f\x98\x80\xe2\x82z\xed\xa0\x80\xff\xc3\xa9\xf0\x9f");
    for (size_t cut = 0; cut <= bytes.n; cut++) {
        buf out = {0};
        size_t used = utf8_add_lossy(&out, (span){bytes.at, cut}, false);
        utf8_add_lossy(&out, (span){bytes.at + used, bytes.n - used}, true);
        ck_assert_str_eq(out.at, "a\xf0\x9f\x98\x80" BAD "z" BAD BAD BAD BAD "\xc3\xa9" BAD);
        buf_free(&out);
    }
}
END_TEST

START_TEST(digests_and_encodings_have_their_standard_forms)
{
    digest d = sha256(span_of("abc")), back;
    ck_assert_str_eq(digest_label(d).text,
                     "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    ck_assert(digest_parse(span_of(digest_hex(d).text), &back) && digest_equal(d, back));
    buf text = {0}, bytes = {0};
    base64_encode(&text, span_of("hi"));
    ck_assert_str_eq(text.at, "aGk=");
    ck_assert(!base64_decode(&bytes, span_of("aGk")) && !hex_decode(&bytes, span_of("686")));
    ck_assert(!base64_decode(&bytes, span_of("aGl=")) && !base64_decode(&bytes, span_of("aG=k")));
    ck_assert(base64_decode(&bytes, buf_span(&text)) && hex_decode(&bytes, span_of("21")));
    ck_assert_str_eq(bytes.at, "hi!");
    buf_free(&text);
    buf_free(&bytes);
}
END_TEST

START_TEST(decimals_stop_at_64_bits)
{
    uint64_t value;
    ck_assert(decimal_parse(span_of("18446744073709551615"), &value) && value == UINT64_MAX);
    ck_assert(!decimal_parse(span_of("18446744073709551616"), &value));
    ck_assert(!decimal_parse(span_of(""), &value) && !decimal_parse(span_of("-1"), &value));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, lossy_text_is_the_same_wherever_the_bytes_are_cut);
    tcase_add_test(tests, digests_and_encodings_have_their_standard_forms);
    tcase_add_test(tests, decimals_stop_at_64_bits);
}
