#include "text/jinja/chat_template.h"

#include <pthread.h>
#include <time.h>

#include "base/json_read.h"
#include "base/mem.h"
#include "base/random.h"
#include "tests/support/support.h"

static diag err;
static chat_prompt out;
static chat_input input;
static chat_template *loaded;
static json_t *parsed_so_far;

static void set_up(void)
{
    parsed_so_far = json_array();
}

static void tear_down(void)
{
    chat_prompt_free(&out);
    chat_template_free(loaded);
    json_decref(parsed_so_far);
    loaded = NULL;
    input = (chat_input){0};
}

/* The result lasts until the test ends. */
static json_t *parsed(const char *text)
{
    json_t *json;
    assert_ok(json_parse(span_of(text), 0, &json, &err));
    json_array_append_new(parsed_so_far, json);
    return json;
}

static void load(const char *config, span file)
{
    chat_template_free(loaded);
    loaded = chat_template_new(config ? parsed(config) : NULL, file);
}

static status render_loaded(void)
{
    if (!input.messages)
        input.messages = parsed("[{\"role\": \"user\", \"content\": \"Hi \"}]");
    chat_prompt_free(&out);
    return chat_template_render(loaded, &input, &out, &err);
}

static status render(const char *source)
{
    load(NULL, span_of(source));
    return render_loaded();
}

static void assert_text(status result, const char *text)
{
    ck_assert_msg(result == OK, "%s", err.message);
    ck_assert_str_eq(buf_span(&out.text).at, text);
}

START_TEST(special_tokens_are_strings_or_objects)
{
    load("{\"bos_token\": {\"content\": \"<s>\"}, \"eos_token\": \"</s>\", \"pad_token\": null,"
         "\"add_bos_token\": true, \"chat_template\":"
         "\"{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ add_bos_token }}\"}",
         (span){0});
    assert_text(render_loaded(), "<s></s>");
    ck_assert_str_eq(chat_template_bos(loaded), "<s>");
    ck_assert_str_eq(chat_template_eos(loaded), "</s>");
    input.kwargs = parsed("{\"bos_token\": \"B\"}");
    assert_text(render_loaded(), "B</s>");
}
END_TEST

START_TEST(tools_choose_among_named_templates_unless_there_is_a_file)
{
    const char *config = "{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"T\"},"
                         "{\"name\": \"default\", \"template\": \"D\"}]}";
    load(config, (span){0});
    assert_text(render_loaded(), "D");
    input.tools = parsed("[]");
    assert_text(render_loaded(), "T");
    ck_assert_str_eq(chat_template_source(loaded, true), "T");
    load(config, span_of("\xef\xbb\xbf"
                         "F\r\n"));
    assert_text(render_loaded(), "F");
}
END_TEST

START_TEST(a_missing_or_broken_template_fails_only_when_rendered)
{
    load("{\"eos_token\": \"E\"}", (span){0});
    ck_assert_str_eq(chat_template_eos(loaded), "E");
    ck_assert_ptr_null(chat_template_bos(loaded));
    ck_assert_ptr_null(chat_template_source(loaded, false));
    assert_fails(render_loaded(), ERR_BAD_MODEL, "no default chat template");
    assert_fails(render("a\n{% if x %}\n{% endfor %}"), ERR_BAD_MODEL, "line 3: expected endif");
    assert_fails(render("a\xff"), ERR_BAD_MODEL, "not UTF-8");
}
END_TEST

START_TEST(rendering_replaces_and_a_failure_changes_nothing)
{
    assert_text(render("a{{ raise_exception('Roles must alternate') if tools }}"), "a");
    assert_text(chat_template_render(loaded, &input, &out, &err), "a");
    input.tools = parsed("[1]");
    assert_fails(chat_template_render(loaded, &input, &out, &err), ERR_BAD_INPUT,
                 "Roles must alternate");
    ck_assert_str_eq(out.text.at, "a");
    assert_fails(render("\n{{ 'a' + messages[0].name }}"), ERR_BAD_INPUT,
                 "line 2: 'name' is undefined");
    input.kwargs = parsed("{\"messages\": []}");
    assert_fails(render("a"), ERR_BAD_INPUT, "may not set 'messages'");
}
END_TEST

START_TEST(the_clock_is_the_given_one_in_utc)
{
    setenv("TZ", "EAST-9", 1);
    tzset();
    input.clock_unix_ms = 1709251199250;
    assert_text(render("{{ strftime_now('%d %b %Y %H:%M %s') }}"), "29 Feb 2024 23:59 1709251199");
    assert_text(render("{{ strftime_now is defined }}"), "True");
}
END_TEST

START_TEST(a_continued_message_ends_the_text)
{
    input.continue_final_message = true;
    assert_text(render("<{{ messages[0].content }}>"), "<Hi ");
    assert_text(render("<{{ messages[0].content | trim }}>"), "<Hi");
    assert_fails(render("nothing"), ERR_BAD_INPUT, "drops or changes");
    input.messages = parsed("[{\"content\": [{\"text\": \"a\"}, {\"text\": \"b\"}, {}]}]");
    assert_text(render("{{ messages[0].content | join('+', 'text') }}."), "a+b");
    input.messages = parsed("[]");
    assert_fails(render_loaded(), ERR_BAD_INPUT, "no text");
    input.add_generation_prompt = true;
    assert_fails(render_loaded(), ERR_BAD_INPUT, "add_generation_prompt");
}
END_TEST

static const struct {
    const char *source, *words;
} runaways[] = {
    {"{% set s = 'a' * 1000000 %}{% for i in range(9999) if 'b' in s %}{% endfor %}", "steps"},
    {"{{ 'ab' * 9000000000000000000 }}", "MiB of text"},
    {"{% set s = 'a' * 1000000 %}{% for i in range(99) %}{{ s }}{% endfor %}", "MiB of text"},
    {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "levels"},
    {"{% set n = namespace() %}{% set n.n = n %}{{ n }}", "levels"},
    {"{% set n = namespace(x=[]) %}{% for i in range(9999) %}{% set n.x = [n.x] %}{% endfor %}"
     "{{ n.x | tojson }}",
     "levels"},
    {"{{ range(100001) }}", "100000 items"},
    {"{% set s = 'a' * 9000000 %}{% for i in range(99) %}{% set t = 'b' + s %}{% endfor %}",
     "MiB of memory"},
};

START_TEST(a_runaway_template_stops_at_a_limit)
{
    assert_fails(render(runaways[_i].source), ERR_BAD_INPUT, runaways[_i].words);
}
END_TEST

/* Puts `times` of `opening` before a 1, and as many of `closing` after it. */
static status render_nested(const char *opening, const char *closing, int times)
{
    bool is_expression = *opening != '{';
    buf source = {0};
    buf_add_text(&source, is_expression ? "{{ " : "");
    for (int i = 0; i < times; i++)
        buf_add_text(&source, opening);
    buf_add_text(&source, "1");
    for (int i = 0; i < times; i++)
        buf_add_text(&source, closing);
    buf_add_text(&source, is_expression ? " }}" : "");
    status result = render(source.at);
    buf_free(&source);
    return result;
}

START_TEST(deep_or_huge_source_is_refused)
{
    static const char *const pairs[][2] = {
        {"(", ")"},
        {"[", "]"},
        {"dict(a=", ")"},
        {"-", ""},
        {"not ", ""},
        {"1 if 0 else ", ""},
        {"{% if 1 %}", "{% endif %}"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        assert_ok(render_nested(pairs[i][0], pairs[i][1], 100));
        assert_fails(render_nested(pairs[i][0], pairs[i][1], 5000), ERR_BAD_MODEL, "levels");
    }
    assert_fails(render_nested("1 + ", "", 5000), ERR_BAD_INPUT, "levels");
    assert_fails(render_nested("{# a comment #}", "", 100000), ERR_BAD_MODEL, "longer than");
}
END_TEST

/* Copying at each turn would pass the limit on memory many times over. */
START_TEST(accumulating_and_slicing_take_linear_work)
{
    assert_text(render("{% set n = namespace(text='', list=[]) %}{% for i in range(50000) %}"
                       "{% set n.text = n.text + 'ten bytes' ~ '.' %}"
                       "{% set n.list = n.list + [i] %}"
                       "{% for j in n.list[::-1] %}{% break %}{% endfor %}"
                       "{% for j in range(i) %}{% break %}{% endfor %}"
                       "{% endfor %}{{ n.text | length }} {{ n.list | length }}"),
                "500000 50000");
}
END_TEST

static const char varied_source[] =
    "{% macro m(a, b=2) %}{{ a ~ b }}{% endmacro %}{# c #}{% raw %}{{{% endraw %}"
    "{%- for x in messages if x.role != 'é' -%}{{ 'role: ' + x.role + m(loop.index, b=1.5e1) }}"
    "{{ '%5s' % x['content'][::-1].split(' ')[0] }}{% else %}{% endfor %}"
    "{% set t | upper %}\\{{ {'k': [1, '\\u00e9']} | tojson(indent=1) }}{% endset %}{{ t }}";

START_TEST(a_damaged_template_renders_or_says_why)
{
    rng random = {1};
    char source[sizeof varied_source];
    int last = sizeof source - 2, rendered = 0;
    for (int i = 0; i < (soaking() ? 300000 : 3000); i++) {
        memcpy(source, varied_source, sizeof source);
        for (int edits = rng_between(&random, 1, 3); edits > 0; edits--) {
            char byte = varied_source[rng_between(&random, 0, last)];
            source[rng_between(&random, 0, last)] = byte;
        }
        if (i % 4 == 0)
            source[rng_between(&random, 0, last)] = '\0';
        if (render(source) == OK)
            rendered++;
        else
            ck_assert_msg(strstr(err.message, "chat template") && !out.text.n, "%s", source);
    }
    ck_assert_int_gt(rendered, 100);
}
END_TEST

static void *count_differences(void *differences)
{
    for (int i = 0; i < 200; i++) {
        chat_prompt text = {0};
        diag problem;
        *(int *)differences += chat_template_render(loaded, &input, &text, &problem) != OK ||
                               !span_equal(buf_span(&text.text), buf_span(&out.text));
        chat_prompt_free(&text);
    }
    return NULL;
}

START_TEST(threads_share_one_template)
{
    pthread_t threads[4];
    int differences[COUNT_OF(threads)] = {0};
    assert_ok(render(varied_source));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, count_differences, &differences[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        ck_assert_int_eq(differences[i], 0);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, special_tokens_are_strings_or_objects);
    tcase_add_test(tests, tools_choose_among_named_templates_unless_there_is_a_file);
    tcase_add_test(tests, a_missing_or_broken_template_fails_only_when_rendered);
    tcase_add_test(tests, rendering_replaces_and_a_failure_changes_nothing);
    tcase_add_test(tests, the_clock_is_the_given_one_in_utc);
    tcase_add_test(tests, a_continued_message_ends_the_text);
    tcase_add_loop_test(tests, a_runaway_template_stops_at_a_limit, 0, COUNT_OF(runaways));
    tcase_add_test(tests, deep_or_huge_source_is_refused);
    tcase_add_test(tests, accumulating_and_slicing_take_linear_work);
    tcase_add_test(tests, a_damaged_template_renders_or_says_why);
    tcase_add_test(tests, threads_share_one_template);
}
