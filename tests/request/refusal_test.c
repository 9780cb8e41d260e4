#include "tests/request/fixture.h"

static const struct {
    const char *members, *param, *words, *policy_entry;
    template_kind kind;
} refusals[] = {
    {"`model`:`m`", "messages", "messages or a prompt", NULL, PLAIN},
    {HI ",`prompt`:`a`", "prompt", "does not belong", NULL, PLAIN},
    {HI ",`temprature`:0", "temprature", "unknown", NULL, PLAIN},
    {HI ",`temperature`:2.5", "temperature", "from 0 to 2", NULL, PLAIN},
    {HI ",`temperature`:`0`", "temperature", "a number", NULL, PLAIN},
    {HI ",`top_k`:1.5", "top_k", "whole number", NULL, PLAIN},
    {HI ",`n`:129", "n", "128", NULL, PLAIN},
    {HI ",`seed`:`18446744073709551616`", "seed", "64-bit", NULL, PLAIN},
    {HI ",`stop`:[``]", "stop", "empty", NULL, PLAIN},
    {HI ",`stop`:[1]", "stop", "strings", NULL, PLAIN},
    {HI ",`stop_token_ids`:[9999]", "stop_token_ids", "9999", NULL, PLAIN},
    {HI ",`logit_bias`:{`x`:1}", "logit_bias", "token ids", NULL, PLAIN},
    {HI ",`logit_bias`:{`1`:101}", "logit_bias", "100", NULL, PLAIN},
    {HI ",`logit_bias`:{`9999`:1}", "logit_bias", "9999", NULL, PLAIN},
    {HI ",`max_tokens`:0", "max_tokens", "at least 1", NULL, PLAIN},
    {HI ",`max_tokens`:2,`min_tokens`:3", "min_tokens", "to 2", NULL, PLAIN},
    {HI ",`max_tokens`:2,`max_completion_tokens`:3", "max_completion_tokens", "differ", NULL,
     PLAIN},
    {HI ",`max_completion_tokens`:4096", "max_completion_tokens", "context length", NULL, PLAIN},
    {HI ",`top_logprobs`:2", "top_logprobs", "needs logprobs", NULL, PLAIN},
    {HI ",`logprobs`:2", "logprobs", "true or false", NULL, PLAIN},
    {HI ",`prompt_logprobs`:-1", "prompt_logprobs", "0 to 20", NULL, PLAIN},
    {HI ",`echo`:true", "echo", "not supported", NULL, PLAIN},
    {HI ",`best_of`:2", "best_of", "equals n", NULL, PLAIN},
    {HI ",`bad_words`:[`a`]", "bad_words", "not supported", NULL, PLAIN},
    {HI ",`use_beam_search`:true", "use_beam_search", "not supported", NULL, PLAIN},
    {HI ",`functions`:[{}]", "functions", "use tools", NULL, PLAIN},
    {HI ",`chat_template`:`x`", "chat_template", "digest", NULL, PLAIN},
    {HI ",`modalities`:[`audio`]", "modalities", "not supported", NULL, PLAIN},
    {HI ",`documents`:[{}]", "documents", "does not read", NULL, PLAIN},
    {HI ",`reasoning_effort`:`high`", "reasoning_effort", "thinking_token_budget", NULL, QWEN},
    {HI ",`reasoning_effort`:`none`,`chat_template_kwargs`:{`enable_thinking`:true}",
     "reasoning_effort", "disagree", NULL, QWEN},
    {HI ",`chat_template_kwargs`:{`messages`:[]}", "chat_template_kwargs", "messages", NULL, PLAIN},
    {HI ",`continue_final_message`:true,`add_generation_prompt`:true", "continue_final_message",
     "both", NULL, PLAIN},
    {HI ",`stream_options`:{`x`:1}", "stream_options.x", "include_usage", NULL, PLAIN},
    {HI ",`truncate_prompt_tokens`:0", "truncate_prompt_tokens", "no prompt", NULL, PLAIN},
    {HI ",`route`:`r`", "route", "--policies", NULL, PLAIN},
    {HI ",`user`:1", "user", "a string", NULL, PLAIN},
    {HI ",`user`:`a\\u0000`", "user", "NUL", NULL, PLAIN},
    {HI ",`metadata`:[]", "metadata", "an object", NULL, PLAIN},
    {HI, "messages", "template", NULL, NO_TEMPLATE},
    {"`messages`:[]", "messages", "1 to 65536", NULL, PLAIN},
    {"`messages`:[3]", "messages[0].role", "object", NULL, PLAIN},
    {"`messages`:[{`role`:`robot`}]", "messages[0].role", "robot", NULL, PLAIN},
    {"`messages`:[{`role`:`user`}]", "messages[0].content", "needs content", NULL, PLAIN},
    {"`messages`:[{`role`:`user`,`content`:[{`type`:`image_url`}]}]", "messages[0].content[0].type",
     "image_url", NULL, PLAIN},
    {"`messages`:[{`role`:`assistant`,`tool_calls`:[{`function`:{`name`:`f`,`arguments`:7}}]}]",
     "messages[0].tool_calls[0].function.arguments", "JSON text", NULL, QWEN},
    {"`prompt`:`a`,`suffix`:`b`", "suffix", "not supported", NULL, PLAIN},
    {"`prompt`:`a`," TOOL, "tools", "does not belong", NULL, PLAIN},
    {"`prompt`:`a`,`logprobs`:21", "logprobs", "20", NULL, PLAIN},
    {"`prompt`:[]", "prompt", "no tokens", NULL, PLAIN},
    {"`prompt`:[1,264]", "prompt", "item 1", NULL, PLAIN},
    {"`prompt`:[[1],{}]", "prompt", "prompt[1]", NULL, PLAIN},
    {"`prompt`:[`a`,`<think>`],`thinking_token_budget`:1", "prompt", "reasoning", NULL, QWEN},

    {HI ",`temperature`:0.1", "temperature", "locked at 0.0 by policy p@1",
     "`defaults`:{`temperature`:0},`locked`:[`temperature`]", PLAIN},
    {HI ",`seed`:1", "seed", "locked", "`locked`:[`seed`]", PLAIN},
    {HI ",`max_completion_tokens`:9", "max_completion_tokens", "limited to 8 by policy p@1",
     "`ceilings`:{`max_tokens`:8}", PLAIN},
    {HI ",`top_k`:-1", "top_k", "limited to 8", "`ceilings`:{`top_k`:8}", PLAIN},
    {HI ",`thinking_token_budget`:-1", "thinking_token_budget", "limited to 8",
     "`ceilings`:{`thinking_token_budget`:8}", QWEN},
    {"`prompt`:`a`", "prompt", "p@1 bounds thinking_token_budget",
     "`defaults`:{`thinking_token_budget`:8},`locked`:[`thinking_token_budget`]", QWEN},
    {"`prompt`:[258,257]", "prompt", "<think>", "`ceilings`:{`thinking_token_budget`:8}", QWEN},
    {HI ",`add_generation_prompt`:false", "add_generation_prompt", "<think>",
     "`ceilings`:{`thinking_token_budget`:8}", QWEN},
    {HI ",`continue_final_message`:true", "continue_final_message", "<think>",
     "`ceilings`:{`thinking_token_budget`:8}", QWEN},
    {HI ",`reasoning_effort`:`none`", "chat_template_kwargs", "locked",
     "`locked`:[`chat_template_kwargs`]", QWEN},
    {HI ",`chat_template_kwargs`:{`date_string`:`x`}", "chat_template_kwargs", "pins the date",
     "`template_date`:`2024-01-01`", LLAMA},
    {HI ",`guided_regex`:`a`", "guided_regex", "policy p@1", "`schema`:{`type`:`object`}", PLAIN},
    {HI "," TOOL, "tools", "policy p@1", "`schema`:{`type`:`object`}", QWEN},

    {HI ",`response_format`:{`type`:`xml`}", "response_format.type", "xml", NULL, PLAIN},
    {HI ",`response_format`:{`type`:`json_schema`}", "response_format.json_schema", "object", NULL,
     PLAIN},
    {HI ",`response_format`:{`type`:`json_object`,`schema`:{}}", "response_format.schema", "schema",
     NULL, PLAIN},
    {HI ",`structured_outputs`:{`json`:{`$ref`:`http://example.com/a`}}", "structured_outputs.json",
     "$ref", NULL, PLAIN},
    {HI ",`structured_outputs`:{`regex`:`(`}", "structured_outputs.regex", "", NULL, PLAIN},
    {HI ",`structured_outputs`:{`choice`:[]}", "structured_outputs.choice", "strings", NULL, PLAIN},
    {HI ",`structured_outputs`:{`structural_tag`:`x`}", "structured_outputs.structural_tag",
     "not supported", NULL, PLAIN},
    {HI "," OBJECT ",`guided_regex`:`a`", "guided_regex", "only one", NULL, PLAIN},
    {HI "," OBJECT ",`stop`:`}`", "stop", "cannot be combined", NULL, PLAIN},
    {HI "," OBJECT ",`stop_token_ids`:[100]", "stop_token_ids", "cannot be combined", NULL, PLAIN},
    {HI "," OBJECT ",`min_tokens`:1", "min_tokens", "cannot be combined", NULL, PLAIN},
    {HI "," TOOL ",`ignore_eos`:true", "ignore_eos", "cannot be combined", NULL, QWEN},
    {HI "," TOOL ",`guided_regex`:`a`", "guided_regex", "with tools", NULL, QWEN},
    {HI "," TOOL "," OBJECT, "response_format", "plain JSON", NULL, LLAMA},
    {HI "," TOOL, "tool_choice", "own format", NULL, FOREIGN},
    {HI ",`tool_choice`:`required`", "tool_choice", "no tool", NULL, QWEN},
    {HI "," TOOL ",`tool_choice`:`any`", "tool_choice", "any", NULL, QWEN},
    {HI "," TOOL ",`tool_choice`:{`type`:`function`,`function`:{`name`:`g`}}", "tool_choice",
     "no function g", NULL, QWEN},
    {HI ",`tools`:[{`type`:`custom`}]", "tools[0].type", "custom", NULL, QWEN},
    {HI ",`tools`:[{`function`:{`name`:`a b`}}]", "tools[0].function.name", "letters", NULL, QWEN},
    {HI ",`tools`:[{`function`:{`name`:`f`}},{`function`:{`name`:`f`}}]", "tools", "two", NULL,
     QWEN},
    {HI ",`tools`:[{`function`:{`name`:`f`,`strict`:true,`parameters`:{`$ref`:`#/none`}}}]",
     "tools[0].function.parameters", "$ref", NULL, QWEN},
};

START_TEST(a_refusal_names_its_field)
{
    api_request r;
    diag err;
    assert_fails(try_request(test_front(refusals[_i].kind, NULL),
                             quoted("{%s}", refusals[_i].members), refusals[_i].policy_entry, &r,
                             &err),
                 ERR_BAD_INPUT, refusals[_i].words);
    ck_assert_str_eq(err.param, refusals[_i].param);
}
END_TEST

START_TEST(oversized_requests_are_refused)
{
    const front_end *f = test_front(PLAIN, NULL);
    api_request r;
    diag err;
    assert_fails(try_request(f, "[]", NULL, &r, &err), ERR_BAD_INPUT, "object");
    assert_fails(try_request(f, quoted("{`messages`:[{`role`:`user`,`content`:`%5000d`}]}", 0),
                             NULL, &r, &err),
                 ERR_BAD_INPUT, "context length of 4096");
    ck_assert_str_eq(err.param, "messages");
    assert_fails(try_request(f, quoted("{" HI ",`metadata`:{`a`:`%70000d`}}", 0), NULL, &r, &err),
                 ERR_BAD_INPUT, "metadata has");
    assert_fails(try_request(f,
                             quoted("{`prompt`:[`%4000d`,`%4000d`],`n`:128,`echo`:true,"
                                    "`logprobs`:20}",
                                    0, 0),
                             NULL, &r, &err),
                 ERR_BAD_INPUT, "repeat");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_refusal_names_its_field, 0, COUNT_OF(refusals));
    tcase_add_test(tests, oversized_requests_are_refused);
}
