/* The dialects that show an answer as parts, on answers that no grammar would allow too. */
#include "base/json_field.h"
#include "request/dialect/messages_input.h"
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

/* These say nothing of the answer, or repeat the request. */
static const char not_the_answer[] =
    "usage, audit, model, created_at, sequence_number, object, metadata, temperature, top_p, "
    "instructions, max_output_tokens, parallel_tool_calls, reasoning, format, tool_choice, tools";

typedef struct {
    json_t *saved;
    saved_response original;
    size_t edits;
} forgery;

static void assert_noticed(forgery *f, const char *place)
{
    saved_response read;
    diag err;
    const char *text = written(f->saved);
    if (saved_response_read(span_of(text), &read, &err) == OK)
        ck_assert_msg(!span_equal(buf_span(&read.output), buf_span(&f->original.output)) ||
                          strcmp(read.id, f->original.id) != 0,
                      "an edit of %s passes", place);
    saved_response_free(&read);
    f->edits++;
}

static json_t *edited(const json_t *value)
{
    return json_is_number(value) ? json_real(json_number_value(value) + 1)
                                 : json_sprintf("%s ", json_span(value).at);
}

/* Changes each plain value in turn, and takes each item out. */
static void edit_each(forgery *f, json_t *value, const char *place)
{
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        const char *key = json_object_iter_key(at);
        json_t *old = json_object_iter_value(at);
        if (word_listed(not_the_answer, span_of(key)))
            continue;
        if (json_is_object(old) || json_is_array(old)) {
            edit_each(f, old, quoted("%s.%s", place, key));
            continue;
        }
        json_incref(old);
        json_object_iter_set_new(value, at, edited(old));
        assert_noticed(f, quoted("%s.%s", place, key));
        json_object_iter_set_new(value, at, old);
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        json_t *old = json_incref(json_array_get(value, i));
        edit_each(f, old, quoted("%s.%zu", place, i));
        json_array_remove(value, i);
        if (value != f->saved || json_member(old, "delta")) /* other events only repeat */
            assert_noticed(f, quoted("%s.%zu", place, i));
        json_array_insert_new(value, i, old);
    }
}

START_TEST(no_edit_of_what_shows_the_answer_goes_unnoticed)
{
    const api_request *r = request_for(test_front(QWEN, NULL), bodies[_i % 2], NULL);
    const outcome *o = scripted(r, "<think>a</think>b" CALL_F("{`x`:[1,`y`]}"), FINISH_STOP);
    const char *sent = _i < 2 ? whole_response(r, o) : streamed_response(r, o, 0, 0);
    forgery f = {.saved = _i < 2 ? json_loads(sent, 0, NULL) : json_array()};
    for (const char *at = sent; (at = strstr(at, "data: {")); at++)
        json_array_append_new(f.saved, json_loads(at + 6, JSON_DISABLE_EOF_CHECK, NULL));
    diag err;
    ck_assert_int_eq(saved_response_read(span_of(written(f.saved)), &f.original, &err), OK);
    edit_each(&f, f.saved, "");
    ck_assert_uint_gt(f.edits, 15);
    saved_response_free(&f.original);
    json_decref(f.saved);
}
END_TEST

START_TEST(an_input_that_nests_too_deep_is_left_to_audit)
{
    const api_request *r = request_for(test_front(QWEN, NULL), bodies[1], NULL);
    buf script = {0}, output = {0};
    buf_add_text(&script, "<tool_call>\n{`name`: `f`, `arguments`: {`x`:");
    for (int depth = 1; depth < MESSAGES_MAX_INPUT_DEPTH + _i; depth++)
        buf_add_char(&script, '[');
    const outcome *o = scripted(r, script.at, FINISH_LENGTH);
    ck_assert_uint_eq(json_object_size(at(parsed(whole_response(r, o)), "content.0.input")), !_i);
    output_write(&output, r, o);
    assert_shows(whole_response(r, o), &output);
    buf_free(&script);
    buf_free(&output);
}
END_TEST

START_TEST(growing_arguments_give_each_input_and_a_string_is_not_parsed_again)
{
    const char *text = quoted("{`a`:[1, {`b`:`]\\\\`}],`c`:true,`d`:`\\`%0999d`}", 0);
    input_reader reader = {0};
    for (size_t n = 0; n <= strlen(text); n++) {
        json_t *got = input_read(&reader, (span){text, n}),
               *want = messages_input_of((span){text, n});
        ck_assert_msg(json_equal(got, want), "at %zu", n);
        json_decref(got);
        json_decref(want);
    }
    ck_assert_uint_lt(reader.parsed, 4 * strlen(text));
    input_reader_free(&reader);
}
END_TEST

START_TEST(snapshots_cannot_cost_more_than_their_file_accounts_for)
{
    buf file = {0};
    buf_add_text(&file, "{`type`:`message_start`,`message`:{}}\n{`type`:`content_block_start`,"
                        "`index`:0,`content_block`:{`type`:`tool_use`,`input`:{}}}\n");
    for (int i = 0; i < 999; i++)
        buf_printf(&file,
                   "{`type`:`content_block_delta`,`index`:0,`delta`:{`type`:`input_json_delta`,"
                   "`partial_json`:`%1$50s`}}\n{`type`:`input_json`,`partial_json`:`%1$50s`,"
                   "`snapshot`:{}}\n",
                   i ? "" : "{");
    saved_response saved;
    diag err;
    assert_fails(saved_response_read(span_of(quoted("%s", file.at)), &saved, &err), ERR_BAD_INPUT,
                 "too long to check");
    buf_free(&file);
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
    tcase_add_loop_test(tests, no_edit_of_what_shows_the_answer_goes_unnoticed, 0, 4);
    tcase_add_loop_test(tests, an_input_that_nests_too_deep_is_left_to_audit, 0, 2);
    tcase_add_test(tests, growing_arguments_give_each_input_and_a_string_is_not_parsed_again);
    tcase_add_test(tests, snapshots_cannot_cost_more_than_their_file_accounts_for);
    tcase_add_loop_test(tests, the_footprint_covers_all_that_a_stream_repeats, 0, 4);
}
