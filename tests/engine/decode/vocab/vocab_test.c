#include "engine/decode/vocab/vocab.h"

#include "base/json_read.h"
#include "base/mem.h"
#include "tests/support/support.h"

enum { SIZE = 8 }; /* id 4 is a hole, and id 7 is padding */

#define REPLACE "{\"type\":\"Replace\",\"pattern\":{\"String\":\"▁\"},\"content\":\" \"}"
#define STRIP "{\"type\":\"Strip\",\"content\":\" \",\"start\":1,\"stop\":0}"
#define SEQUENCE(steps) "{\"type\":\"Sequence\",\"decoders\":[" steps "]}"

static status load(const char *decoder, vocab **out, diag *err)
{
    char *text = str_format(
        "{\"decoder\":%s,\"model\":{\"vocab\":{\"ĠaĊ\":0,\"▁b▁\":1,\"<0xE2>\":2,\"ÃġłŃ\":3}},"
        "\"added_tokens\":[{\"id\":5,\"content\":\"<▁s>\",\"special\":true},"
        "{\"id\":6,\"content\":\"é\"},{\"id\":8,\"content\":\"past the logits\"}]}",
        decoder);
    json_t *file;
    status s = json_parse(span_of(text), 0, &file, err);
    if (s == OK)
        s = vocab_from_tokenizer(file, SIZE, out, err);
    json_decref(file);
    free(text);
    return s;
}

static const struct {
    const char *decoder, *bytes[SIZE];
} rules[] = {
    {"{\"type\":\"ByteLevel\"}",
     {" a\n", "▁b▁", "<0xE2>", "\xc3\x7f\xa0\xad", "", "<▁s>", "é", ""}},
    {SEQUENCE(REPLACE ",{\"type\":\"ByteFallback\"},{\"type\":\"Fuse\"}," STRIP),
     {"ĠaĊ", " b ", "\xe2", "ÃġłŃ", "", "<▁s>", "é", ""}},
    {"{\"type\":\"Metaspace\",\"replacement\":\"▁\"}",
     {"ĠaĊ", " b ", "<0xE2>", "ÃġłŃ", "", "<▁s>", "é", ""}},
};

START_TEST(each_id_has_its_frozen_bytes)
{
    diag err;
    vocab *v = NULL;
    assert_ok(load(rules[_i].decoder, &v, &err));
    ck_assert_int_eq(vocab_size(v), SIZE);
    for (int32_t id = 0; id < SIZE; id++) {
        ck_assert_msg(span_is(vocab_bytes(v, id), rules[_i].bytes[id]), "id %d", id);
        ck_assert_int_eq(vocab_is_special(v, id), id == 5);
    }
    vocab_free(v);
}
END_TEST

START_TEST(other_decoders_are_refused_by_name)
{
    diag err;
    vocab *v;
    assert_fails(load("{\"type\":\"CTC\"}", &v, &err), ERR_BAD_MODEL, "decoder CTC");
    assert_fails(load("null", &v, &err), ERR_BAD_MODEL, "decoder (none)");
    assert_fails(load(SEQUENCE(REPLACE "," STRIP), &v, &err), ERR_BAD_MODEL, "decoder Strip");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_id_has_its_frozen_bytes, 0, COUNT_OF(rules));
    tcase_add_test(tests, other_decoders_are_refused_by_name);
}
