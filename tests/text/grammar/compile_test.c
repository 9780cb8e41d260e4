#include "base/json_read.h"
#include "base/mem.h"
#include "engine/decode/grammar/constraint.h"
#include "tests/support/grammars.h"
#include "tests/support/support.h"

static diag err;

/* Both lists end in NULL. Frees the grammar. */
static void assert_language(buf *grammar, const char *const *inside, const char *const *outside)
{
    vocab *v = vocab_from_list(NULL, NULL, 0);
    constraint_cache *cache = constraint_cache_new(v);
    constraint *c;
    assert_ok(constraint_new(cache, buf_span(grammar), &c, &err));
    for (int wanted = 0; wanted < 2; wanted++) {
        for (const char *const *text = wanted ? inside : outside; *text; text++) {
            constraint_rewind(c, 0);
            bool whole = constraint_advance_bytes(c, span_of(*text)) && constraint_is_complete(c);
            ck_assert_msg(whole == wanted, "%s is %s", *text, whole ? "accepted" : "rejected");
        }
    }
    constraint_free(c);
    constraint_cache_free(cache);
    vocab_free(v);
    buf_free(grammar);
}

#define TEXTS(...) ((const char *const[]){__VA_ARGS__, NULL})

static status add_schema(grammar_builder *b, const char *text, grammar_part *out)
{
    json_t *schema;
    assert_ok(json_parse(span_of(text), 0, &schema, &err));
    status s = grammar_object(b, schema, (object_notation){0}, out, &err);
    json_decref(schema);
    return s;
}

START_TEST(parts_compose_and_each_schema_keeps_its_own_references)
{
    grammar_builder *b = grammar_builder_new();
    grammar_part first, second;
    assert_ok(add_schema(b, "{\"$ref\":\"#/x\",\"x\":{\"const\":{\"a\":1}}}", &first));
    assert_ok(add_schema(b, "{\"$ref\":\"#/x\",\"x\":{\"enum\":[{\"b\":2},3]}}", &second));
    grammar_part call =
        GRAMMAR_SEQUENCE(b, grammar_literal(b, span_of("<c>")), GRAMMAR_CHOICE(b, first, second),
                         grammar_literal(b, span_of("</c>")));
    grammar_part root =
        GRAMMAR_SEQUENCE(b, grammar_text_without(b, span_of("<c>")), grammar_repeat(b, call, 0, 2));
    buf grammar = {0};
    assert_ok(grammar_finish(b, root, &grammar, &err));
    grammar_builder_free(b);
    assert_language(&grammar, TEXTS("", "é <c <", "<<c>{\"a\":1}</c><c>{\"b\": 2}</c>"),
                    TEXTS("<c>", "<c>3</c>", "<c>{\"a\":2}</c>", "<c>  {\"a\":1}</c>",
                          "<c>{\"a\":1}</c><c>{\"a\":1}</c><c>{\"a\":1}</c>"));
}
END_TEST

START_TEST(text_may_be_kept_from_starting_with_a_marker)
{
    grammar_builder *b = grammar_builder_new();
    buf grammar = {0};
    assert_ok(grammar_finish(
        b, grammar_text_avoiding(b, grammar_literal(b, span_of("{\"")), span_of("<|")), &grammar,
        &err));
    grammar_builder_free(b);
    assert_language(&grammar, TEXTS("", "{", "{x", " {\""), TEXTS("{\"", "{\"a"));
}
END_TEST

START_TEST(a_json_object_is_any_object_and_nothing_else)
{
    buf grammar = {0};
    json_t *schema = json_pack("{ss}", "type", "object");
    assert_ok(compile_schema(schema, &grammar, &err));
    json_decref(schema);
    assert_language(&grammar,
                    TEXTS("{}", "{\n  \"a\": [\n    -1.5e+3,\n    {\"\\u00e9\": null}\n  ]\n}"),
                    TEXTS("[]", "1", "{,}", "{\"a\":01}", "{\"a\":1,}", "{\"\t\":1}", " {}", "{} ",
                          "{\n\n}", "{\"\\ud83d\":1}"));
}
END_TEST

START_TEST(choices_are_whole_texts)
{
    const span choices[] = {span_of("no"), span_of("né"), span_of("not .*"), span_of("no"), {0}};
    buf grammar = {0};
    assert_ok(compile_choices(choices, COUNT_OF(choices), &grammar, &err));
    assert_language(&grammar, TEXTS("", "no", "né", "not .*"), TEXTS("n", "not x", "nono"));
    assert_fails(compile_choices(NULL, 0, &grammar, &err), ERR_BAD_INPUT, "no output");
    assert_fails(compile_choices(&(span){"\xff", 1}, 1, &grammar, &err), ERR_BAD_INPUT, "UTF-8");
}
END_TEST

START_TEST(a_tool_that_takes_no_object_is_refused)
{
    grammar_builder *b = grammar_builder_new();
    grammar_part part;
    assert_fails(add_schema(b, "{\"type\":\"string\"}", &part), ERR_BAD_INPUT, "no object");
    grammar_builder_free(b);
}
END_TEST

START_TEST(parts_past_a_limit_are_refused_at_the_end)
{
    grammar_builder *b = grammar_builder_new();
    grammar_part part = grammar_literal(b, span_of("x"));
    for (int i = 0; i < (_i ? 1000 : 64); i++)
        part = GRAMMAR_SEQUENCE(b, part, part);
    buf grammar = {0};
    assert_fails(grammar_finish(b, part, &grammar, &err), ERR_BAD_INPUT, _i ? "nests" : "states");
    ck_assert_uint_eq(grammar.n, 0);
    grammar_builder_free(b);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, parts_compose_and_each_schema_keeps_its_own_references);
    tcase_add_test(tests, text_may_be_kept_from_starting_with_a_marker);
    tcase_add_test(tests, a_json_object_is_any_object_and_nothing_else);
    tcase_add_test(tests, choices_are_whole_texts);
    tcase_add_test(tests, a_tool_that_takes_no_object_is_refused);
    tcase_add_loop_test(tests, parts_past_a_limit_are_refused_at_the_end, 0, 2);
}
