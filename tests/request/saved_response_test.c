#include "request/output.h"
#include "tests/request/fixture.h"

static const struct {
    template_kind kind;
    const char *members, *script, *output;
} answers[] = {
    {PLAIN, "`prompt`:[`é`,`b`],`echo`:true,`logprobs`:1", "\t😀\xff",
     "{`choices`:[{`index`:0,`text`:`é\\t😀\uFFFD`,`finish_reason`:`stop`},"
     "{`index`:1,`text`:`b\\t😀\uFFFD`,`finish_reason`:`stop`}]}"},
    {QWEN, HI "," TOOL ",`stream_options`:{`include_usage`:true}",
     "<think>hm</think>So" QWEN_CALL("f", "{`x`: 1}"),
     "{`choices`:[{`index`:0,`message`:{`content`:`So`,`reasoning`:`hm`,`tool_calls`:[{`id`:"
     "`%s`,`name`:`f`,`arguments`:`{\\`x\\`: 1}`}]},`finish_reason`:`tool_calls`}]}"},
};

static const char *replaced(const char *text, const char *old, const char *new)
{
    buf out = {0};
    const char *found;
    old = quoted("%s", old);
    ck_assert_msg(strstr(text, old), "no %s in %.900s", old, text);
    for (; (found = strstr(text, old)); text = found + strlen(old))
        buf_printf(&out, "%.*s%s", (int)(found - text), text, new);
    const char *result = quoted("%s%s", out.at, text);
    buf_free(&out);
    return result;
}

static const char *dumped(const json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags);
    const char *result = quoted("%s", text);
    free(text);
    return result;
}

START_TEST(the_signed_output_is_rebuilt_however_a_response_was_saved)
{
    const api_request *r =
        request_for(test_front(answers[_i].kind, NULL), quoted("{%s}", answers[_i].members), NULL);
    const outcome *o = scripted(r, answers[_i].script, FINISH_STOP);
    buf output = {0};
    output_write(&output, r, o);
    const char *whole = whole_response(r, o), *events = streamed_response(r, o, UINT64_MAX, 0);
    span call_id = json_span(at(parsed(whole), "choices.0.message.tool_calls.0.id"));
    ck_assert_str_eq(output.at, quoted(answers[_i].output, call_id.at));

    const char *pretty = dumped(parsed(whole), JSON_INDENT(2) | JSON_SORT_KEYS | JSON_ENSURE_ASCII);
    const char *forms[] = {
        whole,
        quoted("\xef\xbb\xbf%s\r\n", replaced(pretty, "\n", "\r\n")),
        replaced(whole, "`stop_reason`", "`added_by_a_client`:null,`stop_reason`"),
        events,
        quoted("\xef\xbb\xbf: keep-alive\r\n\r\n%s", replaced(events, "\n", "\r\n")),
        replaced(events, "\n\ndata: [DONE]\n\n", ""),
        replaced(events, "data: ", "event: message\ndata:"),
        replaced(replaced(events, "data: [DONE]", ""), "data: ", ""),
        dumped(chunks_of(events), JSON_INDENT(1)),
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        saved_response saved;
        diag err;
        ck_assert_msg(saved_response_read(span_of(forms[i]), &saved, &err) == OK, "form %zu: %s", i,
                      err.message);
        ck_assert_str_eq(saved.output.at, output.at);
        ck_assert_str_eq(saved.id, "receipt-1");
        assert_json(saved.audit, test_audit);
        saved_response_free(&saved);
    }
    buf_free(&output);
}
END_TEST

static const struct {
    bool streamed;
    const char *old, *new;
} forgeries[] = {
    {false, "`So`", "`No`"},
    {false, "`hm`", "`ha`"},
    {false, "`name`:`f`", "`name`:`g`"},
    {false, ": 1}", ": 2}"},
    {false, "`id`:`call_", "`id`:`call_0"},
    {false, "`finish_reason`:`tool_calls`", "`finish_reason`:`stop`"},
    {false, "`refusal`:null", "`refusal`:`no`"},
    {false, "`role`:`assistant`", "`role`:`user`"},
    {false, "`refusal`:null", "`reasoning_content`:`other`"},
    {false, "`logprobs`:null", "`text`:`other`"},
    {false, "`logprobs`:null", "`delta`:{`content`:`other`}"},
    /* Each of these joins up to the true text, though a reader would see another. */
    {false, "`choices`:[{`index`:0,`message`:{`role`:`assistant`,`content`:`So`",
     "`choices`:[{`index`:0,`message`:{`content`:`S`}},{`index`:0,`message`:{`content`:`o`"},
    {false, "`tool_calls`:[{", "`tool_calls`:[{`function`:{`name`:``}},{`index`:0,"},
    {true, "`content`:`S`", "`content`:`N`"},
    {true, "`finish_reason`:null", "`finish_reason`:`stop`"},
};

START_TEST(no_change_to_the_answer_goes_unnoticed)
{
    const api_request *r =
        request_for(test_front(QWEN, NULL), quoted("{%s}", answers[1].members), NULL);
    const outcome *o = scripted(r, answers[1].script, FINISH_STOP);
    const char *text =
        forgeries[_i].streamed ? streamed_response(r, o, UINT64_MAX, 0) : whole_response(r, o);
    saved_response saved;
    buf output = {0};
    diag err;
    output_write(&output, r, o);
    status s = saved_response_read(span_of(replaced(text, forgeries[_i].old, forgeries[_i].new)),
                                   &saved, &err);
    if (s == OK)
        ck_assert_str_ne(saved.output.at, output.at);
    else
        ck_assert_msg(s == ERR_CHECK_FAILED, "%s", err.message);
    saved_response_free(&saved);
    buf_free(&output);
}
END_TEST

static const struct {
    const char *text, *words;
} strays[] = {
    {"", "no choices"},
    {"{`choices`:[]}", "no choices"},
    {"{`error`:{`message`:`no`}}", "only an error"},
    {"{\n`choices`: [,\n}", "line 2"},
    {"data: {`choices`:[]}\n\ndata: {`cho", "line 3"},
    {"{`choices`:[{}]}", "choices[0]"},
    {"{`choices`:[{`text`:``,`index`:-1}]}", "index"},
    {"{`id`:`a`,`choices`:[]}\n{`id`:`b`,`choices`:[]}", "second response"},
};

START_TEST(what_is_no_response_is_refused_with_its_place)
{
    saved_response saved;
    diag err;
    assert_fails(saved_response_read(span_of(quoted("%s", strays[_i].text)), &saved, &err),
                 ERR_BAD_INPUT, strays[_i].words);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_signed_output_is_rebuilt_however_a_response_was_saved, 0,
                        COUNT_OF(answers));
    tcase_add_loop_test(tests, no_change_to_the_answer_goes_unnoticed, 0, COUNT_OF(forgeries));
    tcase_add_loop_test(tests, what_is_no_response_is_refused_with_its_place, 0, COUNT_OF(strays));
}
