#include "request/body.h"

#include "base/mem.h"
#include "request/policy/field.h"
#include "request/policy/setting.h"

/* Read on both endpoints, besides the settings. */
static const char shared_fields[] =
    "model, stream, stream_options, logprobs, prompt_logprobs, max_completion_tokens, best_of, "
    "add_special_tokens, return_token_ids, return_tokens_as_token_ids, response_format, "
    "structured_outputs, guided_json, guided_regex, guided_choice, guided_grammar, route, "
    "prompt_version, user, request_id, metadata, cache_salt, include_reasoning";
static const char completion_fields[] = "prompt, echo";
static const char chat_fields[] =
    "messages, top_logprobs, tools, tool_choice, parallel_tool_calls, documents, reasoning_effort, "
    "add_generation_prompt, continue_final_message, chat_template_kwargs";

/* These cannot change the output, so they are only kept with the request. */
static const char inert_fields[] =
    "store, service_tier, safety_identifier, prompt_cache_key, prompt_cache_options, "
    "prompt_cache_retention, prediction, priority, guided_decoding_backend, custom_id";

/* Clients send many of these with the value that turns them off. */
static const struct {
    const char *name;
    const char *off; /* as JSON; NULL if only null is */
    const char *advice;
} unsupported[] = {
    {"suffix", "\"\"", "write the model's fill-in-the-middle tokens in the prompt"},
    {"echo", "false", "it works with `prompt`"},
    {"bad_words", "[]", "use logit_bias or a grammar"},
    {"functions", "[]", "use tools"},
    {"function_call", NULL, "use tool_choice"},
    {"chat_template", NULL, "the template is part of the model's digest"},
    {"use_beam_search", "false", NULL},
    {"length_penalty", "1", NULL},
    {"early_stopping", "false", NULL},
    {"spaces_between_special_tokens", "true", NULL},
    {"verbosity", "\"medium\"", NULL},
    {"modalities", "[\"text\"]", NULL},
    {"logits_processors", "[]", NULL},
    {"audio", NULL, NULL},
    {"web_search_options", NULL, NULL},
    {"moderation", NULL, NULL},
    {"prompt_embeds", NULL, NULL},
    {"guided_whitespace_pattern", NULL, NULL},
};

status body_parse(span text, json_t **out, diag *err)
{
    *out = NULL;
    if (text.n > API_MAX_BODY_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "the request has %zu bytes; the limit is %d", text.n,
                        API_MAX_BODY_BYTES);
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    TRY(json_parse_within(&room, text, JSON_AS_SENT, out, err));
    if (json_is_object(*out))
        return OK;
    json_decref(*out);
    *out = NULL;
    return diag_set(err, ERR_BAD_INPUT, "a request must be a JSON object");
}

static bool equals_json(const json_t *value, const char *text)
{
    json_t *other = json_loads(text, JSON_DECODE_ANY, NULL);
    bool equal = json_is_number(value) && json_is_number(other)
                     ? json_number_value(value) == json_number_value(other)
                     : json_equal(value, other);
    json_decref(other);
    return equal;
}

static status check_field(const char *name, const json_t *value, bool chat, diag *err)
{
    span word = span_of(name);
    if (word_listed(chat ? chat_fields : completion_fields, word) ||
        word_listed(shared_fields, word) || word_listed(inert_fields, word))
        return OK;
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const char *advice = unsupported[i].advice;
        if (strcmp(name, unsupported[i].name) != 0)
            continue;
        if (unsupported[i].off && equals_json(value, unsupported[i].off))
            return OK;
        return diag_field(err, name, "%s is not supported%s%s", name, advice ? "; " : "",
                          advice ? advice : "");
    }
    if (word_listed(chat ? completion_fields : chat_fields, word))
        return diag_field(err, name, "%s does not belong in a %s request", name,
                          chat ? "chat" : "completions");
    if (setting_named(name))
        return OK;
    return diag_field(err, name, "the field \"%.64s\" is unknown, and might change the output",
                      name);
}

status body_check_fields(const json_t *body, api_endpoint endpoint, diag *err)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)body, name, value)
        if (!json_is_null(value))
            TRY(check_field(name, value, endpoint == ENDPOINT_CHAT, err));
    return OK;
}

status body_token_ids(const json_t *list, const char *field, int32_t vocab_size, token_list *out,
                      diag *err)
{
    const json_t *item;
    size_t i;
    if (!json_is_array(list))
        return diag_field(err, field, "%s must be a list of token ids", field);
    json_array_foreach (list, i, item) {
        int64_t token;
        if (!json_whole(item, &token) || token < 0 || token >= vocab_size)
            return diag_field(err, field, "%s: item %zu is not a token id from 0 to %d", field, i,
                              vocab_size - 1);
        vec_push(out, (int32_t)token);
    }
    return OK;
}
