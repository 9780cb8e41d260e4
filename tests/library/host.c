#include "tests/library/host.h"

#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/service/ascii_model.h"

static json_t *parsed; /* keeps what `take` returned, until the test ends */

void set_up(void)
{
    parsed = json_array();
    setenv("VERBATIM_STORE", scratch_path("store"), 1);
    ascii_model_write();
    ck_assert_int_eq(chdir(scratch_path(".")), 0);
}

void tear_down(void)
{
    json_decref(parsed);
}

json_t *take(char *text)
{
    diag err;
    json_t *value;
    ck_assert_ptr_nonnull(text);
    assert_ok(json_parse(span_of(text), 0, &value, &err));
    json_array_append_new(parsed, value);
    verbatim_free(text);
    return value;
}

void expect_error(int got, char **error, int wanted, const char *words)
{
    ck_assert_int_eq(got, wanted);
    const char *message = json_member_text(json_member(take(*error), "error"), "message");
    ck_assert_msg(strstr(message, words), "no \"%s\" in: %s", words, message);
}

char *program_says(const char *arguments)
{
    char *line = str_format("'%s' %s 2>/dev/null", PROGRAM, arguments);
    FILE *output = popen(line, "re"); // NOLINT(bugprone-command-processor)
    buf text = {0};
    for (int c; (c = getc(output)) != EOF;)
        buf_add_char(&text, (char)c);
    pclose(output);
    ck_assert_msg(text.n, "%s printed nothing", line);
    buf_truncate(&text, text.n - 1);
    free(line);
    return buf_release(&text);
}

void save(const char *name, char *text)
{
    diag err;
    assert_ok(file_write(name, span_of(text), 0600, &err));
    free(text);
}

verbatim_model *open_model(void)
{
    verbatim_model *model;
    char *error;
    succeeds(verbatim_open("{\"model\":\"model\",\"threads\":1}", &model, &error));
    return model;
}

verbatim_request *submit(verbatim_model *model, const char *body)
{
    verbatim_request *request;
    char *error;
    succeeds(verbatim_submit(model, body, NULL, &request, &error));
    return request;
}

char *read_to_end(verbatim_request *request)
{
    buf lines = {0};
    char *message, *error;
    for (int s; (s = verbatim_read(request, -1, &message, &error)) != VERBATIM_END;) {
        succeeds(s);
        buf_printf(&lines, "%s%s", lines.n ? "\n" : "", message);
        verbatim_free(message);
    }
    ck_assert(!message && !error);
    verbatim_release(request);
    return buf_release(&lines);
}

char *answer_once(const char *body)
{
    verbatim_model *model = open_model();
    char *lines = read_to_end(submit(model, body));
    verbatim_close(model);
    return lines;
}

const char *of_choice(const json_t *message, const char *key)
{
    return json_member_text(json_array_get(json_member(message, "choices"), 0), key);
}

void expect_receipts(const char *status_name, int count)
{
    char *report, *error;
    succeeds(verbatim_verify(NULL, &report, &error));
    const json_t *statuses = json_member(take(report), "statuses");
    ck_assert_int_eq(json_integer_value(json_member(statuses, status_name)), count);
    succeeds(verbatim_replay("{\"all\":true}", NULL, &error));
}
