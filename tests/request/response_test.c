#include <math.h>

#include "app/server/http/sse.h"
#include "request/error.h"
#include "tests/request/fixture.h"

static const api_request *plain(const char *members)
{
    return request_for(test_front(PLAIN, NULL), quoted("{%s}", members), NULL);
}

static const json_t *answer(const char *members, const char *script)
{
    const api_request *r = plain(members);
    return parsed(whole_response(r, scripted(r, script, FINISH_STOP)));
}

START_TEST(a_chat_response_has_this_shape)
{
    const api_request *r = plain(HI);
    const outcome *o = scripted(r, "ok</s>", FINISH_STOP);
    ck_assert_str_eq(
        whole_response(r, o),
        quoted("{`id`:`receipt-1`,`object`:`chat.completion`,`created`:1700000000,`model`:`tiny`,"
               "`choices`:[{`index`:0,`message`:{`role`:`assistant`,`content`:`ok`,`refusal`:null},"
               "`logprobs`:null,`finish_reason`:`stop`,`stop_reason`:null,`fingerprint`:`%s`}],"
               "`usage`:{`prompt_tokens`:19,`completion_tokens`:3,`total_tokens`:22},"
               "`audit`:{`id`:`receipt-1`}}",
               digest_hex(trace_fingerprint(&o->choices.at[0].rows)).text));
}
END_TEST

START_TEST(choices_go_by_prompt_then_sample)
{
    const json_t *body =
        answer("`prompt`:[`a`,[98,99]],`n`:2,`echo`:true,`return_token_ids`:true", "!</s>");
    assert_json(at(body, "choices.1.text"), "`a!`");
    assert_json(at(body, "choices.2.text"), "`bc!`");
    assert_json(at(body, "choices.3.index"), "3");
    assert_json(at(body, "choices.3.prompt_token_ids"), "[98,99]");
    assert_json(at(body, "choices.3.token_ids"), "[33,257]");
    assert_json(at(body, "usage"), "{`prompt_tokens`:4,`completion_tokens`:8,`total_tokens`:12}");
}
END_TEST

/* lm-evaluation-harness counts on an entry for each prompt token, and one for EOS. */
START_TEST(echo_scores_every_prompt_token_but_the_first)
{
    const json_t *got = at(answer("`prompt`:`éA`,`echo`:true,`logprobs`:1", "z</s>"), "choices.0");
    assert_json(at(got, "text"), "`éAz`");
    assert_json(at(got, "logprobs"),
                "{`tokens`:[`<s>`,`bytes:\\\\xc3`,`bytes:\\\\xa9`,`A`,`z`,`</s>`],"
                "`token_logprobs`:[null,-0.5,-0.5,-0.5,-0.5,-0.5],"
                "`top_logprobs`:[null,{`A`:-0.125,`bytes:\\\\xc3`:-0.5},"
                "{`A`:-0.125,`bytes:\\\\xa9`:-0.5},{`A`:-0.125},{`A`:-0.125,`z`:-0.5},"
                "{`A`:-0.125,`</s>`:-0.5}],`text_offset`:[0,0,0,1,2,3]}");
    ck_assert_int_eq(json_span(at(got, "prompt_fingerprint")).n, 64);
    assert_json(at(got, "prompt_logprobs"), "absent");
}
END_TEST

START_TEST(prompt_logprobs_have_vllms_shape)
{
    assert_json(at(answer("`prompt`:[97,98],`prompt_logprobs`:1,`echo`:true,`logprobs`:3", ""),
                   "choices.0.prompt_logprobs"),
                "[null,{`65`:{`logprob`:-0.125,`rank`:1,`decoded_token`:`A`},"
                "`98`:{`logprob`:-0.5,`rank`:30,`decoded_token`:`b`}}]");
    ck_assert_int_eq(json_array_size(at(answer(HI ",`prompt_logprobs`:0", ""), "prompt_logprobs")),
                     19);
}
END_TEST

START_TEST(chat_logprobs_carry_raw_bytes)
{
    const char *members = HI ",`logprobs`:true,`top_logprobs`:1";
    assert_json(at(answer(members, "é"), "choices.0.logprobs.content.1"),
                "{`token`:`bytes:\\\\xa9`,`logprob`:-0.5,`bytes`:[169],"
                "`top_logprobs`:[{`token`:`A`,`logprob`:-0.125,`bytes`:[65]}]}");
    assert_json(at(answer(quoted("%s,`return_tokens_as_token_ids`:true", members), "a"),
                   "choices.0.logprobs.content.0.token"),
                "`token_id:97`");
}
END_TEST

START_TEST(tokens_that_look_alike_get_their_own_keys)
{
    const api_request *r = plain("`prompt`:`a`,`logprobs`:2");
    outcome *o = scripted(r, "", FINISH_LENGTH);
    add_token(r, o->choices.at, PADDED);
    o->choices.at[0].rows.top.at[0].token = PADDED + 1;
    o->choices.at[0].rows.top.at[1] = (scored_token){0, -INFINITY};
    assert_json(at(parsed(whole_response(r, o)), "choices.0.logprobs.top_logprobs.0"),
                "{`token_id:263`:-0.125,`bytes:\\\\x00`:-9999.0,``:-0.5}");
}
END_TEST

START_TEST(a_request_cancelled_while_its_prompt_is_scored_still_renders)
{
    const api_request *r = plain("`prompt`:`ab`,`echo`:true,`logprobs`:1,`prompt_logprobs`:1,"
                                 "`return_token_ids`:true");
    outcome o = outcome_for(&r->job);
    o.choices.at[0].finish = FINISH_CANCELLED;
    const json_t *got = at(parsed(whole_response(r, &o)), "choices.0");
    assert_json(at(got, "finish_reason"), "`cancelled`");
    assert_json(at(got, "logprobs.token_logprobs"), "[null]");
    outcome_free(&o);
}
END_TEST

static const struct {
    const char *members, *list;
} lists[] = {
    {HI ",`logprobs`:true,`top_logprobs`:2", "choices.0.logprobs.content"},
    {HI ",`return_token_ids`:true", "choices.0.token_ids"},
    {HI ",`return_token_ids`:true", "prompt_token_ids"},
    {HI ",`prompt_logprobs`:1", "prompt_logprobs"},
    {"`prompt`:`ab`,`echo`:true,`logprobs`:2", "choices.0.logprobs.top_logprobs"},
    {"`prompt`:`ab`,`echo`:true,`logprobs`:0", "choices.0.logprobs.text_offset"},
};

START_TEST(a_streams_lists_add_up_to_the_whole_responses)
{
    const api_request *r = plain(lists[_i].members);
    const outcome *o = scripted(r, "a日b</s>", FINISH_STOP);
    const json_t *want = at(parsed(whole_response(r, o)), lists[_i].list), *chunk;
    ck_assert_int_gt(json_array_size(want), 2);
    for (uint64_t cuts = 0; cuts < 32; cuts++) {
        const json_t *chunks = chunks_of(streamed_response(r, o, cuts, 0));
        json_t *joined = json_array();
        size_t i;
        json_array_foreach (chunks, i, chunk)
            json_array_extend(joined, (json_t *)at(chunk, lists[_i].list));
        ck_assert_str_eq(written(joined), written(want));
        json_decref(joined);
    }
}
END_TEST

/* `vllm bench serve` times the first chunk, and reads usage only from one with no choices. */
START_TEST(a_stream_starts_with_text_and_ends_with_usage_and_audit)
{
    const api_request *r = plain(HI ",`stream`:true,`stream_options`:{`include_usage`:true}");
    const json_t *chunks =
        chunks_of(streamed_response(r, scripted(r, "éab", FINISH_LENGTH), UINT64_MAX, 0));
    ck_assert_int_eq(json_array_size(chunks), 4);
    assert_json(at(chunks, "0"),
                "{`id`:`receipt-1`,`object`:`chat.completion.chunk`,`created`:1700000000,`model`:"
                "`tiny`,`choices`:[{`index`:0,`delta`:{`role`:`assistant`,`content`:`é`},"
                "`logprobs`:null,`finish_reason`:null}],`usage`:null}");
    assert_json(at(chunks, "2.choices.0.delta"), "{`content`:`b`}");
    assert_json(at(chunks, "2.choices.0.finish_reason"), "`length`");
    assert_json(at(chunks, "2.audit"), "absent");
    assert_json(at(chunks, "3.choices"), "[]");
    assert_json(at(chunks, "3.usage.completion_tokens"), "4");
    assert_json(at(chunks, "3.audit"), test_audit);
}
END_TEST

START_TEST(the_last_finish_waits_for_the_receipt)
{
    const api_request *r = plain("`prompt`:`a`,`n`:2");
    const outcome *o = scripted(r, "b", FINISH_LENGTH);
    response_stream *s = response_stream_new(r, &test_head);
    event_list out = {0};
    response_stream_update(s, o, 1, &out);
    size_t first = out.json.n;
    response_stream_update(s, o, 1, &out);
    response_stream_update(s, o, 0, &out);
    ck_assert(first > 0 && out.json.n == first);
    response_stream_end(s, o, span_of(test_audit), &out);
    const json_t *chunks = chunks_of(as_served(&out));
    assert_json(at(chunks, "0.audit"), "absent");
    assert_json(at(chunks, "1.choices.0.index"), "0");
    assert_json(at(chunks, "1.audit"), test_audit);
    response_stream_free(s);
}
END_TEST

START_TEST(errors_have_openais_shape_and_a_status)
{
    diag err;
    buf out = {0};
    diag_field(&err, "n", "too \"many\"");
    api_error e = api_error_from(&err);
    ck_assert_int_eq(e.http_status, 400);
    api_error_write(&out, &e, parsed("7"));
    ck_assert_str_eq(out.at, quoted("{`custom_id`:7,`error`:{`message`:`too \\`many\\``,"
                                    "`type`:`invalid_request_error`,`param`:`n`,`code`:null}}"));
    diag_set(&err, ERR_UNAVAILABLE, "full");
    e = api_error_from(&err);
    ck_assert_int_eq(e.http_status, 503);
    buf_truncate(&out, 0);
    api_error_write(&out, &e, NULL);
    buf event = {0};
    sse_add(&event, buf_span(&out));
    ck_assert_str_eq(event.at, quoted("data: {`error`:{`message`:`full`,`type`:`server_error`,"
                                      "`param`:null,`code`:null}}\n\n"));
    buf_free(&event);
    buf_free(&out);
}
END_TEST

START_TEST(an_errors_code_follows_its_reason_and_not_its_words)
{
    diag err;
    diag_field(&err, "route", "there is no route \"the context length of\"");
    ck_assert_ptr_null(api_error_from(&err).code);
    diag_because(&err, REASON_CONTEXT_EXCEEDED);
    diag_prefix(&err, "line 1");
    ck_assert_str_eq(api_error_from(&err).code, "context_length_exceeded");
    diag_set(&err, ERR_UNAVAILABLE, "full");
    ck_assert_ptr_null(api_error_from(&err).code);
}
END_TEST

START_TEST(events_are_framed_with_their_names)
{
    event_list events = {0};
    buf_add_text(event_begin(&events, "first"), "{}");
    buf_add_text(event_begin(&events, NULL), "[1]");
    ck_assert_str_eq(as_served(&events), "event: first\ndata: {}\n\ndata: [1]\n\ndata: [DONE]\n\n");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_chat_response_has_this_shape);
    tcase_add_test(tests, choices_go_by_prompt_then_sample);
    tcase_add_test(tests, echo_scores_every_prompt_token_but_the_first);
    tcase_add_test(tests, prompt_logprobs_have_vllms_shape);
    tcase_add_test(tests, chat_logprobs_carry_raw_bytes);
    tcase_add_test(tests, tokens_that_look_alike_get_their_own_keys);
    tcase_add_test(tests, a_request_cancelled_while_its_prompt_is_scored_still_renders);
    tcase_add_loop_test(tests, a_streams_lists_add_up_to_the_whole_responses, 0, COUNT_OF(lists));
    tcase_add_test(tests, a_stream_starts_with_text_and_ends_with_usage_and_audit);
    tcase_add_test(tests, the_last_finish_waits_for_the_receipt);
    tcase_add_test(tests, errors_have_openais_shape_and_a_status);
    tcase_add_test(tests, an_errors_code_follows_its_reason_and_not_its_words);
    tcase_add_test(tests, events_are_framed_with_their_names);
}
