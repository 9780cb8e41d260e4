#include "request/request.h"

#include <stdio.h>

#include "base/json_field.h"
#include "request/body.h"
#include "request/dialect/dialect.h"
#include "request/job_maker.h"
#include "request/policy/setting.h"
#include "request/pooled_job.h"
#include "request/resolve.h"

enum { COMPLETION_MAX_TOKENS = 16 }; /* OpenAI's default */

static float real_setting(const job_maker *m, const char *name)
{
    return (float)json_real_value(json_member(m->settings, name));
}

static int32_t whole_setting(const job_maker *m, const char *name)
{
    return (int32_t)json_integer_value(json_member(m->settings, name));
}

static bool switch_setting(const job_maker *m, const char *name)
{
    return json_is_true(json_member(m->settings, name));
}

static void add_token_setting(const job_maker *m, const char *name, token_list *out)
{
    const json_t *list = json_member(m->settings, name);
    for (size_t i = 0; i < json_array_size(list); i++)
        vec_push(out, (int32_t)json_integer_value(json_array_get(list, i)));
}

static status read_completion_limit(job_maker *m, diag *err)
{
    int32_t limit = -1;
    const json_t *old = json_member(m->asked, "max_tokens");
    TRY(field_int(m->body, "max_completion_tokens", 0, INT32_MAX, &limit, err));
    if (limit < 0)
        return OK;
    if (old && json_integer_value(old) != limit)
        return diag_field(err, "max_completion_tokens",
                          "max_completion_tokens and max_tokens differ; give only one");
    json_object_set_new(m->asked, "max_tokens", json_integer(limit));
    return OK;
}

static status read_settings(job_maker *m, diag *err)
{
    TRY(settings_read(m->body, m->asked, err));
    /* vLLM's and llama.cpp's clients send -1 for no seed. */
    if (json_number_value(json_member(m->body, "seed")) == -1)
        json_object_del(m->asked, "seed");
    TRY(read_completion_limit(m, err));
    TRY(resolve_effort(m->front, m->body, m->asked, err));
    TRY(resolve_settings(m->asked, m->context->policy, m->front->defaults, m->settings, err));
    TRY(resolve_check_model(m->asked, m->context->policy, &m->front->generation, m->settings, err));
    int32_t samples = whole_setting(m, "n"), best_of = samples;
    if (samples > 1 && m->context->dialect->has_one_choice)
        return diag_field(err, "n", "n is %d%s, but %s gives one answer; %s gives several", samples,
                          json_member(m->asked, "n") ? "" : " by policy", m->context->dialect->path,
                          chat_dialect.path);
    TRY(field_int(m->body, "best_of", 0, INT32_MAX, &best_of, err));
    if (best_of > 1 && best_of != samples)
        return diag_field(err, "best_of", "best_of is supported only where it equals n");
    return OK;
}

static void set_sampling(job_maker *m)
{
    sampling *s = &m->job->sampling;
    s->temperature = real_setting(m, "temperature");
    s->top_p = real_setting(m, "top_p");
    s->min_p = real_setting(m, "min_p");
    s->top_k = whole_setting(m, "top_k");
    s->repetition_penalty = real_setting(m, "repetition_penalty");
    s->frequency_penalty = real_setting(m, "frequency_penalty");
    s->presence_penalty = real_setting(m, "presence_penalty");
    add_token_setting(m, "allowed_token_ids", &s->allowed);
    add_token_setting(m, "suppress_tokens", &s->banned);
    if (!json_decimal(json_member(m->settings, "seed"), &s->seed))
        s->seed = m->context->drawn_seed;
    const char *token;
    json_t *bias;
    json_object_foreach (json_member(m->settings, "logit_bias"), token, bias)
        vec_push(&s->bias,
                 (token_bias){(int32_t)strtol(token, NULL, 10), (float)json_real_value(bias)});
    m->job->samples = whole_setting(m, "n");
    m->job->keep_special = !switch_setting(m, "skip_special_tokens");
}

/* Both lists rise, with no token twice. */
static status check_a_token_is_left(const job *j, diag *err)
{
    const token_list *banned = &j->sampling.banned, *allowed = &j->sampling.allowed;
    size_t gone = allowed->n ? 0 : banned->n;
    for (size_t i = 0; i < banned->n && gone < allowed->n; i++)
        gone += banned->at[i] == allowed->at[gone];
    if (gone < (allowed->n ? allowed->n : (size_t)j->model.vocab))
        return OK;
    return diag_field(err, "suppress_tokens", "suppress_tokens leaves no token to choose");
}

static void set_stopping(job_maker *m)
{
    stopping *s = &m->job->stop;
    s->min_tokens = whole_setting(m, "min_tokens");
    s->keep_string = switch_setting(m, "include_stop_str_in_output");
    if (!switch_setting(m, "ignore_eos"))
        vec_append(&s->tokens, m->front->eos.at, m->front->eos.n);
    add_token_setting(m, "stop_token_ids", &s->tokens);
    const json_t *strings = json_member(m->settings, "stop");
    for (size_t i = 0; i < json_array_size(strings); i++) {
        buf copy = {0};
        buf_add_span(&copy, json_span(json_array_get(strings, i)));
        vec_push(&s->strings, copy);
    }
}

static status read_logprobs(job_maker *m, diag *err)
{
    job *j = m->job;
    if (m->chat) {
        bool wanted = false;
        int32_t top = 0;
        TRY(field_bool(m->body, "logprobs", &wanted, err));
        TRY(field_int(m->body, "top_logprobs", 0, JOB_MAX_TOP_LOGPROBS, &top, err));
        if (top && !wanted)
            return diag_field(err, "top_logprobs", "top_logprobs needs logprobs to be true");
        j->logprobs = wanted ? top : -1;
    } else if (!json_is_false(json_member(m->body, "logprobs"))) {
        TRY(field_int(m->body, "logprobs", 0, JOB_MAX_TOP_LOGPROBS, &j->logprobs, err));
    }
    TRY(field_int(m->body, "prompt_logprobs", 0, JOB_MAX_TOP_LOGPROBS,
                  &m->delivery->prompt_logprobs, err));
    j->prompt_logprobs = MAX(m->delivery->prompt_logprobs, m->delivery->echo ? j->logprobs : -1);
    return OK;
}

static status read_stream_options(const json_t *options, delivery *out, diag *err)
{
    TRY(fields_only(options, "include_usage, include_obfuscation, continuous_usage_stats", err));
    return field_bool(options, "include_usage", &out->include_usage, err);
}

static status read_delivery(job_maker *m, diag *err)
{
    delivery *out = m->delivery;
    const json_t *options = json_member(m->body, "stream_options");
    TRY(field_bool(m->body, "stream", &out->stream, err));
    if (options)
        TRY(field_within(read_stream_options(options, out, err), err, "stream_options"));
    bool shows_reasoning = true;
    TRY(field_bool(m->body, "include_reasoning", &shows_reasoning, err));
    out->hides_reasoning = !shows_reasoning;
    TRY(field_bool(m->body, "echo", &out->echo, err));
    TRY(field_bool(m->body, "return_tokens_as_token_ids", &out->tokens_as_ids, err));
    return read_logprobs(m, err);
}

/* A limit that the request sets is met or refused. One that it leaves open is made to fit. */
static status set_max_tokens(job_maker *m, size_t longest_prompt, diag *err)
{
    job *j = m->job;
    const policy *p = m->context->policy;
    int32_t ceiling = m->context->limits.max_tokens ? m->context->limits.max_tokens : INT32_MAX;
    int64_t limit =
        json_member(m->settings, "max_tokens") ? whole_setting(m, "max_tokens") : INT32_MAX;
    if (json_member(m->asked, "max_tokens")) {
        /* Where the prompt was cut to leave room for it, it stands. */
        m->delivery->open_ended =
            json_is_true(json_member(m->body, "fit_to_model")) &&
            json_integer_value(json_member(m->settings, "truncate_prompt_tokens")) >= 0;
        if (m->delivery->open_ended)
            limit = MIN(limit, MIN(MAX(m->positions - (int64_t)longest_prompt, 1), ceiling));
        if (limit > ceiling)
            return diag_field(err, "max_tokens", "max_tokens is limited to %d by this server",
                              ceiling);
        if (limit == 0 && m->chat && j->prompt_logprobs < 0)
            return diag_field(err, "max_tokens", "max_tokens must be at least 1");
        j->stop.max_tokens = (int32_t)limit;
        return OK;
    }
    m->delivery->open_ended = true;
    if (!m->chat && !policy_setting(p, "max_tokens") &&
        !json_member(m->front->defaults, "max_tokens"))
        limit = MIN(limit, MAX(COMPLETION_MAX_TOKENS, j->stop.min_tokens));
    const generation_limits *asks = &m->front->generation;
    if (asks->max_length && !json_member(m->settings, "max_tokens")) {
        if ((size_t)asks->max_length <= longest_prompt)
            return diag_field(err, "max_tokens",
                              "the model's %s sets max_length to %d, and the prompt has %zu "
                              "tokens; give max_tokens to go past it",
                              asks->file, asks->max_length, longest_prompt);
        limit = MIN(limit, asks->max_length - (int64_t)longest_prompt);
    }
    /* Half of the output's limit is left for scored prompts. */
    int64_t items = (int64_t)job_choices(j) * (1 + MAX(j->logprobs, 0));
    int64_t room = MIN(m->positions - (int64_t)longest_prompt, JOB_MAX_OUTPUT_ITEMS / 2 / items);
    j->stop.max_tokens = (int32_t)MIN(MIN(limit, ceiling), MAX(room, 1));
    return OK;
}

static status fit_sizes(job_maker *m, diag *err)
{
    const job *j = m->job;
    const delivery *shown = m->delivery;
    size_t longest = 0, total = job_prompt_tokens(j);
    for (size_t i = 0; i < j->prompts.n; i++)
        longest = MAX(longest, j->prompts.at[i].n);
    /* Each choice repeats its prompt. */
    size_t repeated = total * (size_t)j->samples * (size_t)(1 + MAX(j->prompt_logprobs, 0));
    if ((shown->echo || shown->return_token_ids || j->prompt_logprobs >= 0) &&
        repeated > JOB_MAX_OUTPUT_ITEMS)
        return diag_field(err, "n",
                          "the choices would repeat %zu prompt tokens and logprobs, and the limit "
                          "is %d; lower n or the number of logprobs, or send fewer prompts",
                          repeated, JOB_MAX_OUTPUT_ITEMS);
    TRY(set_max_tokens(m, longest, err));
    if (!resolve_is_given(m->asked, m->context->policy, "min_tokens")) /* the model's gives way */
        m->job->stop.min_tokens = MIN(j->stop.min_tokens, j->stop.max_tokens);
    return OK;
}

static status make_job(job_maker *m, diag *err)
{
    TRY(read_settings(m, err));
    set_sampling(m);
    vec_foreach (const respelling, r, &m->front->respellings)
        respell(&m->job->respellings, r->token, buf_span(&r->bytes), r->special);
    set_stopping(m);
    TRY(read_delivery(m, err));
    TRY(tool_offer_read(m->body, &m->tools, err));
    TRY(maker_prompts(m, err));
    TRY(job_check_prompt_tokens(m->job, err));
    maker_syntax(m);
    TRY(maker_reasoning(m, err));
    TRY(check_a_token_is_left(m->job, err));
    TRY(fit_sizes(m, err));
    TRY(job_check(m->job, m->positions, err));
    TRY(maker_grammar(m, err));
    return maker_check_reasoning(m, err);
}

/* The job has one name for each thing, and the request may have used another. */
static void blame_field_as_written(const job_maker *m, diag *err)
{
    const char *written = NULL;
    if (m->chat && strcmp(err->param, "prompt") == 0 && !json_member(m->body, "prompt"))
        written = m->context->dialect->asks_in;
    if (strcmp(err->param, "max_tokens") == 0 && !json_member(m->body, "max_tokens") &&
        json_member(m->body, "max_completion_tokens"))
        written = "max_completion_tokens";
    if (written) {
        snprintf(err->param, sizeof err->param, "%s", written);
        diag_prefix(err, "%s", written);
    }
}

/* Likewise where the dialect has its own name for a field. */
static void blame_spelling(const api_dialect *dialect, const json_t *body, diag *err)
{
    span field = {err->param, strcspn(err->param, ".[")};
    for (const field_spelling *f = dialect->spellings; f && f->field; f++) {
        if (span_is(field, f->field) && !json_member(body, f->field)) {
            snprintf(err->param, sizeof err->param, "%s", f->written);
            diag_prefix(err, "%s", f->written);
            return;
        }
    }
}

/* The request might fit, were it not for how this process was started. */
static void blame_short_context(const job_maker *m, diag *err)
{
    if (err->reason != REASON_CONTEXT_EXCEEDED || m->positions >= m->front->model.max_positions)
        return;
    diag cause = *err;
    diag_field(err, cause.param, "%s (the model's own is %d, and --max-model-len lowers it)",
               cause.message, m->front->model.max_positions);
    diag_because(err, cause.reason);
}

static status make_generation(const json_t *fields, const request_context *context,
                              int32_t positions, api_request *out, diag *err)
{
    job_maker m = {.front = out->front,
                   .context = context,
                   .body = fields,
                   .asked = json_object(),
                   .settings = json_object(),
                   .chat = context->dialect->converses,
                   .positions = positions,
                   .job = &out->job,
                   .delivery = &out->delivery};
    status s = make_job(&m, err);
    if (s != OK) {
        blame_field_as_written(&m, err);
        blame_short_context(&m, err);
    }
    tool_offer_free(&m.tools);
    buf_free(&m.prefill);
    json_decref(m.asked);
    json_decref(m.settings);
    return s;
}

static status make(const json_t *fields, const request_context *context, api_request *out,
                   diag *err)
{
    const char *model_name = NULL, *cache_salt = NULL;
    TRY(field_bool(fields, "return_token_ids", &out->delivery.return_token_ids, err));
    TRY(field_text(fields, "model", API_MAX_REFERENCE_BYTES, &model_name, err));
    TRY(field_text(fields, "cache_salt", API_MAX_REFERENCE_BYTES, &cache_salt, err));
    out->delivery.cache_salt = str_copy(cache_salt);
    int32_t positions = front_end_positions(out->front, context->limits.context);
    return dialect_pools(context->dialect) ? pooled_job_make(fields, positions, out, err)
                                           : make_generation(fields, context, positions, out, err);
}

status api_request_make(const front_end *front, const json_t *body, const request_context *context,
                        api_request *out, diag *err)
{
    json_t *fields;
    *out = (api_request){0};
    TRY(dialect_check_model(context->dialect, &front->model, err));
    TRY(front_end_with_template(front, context->chat_template, &front, err));
    TRY(context->dialect->read(context->dialect, body, &fields, err));
    *out = (api_request){.job = job_defaults(&front->model),
                         .delivery = {.dialect = context->dialect, .prompt_logprobs = -1},
                         .front = front};
    out->job.adapter = front->adapter;
    status s = make(fields, context, out, err);
    if (s != OK) {
        blame_spelling(context->dialect, body, err);
        api_request_free(out);
    } else if (context->dialect->repeat) {
        context->dialect->repeat(body, &out->delivery.repeated);
    }
    json_decref(fields);
    return s;
}

status api_request_parse(const front_end *front, span body, const request_context *context,
                         api_request *out, diag *err)
{
    json_t *parsed;
    *out = (api_request){0};
    TRY(body_parse(body, &parsed, err));
    status s = api_request_make(front, parsed, context, out, err);
    json_decref(parsed);
    return s;
}

void api_request_free(api_request *r)
{
    job_free(&r->job);
    for (size_t i = 0; i < r->delivery.echoed.n; i++)
        buf_free(&r->delivery.echoed.at[i]);
    vec_free(&r->delivery.echoed);
    json_decref(r->delivery.callable);
    parameter_readings_free(r->delivery.readings);
    buf_free(&r->delivery.unenforced);
    buf_free(&r->delivery.repeated);
    free(r->delivery.cache_salt);
    *r = (api_request){0};
}
