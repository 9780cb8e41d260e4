#include "request/dialect/openai.h"

#include "base/json_field.h"
#include "base/json_write.h"
#include "request/dialect/logprobs.h"
#include "request/policy/setting.h"

/* ---- Reading ---- */

/* Read on every endpoint. */
static const char common_fields[] =
    "model, route, prompt_version, user, request_id, metadata, cache_salt, return_token_ids";

/* Read on both that generate, besides the settings. */
static const char shared_fields[] =
    "stream, stream_options, logprobs, prompt_logprobs, max_completion_tokens, best_of, "
    "add_special_tokens, return_tokens_as_token_ids, response_format, structured_outputs, "
    "guided_json, guided_regex, guided_choice, guided_grammar, include_reasoning, fit_to_model";
static const char completion_fields[] = "prompt, echo";
static const char chat_fields[] =
    "messages, top_logprobs, tools, tool_choice, parallel_tool_calls, documents, reasoning_effort, "
    "add_generation_prompt, continue_final_message, chat_template_kwargs";

/* These cannot change the output, so they are only kept with the request. */
static const char inert_fields[] =
    "store, service_tier, safety_identifier, prompt_cache_key, prompt_cache_options, "
    "prompt_cache_retention, prediction, priority, guided_decoding_backend, custom_id";

/* Clients send many of these with the value that turns them off. */
static const unsupported_field unsupported[] = {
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
    {0},
};

static bool equals_json(const json_t *value, const char *text)
{
    json_t *other = json_loads(text, JSON_DECODE_ANY, NULL);
    bool equal = json_is_number(value) && json_is_number(other)
                     ? json_number_value(value) == json_number_value(other)
                     : json_equal(value, other);
    json_decref(other);
    return equal;
}

status openai_check_off(const unsupported_field *f, const json_t *value, diag *err)
{
    if (f->off && equals_json(value, f->off))
        return OK;
    return diag_field(err, f->name, "%s is not supported%s%s", f->name, f->advice ? "; " : "",
                      f->advice ? f->advice : "");
}

static bool generation_reads(const char *name, bool chat)
{
    return word_listed(chat ? chat_fields : completion_fields, span_of(name)) ||
           word_listed(shared_fields, span_of(name)) || setting_named(name);
}

/* For a field that the dialect does not read itself. */
static status check_other_field(const api_dialect *dialect, const unsupported_field *known,
                                const char *name, const json_t *value, diag *err)
{
    if (word_listed(common_fields, span_of(name)) || word_listed(inert_fields, span_of(name)))
        return OK;
    for (; known->name; known++)
        if (strcmp(name, known->name) == 0)
            return openai_check_off(known, value, err);
    if (generation_reads(name, true) || generation_reads(name, false))
        return diag_field(err, name, "%s does not belong in a%s %s request", name,
                          char_in(dialect->name[0], "aeiou") ? "n" : "", dialect->name);
    return diag_field(err, name, "the field \"%.64s\" is unknown, and might change the output",
                      name);
}

status openai_read(const api_dialect *dialect, const json_t *body, json_t **request, diag *err)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)body, name, value)
        if (!json_is_null(value) && !generation_reads(name, dialect->converses))
            TRY(check_other_field(dialect, unsupported, name, value, err));
    *request = json_incref((json_t *)body);
    return OK;
}

status openai_read_only(const api_dialect *dialect, const char *own, const unsupported_field *known,
                        const json_t *body, json_t **request, diag *err)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)body, name, value)
        if (!json_is_null(value) && !word_listed(own, span_of(name)))
            TRY(check_other_field(dialect, known, name, value, err));
    *request = json_incref((json_t *)body);
    return OK;
}

/* ---- Writing ---- */

void openai_head(buf *out, const response_state *s, const char *object)
{
    buf_add_char(out, '{');
    if (s->head.custom_id)
        jw_value(out, "custom_id", s->head.custom_id);
    jw_text(out, "id", s->head.id);
    jw_text(out, "object", object);
    jw_int(out, "created", s->head.created);
    jw_text(out, "model", s->head.model);
    if (s->head.system_fingerprint)
        jw_text(out, "system_fingerprint", s->head.system_fingerprint);
}

void openai_open(buf *out, const response_state *s, const char *object)
{
    openai_head(out, s, object);
    jw_array(out, "choices");
}

size_t openai_choices(buf *out, const response_state *s,
                      void (*write)(buf *out, const response_state *s, const choice_delta *d))
{
    size_t reasoning_tokens = 0;
    for (size_t i = 0; i < s->outcome->choices.n; i++) {
        delta_reader reader = delta_reader_for(s->request, i);
        const choice_delta *whole = delta_read(&reader, s->outcome);
        write(out, s, whole);
        reasoning_tokens += whole->message->reasoning_tokens;
        delta_reader_free(&reader);
    }
    jw_array_end(out);
    return reasoning_tokens;
}

/* vLLM's member: the stop string or token that ended the choice, unless it was the model's own. */
static void write_stop_reason(const api_request *r, const choice *c, buf *out)
{
    bool own = c->stop_token < 0;
    for (size_t i = 0; i < r->front->eos.n; i++)
        own |= c->stop_token == r->front->eos.at[i];
    if (c->stop_string >= 0)
        jw_span(out, "stop_reason", buf_span(&r->job.stop.strings.at[c->stop_string]));
    else if (!own)
        jw_int(out, "stop_reason", c->stop_token);
    else
        jw_null(out, "stop_reason");
}

void openai_choice_members(buf *out, const response_state *s, const choice_delta *d)
{
    const api_request *r = s->request;
    const choice *c = &s->outcome->choices.at[d->index];
    size_t prompt = d->index / (size_t)r->job.samples, n_tokens = c->rows.tokens.n;
    jw_text(out, "finish_reason", d->message->finish);
    if (d->message->finish) {
        write_stop_reason(r, c, out);
        jw_text(out, "fingerprint", digest_hex(trace_fingerprint(&c->rows)).text);
        if (prompt < s->outcome->prompts.n)
            jw_text(out, "prompt_fingerprint",
                    digest_hex(trace_fingerprint(&s->outcome->prompts.at[prompt])).text);
    }
    if (r->delivery.return_token_ids)
        jw_ints(out, "token_ids", n_tokens ? c->rows.tokens.at + d->first_token : NULL,
                n_tokens - d->first_token);
}

void openai_prompt_ids(buf *out, const api_request *r, size_t prompt_index)
{
    const token_list *prompt = &r->job.prompts.at[prompt_index];
    if (r->delivery.return_token_ids)
        jw_ints(out, "prompt_token_ids", prompt->at, prompt->n);
}

void openai_prompt_members(buf *out, const response_state *s, size_t prompt_index)
{
    openai_prompt_ids(out, s->request, prompt_index);
    if (s->request->delivery.prompt_logprobs >= 0)
        prompt_logprobs_write(out, s->request, s->outcome, prompt_index);
}

/* Cached tokens are left out, since they depend on load. */
void openai_close(buf *out, const response_state *s, size_t reasoning_tokens)
{
    size_t prompt = job_prompt_tokens(&s->request->job), completion = 0;
    vec_foreach (const choice, c, &s->outcome->choices)
        completion += c->rows.tokens.n;
    jw_object(out, "usage");
    jw_int(out, "prompt_tokens", (int64_t)prompt);
    jw_int(out, "completion_tokens", (int64_t)completion);
    jw_int(out, "total_tokens", (int64_t)(prompt + completion));
    if (s->request->delivery.dialect->converses &&
        (reasoning_tokens || front_end_reasons(s->request->front))) {
        jw_object(out, "completion_tokens_details");
        jw_int(out, "reasoning_tokens", (int64_t)reasoning_tokens);
        jw_object_end(out);
    }
    jw_object_end(out);
    if (s->audit.n)
        jw_raw(out, "audit", s->audit);
    jw_object_end(out);
}

void openai_close_pooled(buf *out, const response_state *s)
{
    const job *j = &s->request->job;
    if (s->request->delivery.return_token_ids) {
        jw_array(out, "prompt_token_ids");
        vec_foreach (const token_list, prompt, &j->prompts)
            jw_ints(out, NULL, prompt->at, prompt->n);
        jw_array_end(out);
    }
    jw_object(out, "usage");
    jw_int(out, "prompt_tokens", (int64_t)job_prompt_tokens(j));
    jw_int(out, "total_tokens", (int64_t)job_prompt_tokens(j));
    jw_object_end(out);
    if (s->audit.n)
        jw_raw(out, "audit", s->audit);
    jw_object_end(out);
}

void openai_close_chunk(buf *out, const api_request *r, span audit)
{
    if (r->delivery.include_usage)
        jw_null(out, "usage");
    else if (audit.n)
        jw_raw(out, "audit", audit);
    jw_object_end(out);
}

void openai_usage_chunk(event_list *events, const response_state *s, const char *object)
{
    if (!s->request->delivery.include_usage)
        return;
    buf *out = event_begin(events, NULL);
    openai_open(out, s, object);
    jw_array_end(out);
    openai_close(out, s, s->reasoning_tokens);
}
