/* Every value of a good document in turn is replaced by one of each other kind. The
 * reader must take it or refuse it with a reason; the sanitizers watch for the rest. */
#include "base/json_write.h"
#include "request/output.h"
#include "tests/request/fixture.h"

typedef status reader(span text, diag *err);

typedef struct {
    reader *read;
    json_t *document;
    const json_t *strays;
    int taken, refused;
} trial;

static void read_as_it_is(trial *t)
{
    buf text = {0};
    diag err = {0};
    jw_value(&text, NULL, t->document);
    status s = t->read(buf_span(&text), &err);
    bool later_format = s == ERR_UNAVAILABLE && strstr(err.message, "a later release");
    if (s != OK && (s != err.code || (s > ERR_BAD_INPUT && !later_format) || !err.message[0]))
        ck_abort_msg("status %d, \"%s\": %.900s", s, err.message, text.at);
    *(s == OK ? &t->taken : &t->refused) += 1;
    buf_free(&text);
}

static void spoil(trial *t, json_t *parent)
{
    json_t *members = json_copy(parent), *value, *stray;
    const char *key;
    size_t i, k;
    json_object_foreach (members, key, value) {
        json_array_foreach (t->strays, k, stray) {
            json_object_set(parent, key, stray);
            read_as_it_is(t);
        }
        json_object_set(parent, key, value);
        spoil(t, value);
    }
    json_array_foreach (members, i, value) {
        json_array_foreach (t->strays, k, stray) {
            json_array_set(parent, i, stray);
            read_as_it_is(t);
        }
        json_array_set(parent, i, value);
        spoil(t, value);
    }
    json_decref(members);
}

static const front_end *front;

static status read_request(span text, diag *err)
{
    api_request r = {0};
    status s = try_arrival(front, text, &(api_arrival){0}, &r, err);
    api_request_free(&r);
    return s;
}

static status read_context(span text, diag *err)
{
    request_context context;
    TRY(context_decode(text, &context, err));
    context_free(&context);
    return OK;
}

static status read_policies(span text, diag *err)
{
    policy_file *f;
    policy *p;
    TRY(policy_file_parse(text, &f, err));
    status s = policy_choose(f, &(policy_query){"r", "key", "user", 0}, &p, err);
    policy_release(p);
    policy_file_release(f);
    return s;
}

static status read_response(span text, diag *err)
{
    saved_response saved;
    TRY(saved_response_read(text, &saved, err));
    saved_response_free(&saved);
    return OK;
}

#define CALL_MADE "{`id`:`1`,`type`:`function`,`function`:{`name`:`f`,`arguments`:`{}`}}"
#define CHAT                                                                                       \
    "{`messages`:[{`role`:`developer`,`content`:[{`type`:`text`,`text`:`a`}]},{`role`:"            \
    "`assistant`,`reasoning`:`b`,`tool_calls`:[" CALL_MADE "]},{`role`:`tool`,`content`:`c`}],"    \
    "`tools`:[{`type`:`function`,`function`:{`name`:`f`,`parameters`:{}}}],`tool_choice`:{`type`:" \
    "`allowed_tools`,`allowed_tools`:{`mode`:`auto`,`tools`:[{`function`:{`name`:`f`}}]}},"        \
    "`response_format`:{`type`:`json_schema`,`json_schema`:{`schema`:{}}},`logprobs`:true,"        \
    "`top_logprobs`:1,`reasoning_effort`:`none`,`chat_template_kwargs`:{`a`:1},`documents`:[],"    \
    "`max_completion_tokens`:1,`stream_options`:{`include_usage`:true},`metadata`:{}}"

static const struct {
    reader *read;
    template_kind kind;
    const char *text;
} documents[] = {
    {read_request, QWEN, CHAT},
    {read_request, PLAIN, CHAT},
    {read_request, QWEN,
     "{`prompt`:[`a`,[1]],`echo`:true,`logprobs`:1,`n`:2,`best_of`:2,`seed`:`1`,`stop`:[],`top_k`:"
     "1,"
     "`logit_bias`:{`1`:1},`truncate_prompt_tokens`:1,`max_tokens`:1,`user`:"
     "`u`,`prompt_version`:`1`,`thinking_token_budget`:1,`structured_outputs`:{`choice`:[`a`]}}"},
    {read_request, QWEN, "{`prompt`:`a`,`stop_token_ids`:[1]}"},
    {read_context, PLAIN,
     "{`format`:1,`endpoint`:`chat`,`caller`:`c`,`metadata`:{},`policy`:{`id`:`p@1`,`content`:"
     "{`owner`:`me`}},`clock_ms`:`1`,`drawn_seed`:`1`,`limits`:{`context`:1}}"},
    {read_policies, PLAIN,
     "{`format`:1,`policies`:{`p@1`:{`owner`:`me`,`defaults`:{`n`:1},`locked`:[`n`],`ceilings`:"
     "{`n`:1},`template_date`:`2024-01-01`,`require`:{`mode`:`fast`},`schema`:{}}},`routes`:{`r`:"
     "[{`policy`:`p@1`,`weight`:1,`callers`:[`key`]}]}}"},
    {read_response, PLAIN,
     "[{`id`:`r`,`choices`:[{`index`:0,`delta`:{`role`:`assistant`,`content`:`a`,`reasoning`:`b`,"
     "`tool_calls`:[" CALL_MADE
     "]}}]},{`choices`:[{`delta`:{},`finish_reason`:`stop`}],`audit`:{}}]"},
};

START_TEST(a_value_of_the_wrong_kind_is_taken_or_refused_with_a_reason)
{
    trial t = {
        documents[_i].read, (json_t *)parsed(quoted("%s", documents[_i].text)),
        parsed(quoted("[null,true,-1,0,1e300,9223372036854775807,``,`\\u0000`,[],[null],{}]")), 0,
        0};
    front = test_front(documents[_i].kind, NULL);
    read_as_it_is(&t);
    ck_assert_int_eq(t.taken, 1);
    spoil(&t, t.document);
    ck_assert_msg(t.taken > 1 && t.refused > t.taken / 2, "%d taken, %d refused", t.taken,
                  t.refused);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_value_of_the_wrong_kind_is_taken_or_refused_with_a_reason, 0,
                        COUNT_OF(documents));
}
