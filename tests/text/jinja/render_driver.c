/* Renders chat templates for the tests that compare them with Jinja2.
 *
 * Reads a JSON array of {config, inputs: [{messages, tools, ...}]} from the file named, and prints
 * one line for each input: {text} or {error, unsupported}. */
#include <stdio.h>

#include "base/json_read.h"
#include "base/json_write.h"
#include "text/jinja/chat_template.h"

static void print_rendering(const chat_template *t, const json_t *request)
{
    chat_input input = {
        .messages = json_member(request, "messages"),
        .tools = json_member(request, "tools"),
        .documents = json_member(request, "documents"),
        .kwargs = json_member(request, "kwargs"),
        .add_generation_prompt = json_is_true(json_member(request, "add_generation_prompt")),
        .continue_final_message = json_is_true(json_member(request, "continue_final_message")),
        .clock_unix_ms = json_integer_value(json_member(request, "clock")),
    };
    chat_prompt prompt = {0};
    buf line = {0};
    diag err;
    jw_object(&line, NULL);
    if (chat_template_render(t, &input, &prompt, &err) == OK) {
        jw_span(&line, "text", buf_span(&prompt.text));
    } else {
        jw_text(&line, "error", err.message);
        jw_bool(&line, "unsupported", err.code == ERR_BAD_MODEL);
    }
    jw_object_end(&line);
    puts(line.at);
    chat_prompt_free(&prompt);
    buf_free(&line);
}

int main(int argc, char **argv)
{
    json_t *cases;
    diag err = {.message = "usage: jinja_render_driver CASES.json"};
    if (argc != 2 || json_parse_file(argv[1], (size_t)1 << 30, 0, &cases, &err) != OK) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *item = json_array_get(cases, i), *inputs = json_member(item, "inputs");
        chat_template *t = chat_template_new(json_member(item, "config"), (span){0});
        for (size_t j = 0; j < json_array_size(inputs); j++)
            print_rendering(t, json_array_get(inputs, j));
        chat_template_free(t);
    }
    json_decref(cases);
    return 0;
}
