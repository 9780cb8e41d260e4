/* What the grammar in a job lets the model write. */
#include "base/random.h"
#include "engine/decode/grammar/constraint.h"
#include "request/message.h"
#include "tests/request/fixture.h"

#define NUMBER_SCHEMA                                                                              \
    "{`type`:`object`,`properties`:{`x`:{`$ref`:`#/$defs/n`}},`required`:[`x`],"                   \
    "`additionalProperties`:false,`$defs`:{`n`:{`type`:`integer`}}}"
#define TOOLS                                                                                      \
    HI ",`tools`:[{`function`:{`name`:`f`}},{`function`:{`name`:`fg`,`parameters`:" NUMBER_SCHEMA  \
       "}}]"
#define REQUIRED TOOLS ",`tool_choice`:`required`"
#define NAMED TOOLS ",`tool_choice`:{`type`:`function`,`function`:{`name`:`f`}}"
#define ALLOWED                                                                                    \
    TOOLS ",`tool_choice`:{`type`:`allowed_tools`,`allowed_tools`:{`mode`:`auto`,`tools`:"         \
          "[{`type`:`function`,`function`:{`name`:`fg`}}]}}"
#define FORMAT                                                                                     \
    HI ",`response_format`:{`type`:`json_schema`,`json_schema`:{`name`:`n`,`strict`:true,"         \
       "`schema`:" NUMBER_SCHEMA "}}"
#define F QWEN_CALL("f", "{}")
#define FG QWEN_CALL("fg", "{`x`: 1}")
#define XML_F XML_CALL("f", "")
#define XML_FG XML_CALL("fg", PARAMETER("x", "1"))

static const struct {
    template_kind kind;
    const char *members, *policy_entry, *allowed, *forbidden;
} cases[] = {
    {PLAIN, HI "," OBJECT, NULL, "{`a`:[1]}", "[1]"},
    {PLAIN, "`prompt`:`a`,`structured_outputs`:{`json_object`:true}", NULL, "{}", "\n{}"},
    {PLAIN, FORMAT, NULL, "{`x`:1}", "{`x`:`1`}"},
    {QWEN, FORMAT, NULL, "\n\n{`x`:1}", "\n\n\n{`x`:1}"},
    {PLAIN, HI ",`structured_outputs`:{`json`:" NUMBER_SCHEMA "}", NULL, "{`x`:1}", "{}"},
    {PLAIN, HI ",`guided_json`:`{\\`type\\`:\\`null\\`}`", NULL, "null", "{}"},
    {QWEN, HI ",`structured_outputs`:{`regex`:`a+b`}", NULL, "aab", "\n\naab"},
    {PLAIN, HI ",`structured_outputs`:{`choice`:[`yes`,`no`]}", NULL, "no", "not"},
    {PLAIN, HI ",`structured_outputs`:{`grammar`:`root ::= [0-9]+`}", NULL, "12", "1a"},
    {PLAIN, HI, "`schema`:" NUMBER_SCHEMA, "{`x`:1}", "{}"},
    {PLAIN, HI "," OBJECT, "`schema`:" NUMBER_SCHEMA, "{`x`:1}", "{}"},
    {PLAIN, FORMAT, "`schema`:" NUMBER_SCHEMA, "{`x`:1}", "{}"},

    {QWEN, TOOLS, NULL, "No call <tool> here.", "<tool_call>hm"},
    {QWEN, TOOLS, NULL, "Well <tool_" F "\n" FG, "Well " QWEN_CALL("fg", "{`x`: true}")},
    {QWEN, TOOLS, NULL, "", QWEN_CALL("g", "{}")},
    {QWEN, TOOLS, NULL, F, QWEN_CALL("f", "{`x`: 1}")},
    {QWEN, TOOLS ",`parallel_tool_calls`:false", NULL, "So " FG, F "\n" F},
    {QWEN, REQUIRED, NULL, "\n\n" F "\n" FG, "So " F},
    {QWEN, REQUIRED, NULL, FG, ""},
    {QWEN, TOOLS ",`tool_choice`:`none`", NULL, "Text {}", F},
    {QWEN, NAMED, NULL, F, FG},
    {QWEN, NAMED, NULL, F, F "\n" F},
    {QWEN, ALLOWED, NULL, "So " FG, F},
    {QWEN, TOOLS "," OBJECT, NULL, "{`a`:1}", "text"},
    {QWEN, TOOLS "," OBJECT, NULL, F, "{}" F},
    {PLAIN, REQUIRED, NULL, FG, F "\n" FG},
    {PLAIN, REQUIRED ",`parallel_tool_calls`:true", NULL, F "\n" FG, "\n" FG},
    {LLAMA, TOOLS, NULL, "{`name`: `fg`, `parameters`: {`x`: 1}}",
     "{`name`: `fg`, `parameters`: {}}"},
    {LLAMA, TOOLS, NULL, "Text {`a`}", "Text <|python_tag|>"},
    {LLAMA, TOOLS, NULL, "{`total`: 3}", "{`name`:`fg`,`parameters`:3}"},
    {LLAMA, TOOLS, NULL, "{`name`: `fg`, `age`: 3}", "<|python_tag|>{`name`: `fg`, `age`: 3}"},
    {LLAMA, TOOLS, NULL,
     "<|python_tag|>{\n  `type`: `function`,\n  `name`: `f`, `arguments`: {}\n}",
     " \n{`type`: `function`, `name`: `f`, `parameters`: 3}"},
    {LLAMA, TOOLS, NULL, "<think>a</think>\n{`name`: `f`, `parameters`: {}}",
     "<think>a</think>\n{`name`: `f`, `parameters`: 3}"},
    {XML, TOOLS, NULL, "So\n\n" XML_F "\n" XML_FG, "So " F},
    {XML, TOOLS, NULL, XML_FG "\n", XML_FG "\nDone"},
    {XML, TOOLS, NULL, "<function=f>", XML_CALL("f", PARAMETER("x", "1"))},
    {XML, TOOLS ",`parallel_tool_calls`:false", NULL, XML_F, XML_F "\n" XML_F},
    {XML, REQUIRED, NULL, MARK_4 "a" MARK_5 "\n\n" XML_FG, XML_CALL("fg", PARAMETER("x", "one"))},
    {XML, TOOLS, NULL, MARK_4 "a\n" XML_FG, MARK_4 "a\n" XML_CALL("g", "") MARK_5},
    {XML, TOOLS, NULL, MARK_4 "No <tool_call>\n" MARK_5 "b", MARK_4 "a"},
    {XML, NAMED, NULL, XML_F, XML_FG},
    {XML, TOOLS ",`tool_choice`:`none`", NULL, "Text", XML_F},
    {XML, TOOLS "," OBJECT, NULL, XML_FG, "text"},
    {FOREIGN, REQUIRED, NULL, "{`name`: `f`, `parameters`: {}}", "Text"},
};

static bool in_language(constraint *c, const char *text)
{
    constraint_rewind(c, 0);
    return constraint_advance_bytes(c, span_of(quoted("%s", text))) && constraint_is_complete(c);
}

START_TEST(the_grammar_allows_what_was_asked_for_and_no_more)
{
    const api_request *r = request_for(test_front(cases[_i].kind, NULL),
                                       quoted("{%s}", cases[_i].members), cases[_i].policy_entry);
    constraint_cache *cache = constraint_cache_new(r->front->vocab);
    constraint *c;
    diag err;
    assert_ok(constraint_new(cache, buf_span(&r->job.grammar), &c, &err));
    ck_assert_msg(in_language(c, cases[_i].allowed), "refused %s", cases[_i].allowed);
    ck_assert_msg(!in_language(c, cases[_i].forbidden), "allowed %s", cases[_i].forbidden);
    constraint_free(c);
    constraint_cache_free(cache);
}
END_TEST

/* By its bytes as the job spells them. */
static bool takes(const api_request *r, constraint *c, int32_t token)
{
    span text = message_token_text(r, token);
    return text.n && constraint_advance_bytes(c, text);
}

static void walk(const api_request *r, constraint *c, rng *random, choice *out)
{
    constraint_rewind(c, 0);
    while (!constraint_is_complete(c) || (constraint_can_continue(c) && rng_next(random) % 2)) {
        int32_t token = rng_between(random, 0, VOCAB - 1);
        while (!takes(r, c, token))
            token = (token + 1) % VOCAB;
        add_token(r, out, token);
    }
}

START_TEST(whatever_the_grammar_allows_parses_as_calls)
{
    static const template_kind kinds[] = {QWEN, LLAMA, XML};
    const api_request *r = request_for(
        test_front(kinds[_i], NULL),
        "{" HI ",`tool_choice`:`required`,`tools`:[{`function`:{`name`:`f`,`parameters`:{"
        "`properties`:{`s`:{`type`:`string`,`maxLength`:9},`o`:{`enum`:[{`a`:`}`},[]]}},"
        "`required`:[`s`],`additionalProperties`:false}}}]}",
        NULL);
    constraint_cache *cache = constraint_cache_new(r->front->vocab);
    constraint *c;
    diag err;
    rng random = {3};
    assert_ok(constraint_new(cache, buf_span(&r->job.grammar), &c, &err));
    for (int round = 0; round < 50; round++) {
        outcome *o = scripted(r, "", FINISH_STOP);
        walk(r, c, &random, o->choices.at);
        const json_t *got = at(parsed(whole_response(r, o)), "choices.0"), *call;
        assert_json(at(got, "finish_reason"), "`tool_calls`");
        assert_json(at(got, "message.content"), "null");
        size_t i;
        json_array_foreach (at(got, "message.tool_calls"), i, call)
            ck_assert(
                json_is_string(at(parsed(json_span(at(call, "function.arguments")).at), "s")));
    }
    constraint_free(c);
    constraint_cache_free(cache);
}
END_TEST

START_TEST(a_policy_file_holds_the_grammar_that_each_request_would_compile)
{
    const char *schema = "{`type`:`object`,`properties`:{`a`:{`type`:`integer`}}}";
    policy_file *file;
    diag err;
    const char *text = quoted("{`format`:1,`policies`:{`p@1`:{`owner`:`o`,`schema`:%s}}}", schema);
    assert_ok(policy_file_parse(span_of(text), &file, &err));
    const api_request *r = request_for(test_front(_i ? QWEN : PLAIN, NULL),
                                       quoted("{" HI ",`guided_json`:%s}", schema), NULL);
    span kept = policy_grammar(policy_file_at(file, 0), _i);
    ck_assert(kept.n && span_equal(kept, buf_span(&r->job.grammar)));
    policy_file_release(file);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_policy_file_holds_the_grammar_that_each_request_would_compile, 0,
                        2);
    tcase_add_loop_test(tests, the_grammar_allows_what_was_asked_for_and_no_more, 0,
                        COUNT_OF(cases));
    tcase_add_loop_test(tests, whatever_the_grammar_allows_parses_as_calls, 0, 3);
}
