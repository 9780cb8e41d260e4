/* The dialects that show an answer as parts, on answers that no grammar would allow too. */
#include "request/footprint.h"
#include "request/output.h"
#include "tests/request/fixture.h"

#define CALL_F(arguments) QWEN_CALL("f", arguments)

static const char *const bodies[] = {
    "{`input`:`hi`,`tools`:[{`type`:`function`,`name`:`f`}]}",
    "{" HI ",`tools`:[{`name`:`f`,`input_schema`:{}}]}",
};

static const char *const scripts[] = {
    "",
    "<think>a\n</think>",
    "<think>a</think>b" CALL_F("{`x`:1}") "c" CALL_F("{}") "d",
    CALL_F("{`x`:1,`x`:[2e3,`\\u0000`,12345678901234567890123]}"),
    CALL_F("{]]}") CALL_F("{`x`:`]},\\``}"),
    "<tool_call>\n{`name`: `f`, `arguments`: {`x`:[1,{`y`:tr",
};

static void assert_shows(const char *response, const buf *output)
{
    saved_response saved;
    diag err;
    ck_assert_msg(saved_response_read(span_of(response), &saved, &err) == OK, "%s: %s", err.message,
                  response);
    ck_assert_str_eq(buf_span(&saved.output).at, output->at);
    saved_response_free(&saved);
}

START_TEST(a_response_shows_the_signed_output_however_it_is_streamed)
{
    static const finish_reason finishes[] = {FINISH_STOP, FINISH_LENGTH, FINISH_CANCELLED};
    static const uint64_t cuts[] = {0, 0x0101010101010101, UINT64_MAX};
    const api_request *r = request_for(test_front(QWEN, NULL), bodies[_i % 2], NULL);
    for (size_t i = 0; i < COUNT_OF(finishes); i++) {
        const outcome *o = scripted(r, scripts[_i / 2], finishes[i]);
        buf output = {0};
        output_write(&output, r, o);
        assert_shows(whole_response(r, o), &output);
        for (size_t k = 0; k < COUNT_OF(cuts); k++)
            assert_shows(streamed_response(r, o, cuts[k], k), &output);
        buf_free(&output);
    }
}
END_TEST

START_TEST(the_footprint_covers_all_that_a_stream_repeats)
{
    const api_request *r = request_for(test_front(QWEN, NULL), bodies[_i % 2], NULL);
    buf script = {0};
    for (size_t i = 0; i < (_i < 2 ? 300 : 40000); i++)
        buf_add_text(&script, _i < 2 ? CALL_F("{}") : "\x01");
    const outcome *o = scripted(r, script.at, FINISH_STOP);
    ck_assert_uint_le(strlen(streamed_response(r, o, 0, 0)), response_length(r, o));
    buf_free(&script);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_response_shows_the_signed_output_however_it_is_streamed, 0,
                        2 * COUNT_OF(scripts));
    tcase_add_loop_test(tests, the_footprint_covers_all_that_a_stream_repeats, 0, 4);
}
