/* The reasoning and tool-call parsers, driven by scripted tokens. Each byte is a token, so cuts
 * between updates fall at every boundary that a real token could have. */
#include "base/random.h"
#include "request/output.h"
#include "tests/request/fixture.h"

#define OPENED HI ",`chat_template_kwargs`:{`enable_thinking`:true}"
#define TRICKY "{`a`: `}\\`\\\\`, `b`: [{`c`: `</tool_call>é`}]}"
#define TYPED                                                                                      \
    HI ",`tools`:[{`function`:{`name`:`f`,`parameters`:{`properties`:{`s`:{`type`:`string`},`b`:{" \
       "`type`:`boolean`}}}}},{`function`:{`name`:`g`}}]"
#define BEGUN "<tool_call>\n<function=f>\n<parameter="

static const struct {
    template_kind kind;
    const char *members, *script;
    const char *reasoning, *content, *calls, *finish; /* calls: each name, then its arguments */
} scripts[] = {
    {PLAIN, HI, "\nhé 日本😀 \n</s>", "", "\nhé 日本😀 \n", "", "stop"},
    {PLAIN, HI, "a\xff\xe2\x82z\xf0\x9f", "", "a\uFFFD\uFFFDz\uFFFD", "", "length"},
    {PLAIN, HI, "a<s>b</s>", "", "ab", "", "stop"},
    {PLAIN, HI ",`skip_special_tokens`:false", "a<s>b</s>", "", "a<s>b", "", "stop"},
    {QWEN, HI, "<think>\nso é\n\nthen\n</think>\n\nYes\n</s>", "so é\n\nthen", "Yes\n", "", "stop"},
    {QWEN, HI, "<think>\n\n</think>\n\nYes</s>", "", "Yes", "", "stop"},
    {QWEN, HI, "<think>cut off\n", "cut off", "", "", "length"},
    {QWEN, HI, "<think>a\xc3</think>\xa9</s>", "a\uFFFD", "\uFFFD", "", "stop"},
    {QWEN, HI, "No <think>x</think></s>", "", "No <think>x</think>", "", "stop"},
    {QWEN, HI, "<think>a<think>b</think>c</think></s>", "a<think>b", "c</think>", "", "stop"},
    {QWEN, OPENED, "hm</think>Yes</s>", "hm", "Yes", "", "stop"},
    {QWEN, OPENED, "</think></s>", "", "", "", "stop"},
    {QWEN, HI ",`guided_regex`:`\\\\na`", "<think>x</think>\na</s>", "x", "\na", "", "stop"},
    {QWEN, HI "," TOOL, QWEN_CALL("f", TRICKY) "</s>", "", "", "f" TRICKY, "tool_calls"},
    {QWEN, HI "," TOOL,
     "<think>" QWEN_CALL("f", "{}") "</think>\n\nI will. \n" QWEN_CALL("f", "{}") "\n" QWEN_CALL(
         "g", "{`x`:1}") "</s>",
     QWEN_CALL("f", "{}"), "I will.", "f{}g{`x`:1}", "tool_calls"},
    {QWEN, HI "," TOOL, "1 < 2 <tool <tool_call \n</s>", "", "1 < 2 <tool <tool_call \n", "",
     "stop"},
    {QWEN, HI "," TOOL, "So\n<tool_call>\n{`name`: `f", "", "So\n<tool_call>\n{`name`: `f", "",
     "length"},
    {QWEN, HI "," TOOL, "<tool_call>\n{`name`: `f`, `arguments`: {`a", "", "", "f{`a", "length"},
    {QWEN, HI "," TOOL, "<tool_call>\n{`name`: `f`, `arguments`: {`a</s>", "", "", "f{`a", "stop"},
    {QWEN, HI "," TOOL, "<tool_call>\n{`name`: `f`, `arguments`: {}}\n", "", "", "f{}", "length"},
    {QWEN, HI "," TOOL ",`tool_choice`:`none`", QWEN_CALL("f", "{}") "</s>", "",
     QWEN_CALL("f", "{}"), "", "stop"},
    {QWEN, HI "," TOOL "," OBJECT, "{`a`:`" QWEN_CALL("f", "{}") "</s>", "",
     "{`a`:`" QWEN_CALL("f", "{}"), "", "stop"},
    {LLAMA, HI "," TOOL, "{`name`: `f`, `parameters`: " TRICKY "}</s>", "", "", "f" TRICKY,
     "tool_calls"},
    {LLAMA, HI "," TOOL, "Use {`name`: `f`, `parameters`: {}}</s>", "",
     "Use {`name`: `f`, `parameters`: {}}", "", "stop"},
    {LLAMA, HI "," TOOL, "{`name`: `g`, `parameters`: {}}</s>", "",
     "{`name`: `g`, `parameters`: {}}", "", "stop"},
    {LLAMA, HI "," TOOL, "<|python_tag|>{\n `type`:`function`, `name`:`f`,`arguments`: {} }</s>",
     "", "", "f{}", "tool_calls"},
    {PLAIN, HI, "<think>\nso é</thin\n</think>\n\nYes</think></s>", "so é</thin", "Yes</think>", "",
     "stop"},
    {PLAIN, HI, " <think>a</th", "a</th", "", "", "length"},
    {PLAIN, HI, "<thin", "", "<thin", "", "length"},
    {PLAIN, HI, "No <think>x</think></s>", "", "No <think>x</think>", "", "stop"},
    {PLAIN, HI "," TOOL, "<think>a</think>\n" QWEN_CALL("f", "{}"), "a", "", "f{}", "length"},
    {PLAIN, HI ",`guided_regex`:`.*`", "<think>a</think></s>", "", "<think>a</think>", "", "stop"},
    {PLAIN, HI ",`include_reasoning`:false", "<think>a</think>b</s>", "", "b", "", "stop"},
    {QWEN, HI ",`include_reasoning`:false", "<think>a</think>b</s>", "", "b", "", "stop"},
    {LLAMA, HI "," TOOL, "{`name`: `f`, `param", "", "{`name`: `f`, `param", "", "length"},
    {XML, TYPED,
     "<think>No <tool_call>\n<f</think>\n\nI will.\n\n" XML_CALL(
         "f", PARAMETER("s", "1") PARAMETER("b", "True")) "\n" XML_CALL("g", "") "\n</s>",
     "No <tool_call>\n<f", "I will.", "f{`s`: `1`, `b`: true}g{}", "tool_calls"},
    {XML, TYPED, "<think>a\n\n" XML_CALL("g", "") "</s>", "a", "", "g{}", "tool_calls"},
    {XML, TYPED, "<think>a<tool_call>\n<fu", "a<tool_call>\n<fu", "", "", "length"},
    {XML, TYPED, XML_CALL("f", PARAMETER("s", "\n`é😀\\\n</param\n</tool_call>\n")) "</s>", "", "",
     "f{`s`: `\\n\\`é😀\\\\\\n</param\\n</tool_call>\\n`}", "tool_calls"},
    {XML, TYPED,
     XML_CALL("f", PARAMETER("w", "12") PARAMETER("x", "12 é") PARAMETER("y", "[1, `é`]")
                       PARAMETER("z", "None") PARAMETER("s", "")) "</s>",
     "", "", "f{`w`: 12, `x`: `12 é`, `y`: [1, `é`], `z`: null, `s`: ``}", "tool_calls"},
    {XML, TYPED, BEGUN "s>\na\xff\xe2\x82", "", "", "f{`s`: `a\uFFFD\uFFFD", "length"},
    {XML, TYPED, BEGUN "s>\na\n</par", "", "", "f{`s`: `a", "length"},
    {XML, TYPED, BEGUN "s>\na</s>", "", "", "f{`s`: `a", "stop"},
    {XML, TYPED, BEGUN "x>\nnul", "", "", "f{`x`: ", "length"},
    {XML, TYPED, BEGUN "s", "", "", "f{", "length"},
    {XML, TYPED, "So\n<tool_call>\n<function=f", "", "So\n<tool_call>\n<function=f", "", "length"},
};

static void assert_rebuilds(const char *saved, const char *want, const char *how)
{
    saved_response got;
    diag err;
    if (saved_response_read(span_of(saved), &got, &err) != OK)
        ck_abort_msg("%s: %s", how, err.message);
    if (strcmp(got.output.at, want) != 0)
        ck_abort_msg("%s: got %s, want %s", how, got.output.at, want);
    saved_response_free(&got);
}

static void assert_same_however_cut(const api_request *r, const outcome *o)
{
    buf output = {0};
    rng random = {1};
    output_write(&output, r, o);
    assert_rebuilds(whole_response(r, o), output.at, "whole");
    for (size_t lag = 0; lag < 12; lag++)
        assert_rebuilds(streamed_response(r, o, UINT64_MAX, lag), output.at,
                        quoted("lag %zu", lag));
    for (size_t cut = 0; cut < MIN(o->choices.at[0].rows.tokens.n, 64); cut++)
        assert_rebuilds(streamed_response(r, o, 1ull << cut, 0), output.at, quoted("cut %zu", cut));
    for (int i = 0; i < (soaking() ? 1000 : 8); i++)
        assert_rebuilds(streamed_response(r, o, rng_next(&random), i % 4), output.at,
                        quoted("mix %d", i));
    buf_free(&output);
}

START_TEST(a_script_gives_its_message_streamed_or_not)
{
    const api_request *r =
        request_for(test_front(scripts[_i].kind, NULL), quoted("{%s}", scripts[_i].members), NULL);
    const outcome *o = scripted(r, scripts[_i].script,
                                strstr(scripts[_i].script, "</s>") ? FINISH_STOP : FINISH_LENGTH);
    message_reader *reader = message_reader_new(r, 0);
    const message *m = message_read(reader, o->choices.at);
    buf calls = {0};
    for (size_t i = 0; i < m->calls.n; i++)
        buf_printf(&calls, "%s%s", m->calls.at[i].name.at, m->calls.at[i].arguments.at);
    ck_assert_str_eq(buf_span(&m->reasoning).at, quoted("%s", scripts[_i].reasoning));
    ck_assert_str_eq(buf_span(&m->content).at, quoted("%s", scripts[_i].content));
    ck_assert_str_eq(buf_span(&calls).at, quoted("%s", scripts[_i].calls));
    ck_assert_str_eq(m->finish, scripts[_i].finish);
    buf_free(&calls);
    message_reader_free(reader);
    assert_same_however_cut(r, o);
}
END_TEST

START_TEST(any_jumble_of_markers_is_the_same_streamed_or_not)
{
    static const char *const pieces[] = {"<think>",
                                         "</think>",
                                         "</th",
                                         "<|python_tag|>",
                                         "\n",
                                         " ",
                                         "a",
                                         "\xc3",
                                         "\xa9",
                                         "{",
                                         "}",
                                         "`",
                                         "\\",
                                         "<tool_call>",
                                         "}\n</tool_call>",
                                         "<tool_call>\n{`name`: `f`, `arguments`: {",
                                         "{`name`: `f`, `parameters`: {",
                                         (BEGUN "s>\n"),
                                         (BEGUN "x>\n"),
                                         "\n</parameter>",
                                         "<parameter=",
                                         ">\n",
                                         "</function>",
                                         "None",
                                         "[1,"};
    const api_request *requests[] = {
        request_for(test_front(QWEN, NULL), "{" HI "," TOOL "}", NULL),
        request_for(test_front(QWEN, NULL), "{" OPENED "," TOOL ",`n`:2}", NULL),
        request_for(test_front(LLAMA, NULL), "{" HI "," TOOL "}", NULL),
        request_for(test_front(PLAIN, NULL), "{" HI "," TOOL "}", NULL),
        request_for(test_front(XML, NULL), "{" TYPED "}", NULL),
    };
    rng random = {7};
    for (int round = 0; round < (soaking() ? 6000 : 600); round++) {
        const api_request *r = requests[(size_t)round % COUNT_OF(requests)];
        buf script = {0}, output = {0};
        for (int n = rng_between(&random, 1, 12); n--;)
            buf_add_text(&script, pieces[rng_between(&random, 0, COUNT_OF(pieces) - 1)]);
        const outcome *o = scripted(r, script.at, FINISH_LENGTH);
        output_write(&output, r, o);
        assert_rebuilds(streamed_response(r, o, UINT64_MAX, round % 4), output.at, script.at);
        buf_free(&script);
        buf_free(&output);
    }
}
END_TEST

START_TEST(a_raw_string_is_sent_as_it_comes)
{
    const api_request *r = request_for(test_front(XML, NULL), "{" TYPED "}", NULL);
    outcome *o = scripted(r, _i ? BEGUN "s>\nab" : BEGUN "x>\nab", FINISH_NONE);
    message_reader *reader = message_reader_new(r, 0);
    for (size_t n = 1; n < 20; n++) {
        add_token(r, o->choices.at, 'c');
        const buf *arguments = &message_read(reader, o->choices.at)->calls.at[0].arguments;
        ck_assert_uint_eq(arguments->n, strlen("{`s`: `ab") + n);
    }
    message_reader_free(reader);
}
END_TEST

START_TEST(a_marker_spelled_in_plain_tokens_does_not_end_reasoning)
{
    const api_request *r = request_for(test_front(QWEN, NULL), "{" HI "}", NULL);
    outcome *o = scripted(r, "<think></think", FINISH_LENGTH);
    add_token(r, o->choices.at, '>');
    const json_t *body = parsed(whole_response(r, o));
    assert_json(at(body, "choices.0.message.reasoning"), "`</think>`");
    assert_json(at(body, "usage.completion_tokens_details.reasoning_tokens"), "9");
}
END_TEST

START_TEST(nothing_is_sent_that_a_stop_string_may_take_back)
{
    const api_request *r = request_for(test_front(QWEN, NULL), "{" HI ",`stop`:`k>END`}", NULL);
    outcome *o = scripted(r, "<think>so</think>END", FINISH_STOP);
    o->choices.at[0].stop_string = 0;
    buf_truncate(&o->choices.at[0].text, strlen("<think>so</thin"));
    const char *events = streamed_response(r, o, UINT64_MAX, 4);
    assert_rebuilds(events,
                    quoted("{`choices`:[{`index`:0,`message`:{`content`:``,`reasoning`:`so`,"
                           "`tool_calls`:[]},`finish_reason`:`stop`}]}"),
                    "stopped");
    ck_assert_ptr_nonnull(strstr(events, quoted("`stop_reason`:`k>END`")));
}
END_TEST

static const char *call_id(const char *members, const char *path)
{
    const api_request *r = request_for(test_front(QWEN, NULL), quoted("{%s}", members), NULL);
    const outcome *o = scripted(r, QWEN_CALL("f", "{}") "\n" QWEN_CALL("f", "{}"), FINISH_STOP);
    return json_string_value(at(parsed(whole_response(r, o)), path));
}

START_TEST(call_ids_follow_from_the_prompt_and_the_calls_place)
{
    const char *two = HI "," TOOL ",`n`:2", *first = "choices.0.message.tool_calls.0.id";
    const char *id = call_id(two, first);
    ck_assert_str_eq(id, call_id(HI "," TOOL ",`seed`:5", first));
    ck_assert_str_ne(id, call_id(two, "choices.0.message.tool_calls.1.id"));
    ck_assert_str_ne(id, call_id(two, "choices.1.message.tool_calls.0.id"));
    ck_assert_str_ne(id, call_id("`messages`:[{`role`:`user`,`content`:`ho`}]," TOOL, first));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_script_gives_its_message_streamed_or_not, 0, COUNT_OF(scripts));
    tcase_add_test(tests, any_jumble_of_markers_is_the_same_streamed_or_not);
    tcase_add_loop_test(tests, a_raw_string_is_sent_as_it_comes, 0, 2);
    tcase_add_test(tests, a_marker_spelled_in_plain_tokens_does_not_end_reasoning);
    tcase_add_test(tests, nothing_is_sent_that_a_stop_string_may_take_back);
    tcase_add_test(tests, call_ids_follow_from_the_prompt_and_the_calls_place);
}
