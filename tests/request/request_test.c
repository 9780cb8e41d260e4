#include "request/error.h"
#include "request/tokenize.h"
#include "tests/request/fixture.h"

static const job *job_for(const front_end *f, const char *members, const char *policy_entry)
{
    return &request_for(f, quoted("{%s}", members), policy_entry)->job;
}

static void assert_tokens(const token_list *list, const char *want)
{
    json_t *got = json_array();
    for (size_t i = 0; i < list->n; i++)
        json_array_append_new(got, json_integer(list->at[i]));
    assert_json(got, want);
    json_decref(got);
}

START_TEST(every_sampler_field_reaches_the_job)
{
    const job *j = job_for(
        test_front(PLAIN, NULL),
        "`prompt`:`a`,`temperature`:0.5,`top_p`:0.25,`top_k`:7,`min_p`:0.125,`n`:3,`best_of`:3,"
        "`repetition_penalty`:1.5,`frequency_penalty`:-1,`presence_penalty`:2,`seed`:42,"
        "`logit_bias`:{`100`:-100,`9`:2.5},`allowed_token_ids`:[5,3,5],`max_tokens`:9.0,"
        "`min_tokens`:2,`stop`:[`a`,`b`,`c`,`d`,`e\\u0000`],`stop_token_ids`:[4],`logprobs`:3,"
        "`include_stop_str_in_output`:true,`skip_special_tokens`:false,`prompt_logprobs`:2",
        NULL);
    const sampling *s = &j->sampling;
    ck_assert(s->temperature == 0.5f && s->top_p == 0.25f && s->top_k == 7 && s->min_p == 0.125f);
    ck_assert(s->repetition_penalty == 1.5f && s->frequency_penalty == -1);
    ck_assert(s->presence_penalty == 2 && s->seed == 42 && j->samples == 3);
    ck_assert(s->bias.n == 2 && s->bias.at[0].token == 9 && s->bias.at[0].bias == 2.5f);
    ck_assert(s->bias.at[1].token == 100 && s->bias.at[1].bias == -100);
    assert_tokens(&s->allowed, "[3,5]");
    assert_tokens(&j->stop.tokens, "[257,4]");
    ck_assert(j->stop.max_tokens == 9 && j->stop.min_tokens == 2 && j->stop.keep_string);
    ck_assert(j->stop.strings.n == 5 && j->stop.strings.at[4].n == 2);
    ck_assert(j->keep_special && j->logprobs == 3 && j->prompt_logprobs == 2);
}
END_TEST

START_TEST(ignore_eos_keeps_the_requests_own_stop_tokens)
{
    const job *j = job_for(test_front(PLAIN, NULL),
                           "`prompt`:`a`,`ignore_eos`:true,`stop_token_ids`:[4]", NULL);
    assert_tokens(&j->stop.tokens, "[4]");
}
END_TEST

START_TEST(a_setting_comes_from_the_request_then_the_policy_then_the_model_then_openai)
{
    const front_end *f = test_front(PLAIN, "{`temperature`:0.25,`top_p`:0.25,`top_k`:25}");
    const job *j = job_for(f, "`prompt`:`a`,`temperature`:0.75,`top_p`:null",
                           "`defaults`:{`temperature`:0.5,`top_p`:0.5}");
    ck_assert(j->sampling.temperature == 0.75f && j->sampling.top_p == 0.5f);
    ck_assert(j->sampling.top_k == 25 && j->sampling.repetition_penalty == 1);
    j = job_for(test_front(PLAIN, NULL), "`prompt`:`a`", NULL);
    ck_assert(j->sampling.temperature == 1 && j->sampling.top_p == 1 && j->sampling.top_k == 0);
}
END_TEST

START_TEST(a_locked_value_may_be_repeated_and_a_default_is_lowered_to_its_ceiling)
{
    const front_end *f = test_front(PLAIN, "{`top_p`:0.5}");
    const char *entry = "`defaults`:{`stop`:[`x`]},`locked`:[`stop`,`top_p`,`top_k`],"
                        "`ceilings`:{`temperature`:0.5,`top_k`:40,`max_tokens`:100}";
    const job *j = job_for(f, HI ",`stop`:`x`,`top_p`:0.50,`top_k`:40.0", entry);
    ck_assert(j->sampling.temperature == 0.5f && j->sampling.top_k == 40);
    ck_assert_int_eq(j->stop.max_tokens, 100);
    ck_assert_int_eq(job_for(f, "`prompt`:`a`", entry)->stop.max_tokens, 16);
}
END_TEST

START_TEST(an_open_token_limit_is_made_to_fit)
{
    const front_end *f = test_front(PLAIN, NULL);
    const job *j = job_for(f, HI, NULL);
    ck_assert_int_eq(j->prompts.at[0].n + j->stop.max_tokens, POSITIONS);
    j = job_for(f, HI, "`defaults`:{`max_tokens`:9000}");
    ck_assert_int_eq(j->prompts.at[0].n + j->stop.max_tokens, POSITIONS);
    ck_assert_int_eq(job_for(f, HI ",`max_completion_tokens`:5", NULL)->stop.max_tokens, 5);
    ck_assert_int_eq(
        job_for(test_front(PLAIN, "{`max_tokens`:50}"), "`prompt`:`a`", NULL)->stop.max_tokens, 50);
}
END_TEST

static status parse_under(const char *body, const api_arrival *arrival, api_request *r, diag *err)
{
    return try_arrival(test_front(PLAIN, NULL), span_of(quoted("%s", body)), arrival, r, err);
}

START_TEST(the_servers_limits_hold_whatever_is_asked)
{
    api_arrival arrival = {.limits = {.context = 30, .max_tokens = 20}};
    api_request r;
    diag err;
    assert_fails(parse_under("{`prompt`:[1],`max_tokens`:21}", &arrival, &r, &err), ERR_BAD_INPUT,
                 "limited to 20");
    ck_assert_ptr_null(api_error_from(&err).code);
    assert_fails(parse_under("{" HI ",`max_tokens`:12}", &arrival, &r, &err), ERR_BAD_INPUT, "30");
    ck_assert_str_eq(api_error_from(&err).code, "context_length_exceeded");
    assert_ok(parse_under("{" HI "}", &arrival, &r, &err));
    ck_assert_int_eq(r.job.stop.max_tokens, 11);
    api_request_free(&r);
    arrival.route = "default";
    assert_fails(parse_under("{" HI ",`route`:`other`}", &arrival, &r, &err), ERR_BAD_INPUT,
                 "came by");
}
END_TEST

START_TEST(seeds_are_numbers_or_decimal_strings_or_drawn)
{
    const front_end *f = test_front(PLAIN, NULL);
    ck_assert(job_for(f, HI ",`seed`:`18446744073709551615`", NULL)->sampling.seed == UINT64_MAX);
    ck_assert(job_for(f, HI ",`seed`:9007199254740993", NULL)->sampling.seed == (1ull << 53) + 1);
    ck_assert(job_for(f, HI ",`seed`:-2", NULL)->sampling.seed == UINT64_MAX - 1);
    ck_assert(job_for(f, HI ",`seed`:`-2`", NULL)->sampling.seed == UINT64_MAX - 1);
    ck_assert(job_for(f, HI, "`defaults`:{`seed`:7}")->sampling.seed == 7);
    uint64_t a = job_for(f, HI, NULL)->sampling.seed;
    uint64_t b = job_for(f, HI ",`seed`:-1", NULL)->sampling.seed;
    ck_assert(a != b && a < 1ull << 53 && b < 1ull << 53);
}
END_TEST

START_TEST(prompts_are_strings_or_tokens_and_only_strings_gain_bos)
{
    const front_end *f = test_front(PLAIN, NULL);
    assert_tokens(job_for(f, "`prompt`:`ab`", NULL)->prompts.at, "[256,97,98]");
    assert_tokens(job_for(f, "`prompt`:`ab`,`add_special_tokens`:false", NULL)->prompts.at,
                  "[97,98]");
    assert_tokens(job_for(f, "`prompt`:[97,98]", NULL)->prompts.at, "[97,98]");
    assert_tokens(job_for(f, "`prompt`:[[1],[2,3]]", NULL)->prompts.at + 1, "[2,3]");
    assert_tokens(job_for(f, "`prompt`:[`a`,`b`]", NULL)->prompts.at + 1, "[256,98]");
    assert_tokens(job_for(f, "`prompt`:`abc`,`truncate_prompt_tokens`:2", NULL)->prompts.at,
                  "[98,99]");
    const job *j = job_for(
        f, quoted("`prompt`:`%9000d`,`truncate_prompt_tokens`:-1,`max_tokens`:96", 0), NULL);
    ck_assert_int_eq(j->prompts.at[0].n, POSITIONS - 96);
}
END_TEST

static const struct {
    template_kind kind;
    const char *members, *prompt;
} conversations[] = {
    {PLAIN,
     "`messages`:[{`role`:`developer`,`content`:`be brief`},{`role`:`user`,`content`:"
     "[{`type`:`text`,`text`:`a`},{`type`:`text`,`text`:`b`}]}]",
     "[system]be brief[user]a\nb[assistant]"},
    {PLAIN, HI ",`add_generation_prompt`:false", "[user]hi"},
    {QWEN, "`messages`:[{`role`:`assistant`,`content`:`So`}],`continue_final_message`:true",
     "<s>assistant:So"},
    {QWEN, HI ",`reasoning_effort`:`none`", "<s>user:hi</s><s>assistant:<think></think>\n\n"},
    {QWEN,
     "`messages`:[{`role`:`assistant`,`content`:null,`refusal`:null,`reasoning`:`hm`,`tool_calls`:"
     "[{`id`:`1`,`type`:`function`,`function`:{`name`:`f`,`arguments`:`{\\`x\\`:1}`}}]}]",
     "<s>assistant:hm<tool_call>{`name`: `f`, `arguments`: {`x`: 1}}</s><s>assistant:"},
    {QWEN,
     "`messages`:[{`role`:`assistant`,`reasoning`:`c`,`thinking`:`b`,`reasoning_content`:null}]",
     "<s>assistant:b</s><s>assistant:"},
    {PLAIN,
     "`tools`:[{`type`:`function`,`function`:{`name`:`f`}}],`messages`:[{`role`:`assistant`,"
     "`tool_calls`:[{`function`:{`name`:`f`,`arguments`:``}}]},{`role`:`tool`,`content`:`7`}]",
     "[system]You can call these functions:\n{`name`:`f`}\n\nTo call one, write its name and a "
     "JSON object of arguments like this:\n<tool_call>\n{`name`: `NAME`, `arguments`: ARGUMENTS}\n"
     "</tool_call>[assistant]<tool_call>\n{`name`: `f`, `arguments`: {}}\n</tool_call>"
     "[user]<tool_response>\n7\n</tool_response>[assistant]"},
};

START_TEST(messages_reach_the_template_in_the_form_that_it_reads)
{
    const api_request *r = request_for(test_front(conversations[_i].kind, NULL),
                                       quoted("{%s}", conversations[_i].members), NULL);
    ck_assert_str_eq(prompt_text(r), quoted("%s", conversations[_i].prompt));
}
END_TEST

START_TEST(reasoning_follows_how_the_prompt_ends)
{
    const front_end *f = test_front(QWEN, NULL);
    reasoning r = job_for(f, HI ",`thinking_token_budget`:5", NULL)->reasoning;
    ck_assert(r.start_token == THINK && r.end_token == END_THINK && !r.open && r.budget == 5);
    r = job_for(f, HI,
                "`defaults`:{`chat_template_kwargs`:{`enable_thinking`:true}},"
                "`ceilings`:{`thinking_token_budget`:64}")
            ->reasoning;
    ck_assert(r.open && r.end_token == END_THINK && r.budget == 64);
    r = job_for(f, HI ",`chat_template_kwargs`:{`enable_thinking`:false}", NULL)->reasoning;
    ck_assert(r.start_token == -1 && r.end_token == -1 && !r.open);
    ck_assert(
        !job_for(f, "`messages`:[{`role`:`user`,`content`:`<think>`}]", NULL)->reasoning.open);
    ck_assert(job_for(f, "`prompt`:`a<think>\\n`", NULL)->reasoning.open);
    ck_assert_int_eq(job_for(f, "`prompt`:`a`", NULL)->reasoning.end_token, -1);
    const char *bounded = "`ceilings`:{`thinking_token_budget`:8}";
    r = job_for(f, "`prompt`:`a<think>\\nWell, `", bounded)->reasoning;
    ck_assert(r.open && r.end_token == END_THINK && r.budget == 8);
    ck_assert(!job_for(f, "`prompt`:`a<think></think>So`", bounded)->reasoning.open);
    ck_assert_int_eq(job_for(f, "`prompt`:`a`,`max_tokens`:0", bounded)->stop.max_tokens, 0);
    ck_assert_int_eq(job_for(test_front(PLAIN, NULL), HI, NULL)->reasoning.end_token, -1);
}
END_TEST

START_TEST(a_decoded_context_gives_the_same_job)
{
    const front_end *f = test_front(LLAMA, NULL);
    span body = span_of(quoted("{" HI ",`route`:`r`,`user`:`u`,`prompt_version`:3,"
                               "`metadata`:{`case`:`7`}}"));
    policy_file *file;
    request_context made, decoded;
    api_request first, second;
    buf encoded = {0}, again = {0};
    diag err;
    assert_ok(policy_file_parse(
        span_of(quoted("{`format`:1,`routes`:{`r`:[{`policy`:`p@1`}]},`policies`:{`p@1`:{`owner`:"
                       "`me`,`template_date`:`2024-02-29`,`defaults`:{`top_p`:0.1}}}}")),
        &file, &err));
    api_arrival arrival = {
        .caller = "key", .request_id = "id", .policies = file, .limits = {99, 9}};
    assert_ok(context_make(parsed(body.at), &arrival, &made, &err));
    policy_file_release(file);
    context_encode(&made, &encoded);
    assert_ok(context_decode(buf_span(&encoded), &decoded, &err));
    context_encode(&decoded, &again);
    ck_assert_str_eq(encoded.at, again.at);
    ck_assert_ptr_nonnull(
        strstr(encoded.at, quoted("`caller`:`key`,`user`:`u`,`safety_identifier`:null,"
                                  "`request_id`:`id`,`custom_id`:null,"
                                  "`prompt_version`:`3`,`metadata`:{`case`:`7`}")));

    assert_ok(api_request_parse(f, body, &made, &first, &err));
    assert_ok(api_request_parse(f, body, &decoded, &second, &err));
    ck_assert_str_eq(prompt_text(&second), "<s>2024-02-29 hi");
    ck_assert(second.job.sampling.seed == first.job.sampling.seed);
    ck_assert(second.job.sampling.top_p == 0.1f && second.job.stop.max_tokens == 9);
    api_request_free(&first);
    api_request_free(&second);
    context_free(&made);
    context_free(&decoded);
    for (size_t n = 0; n < encoded.n; n += 7)
        assert_fails(context_decode((span){encoded.at, n}, &decoded, &err), ERR_BAD_INPUT,
                     "context");
    buf_free(&encoded);
    buf_free(&again);
}
END_TEST

START_TEST(fields_that_cannot_change_the_output_are_taken)
{
    request_for(test_front(PLAIN, NULL),
                "{" HI
                ",`model`:`any`,`store`:true,`service_tier`:`auto`,`priority`:1,`echo`:false,"
                "`best_of`:1,`length_penalty`:1.0,`modalities`:[`text`],`bad_words`:[],`tools`:[],"
                "`reasoning_effort`:`medium`,`whatever`:null,`response_format`:{`type`:`text`},"
                "`stream`:true,`stream_options`:{`include_usage`:true},`top_k`:-1,`stop`:[]}",
                NULL);
}
END_TEST

static const json_t *tokenized(const front_end *f, const char *body)
{
    request_context c;
    buf out = {0};
    diag err;
    const json_t *asked = parsed(quoted("%s", body));
    assert_ok(context_make(asked, &(api_arrival){.limits.context = 2}, &c, &err));
    assert_ok(api_tokenize(f, asked, &c, &out, &err));
    const json_t *result = parsed(out.at);
    context_free(&c);
    buf_free(&out);
    return result;
}

START_TEST(the_tokenizer_endpoints_agree_with_requests)
{
    const front_end *f = test_front(QWEN, NULL);
    assert_json(tokenized(f, "{`prompt`:`a `,`return_token_strs`:true}"),
                "{`count`:3,`max_model_len`:2,`tokens`:[256,97,32],`token_strs`:[`<s>`,`a`,`Ġ`]}");
    const char *chat = "{" HI "," TOOL ",`chat_template_kwargs`:{`enable_thinking`:false}}";
    assert_tokens(request_for(f, chat, NULL)->job.prompts.at,
                  written(at(tokenized(f, chat), "tokens")));
    buf out = {0};
    diag err;
    assert_fails(api_detokenize(f, parsed("{\"tokens\":[-1]}"), &out, &err), ERR_BAD_INPUT, "item");
    assert_ok(api_detokenize(f, parsed("{\"tokens\":[256,195,169]}"), &out, &err));
    ck_assert_str_eq(out.at, quoted("{`prompt`:`<s>é`}"));
    buf_truncate(&out, 0);
    api_tokenizer_info(f, &(api_limits){0}, &out);
    assert_json(at(parsed(out.at), "eos_token"), "`</s>`");
    assert_json(at(parsed(out.at), "bos_token"), "`<s>`");
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_sampler_field_reaches_the_job);
    tcase_add_test(tests, ignore_eos_keeps_the_requests_own_stop_tokens);
    tcase_add_test(tests,
                   a_setting_comes_from_the_request_then_the_policy_then_the_model_then_openai);
    tcase_add_test(tests, a_locked_value_may_be_repeated_and_a_default_is_lowered_to_its_ceiling);
    tcase_add_test(tests, an_open_token_limit_is_made_to_fit);
    tcase_add_test(tests, the_servers_limits_hold_whatever_is_asked);
    tcase_add_test(tests, seeds_are_numbers_or_decimal_strings_or_drawn);
    tcase_add_test(tests, prompts_are_strings_or_tokens_and_only_strings_gain_bos);
    tcase_add_loop_test(tests, messages_reach_the_template_in_the_form_that_it_reads, 0,
                        COUNT_OF(conversations));
    tcase_add_test(tests, reasoning_follows_how_the_prompt_ends);
    tcase_add_test(tests, a_decoded_context_gives_the_same_job);
    tcase_add_test(tests, fields_that_cannot_change_the_output_are_taken);
    tcase_add_test(tests, the_tokenizer_endpoints_agree_with_requests);
}
