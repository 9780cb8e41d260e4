#include "request/request.h"

#include <stdio.h>

#include "request/body.h"
#include "request/draft.h"
#include "request/policy/field.h"
#include "request/policy/setting.h"
#include "request/resolve.h"

enum { COMPLETION_MAX_TOKENS = 16 }; /* OpenAI's default */

static float real_setting(const draft *d, const char *name)
{
    return (float)json_real_value(json_member(d->settings, name));
}

static int32_t whole_setting(const draft *d, const char *name)
{
    return (int32_t)json_integer_value(json_member(d->settings, name));
}

static bool switch_setting(const draft *d, const char *name)
{
    return json_is_true(json_member(d->settings, name));
}

static void add_token_setting(const draft *d, const char *name, token_list *out)
{
    const json_t *list = json_member(d->settings, name);
    for (size_t i = 0; i < json_array_size(list); i++)
        vec_push(out, (int32_t)json_integer_value(json_array_get(list, i)));
}

static status read_completion_limit(draft *d, diag *err)
{
    int32_t limit = -1;
    const json_t *old = json_member(d->asked, "max_tokens");
    TRY(field_int(d->body, "max_completion_tokens", 0, INT32_MAX, &limit, err));
    if (limit < 0)
        return OK;
    if (old && json_integer_value(old) != limit)
        return diag_field(err, "max_completion_tokens",
                          "max_completion_tokens and max_tokens differ; give only one");
    json_object_set_new(d->asked, "max_tokens", json_integer(limit));
    return OK;
}

/* It becomes a variable of the template, so a policy that locks those governs it too. */
static status read_reasoning_effort(draft *d, diag *err)
{
    const char *effort = NULL;
    TRY(field_word(d->body, "reasoning_effort", "none, minimal, low, medium, high, xhigh, max",
                   &effort, err));
    if (!effort)
        return OK;
    bool off = strcmp(effort, "none") == 0;
    json_t *variable;
    if (d->front->can.reasoning_effort)
        variable = json_pack("{ss}", "reasoning_effort", effort);
    else if (off && d->front->can.enable_thinking)
        variable = json_pack("{sb}", "enable_thinking", false);
    else if (strcmp(effort, "medium") == 0 || (off && !front_end_reasons(d->front)))
        return OK;
    else
        return diag_field(err, "reasoning_effort",
                          "this model has no reasoning_effort \"%s\"; thinking_token_budget "
                          "bounds its reasoning",
                          effort);
    json_t *kwargs = json_member(d->asked, "chat_template_kwargs");
    const char *name = json_object_iter_key(json_object_iter(variable));
    const json_t *other = json_object_get(kwargs, name);
    status s = other && !json_equal(other, json_object_get(variable, name))
                   ? diag_field(err, "reasoning_effort",
                                "reasoning_effort and chat_template_kwargs.%s disagree", name)
                   : OK;
    json_object_update(variable, kwargs);
    json_object_set_new(d->asked, "chat_template_kwargs", variable);
    return s;
}

static status read_settings(draft *d, diag *err)
{
    TRY(settings_read(d->body, d->asked, err));
    /* vLLM's and llama.cpp's clients send -1 for no seed. */
    if (json_number_value(json_member(d->body, "seed")) == -1)
        json_object_del(d->asked, "seed");
    TRY(read_completion_limit(d, err));
    TRY(read_reasoning_effort(d, err));
    TRY(resolve_settings(d->asked, d->context->policy, d->front->defaults, d->settings, err));
    TRY(resolve_check_model(d->asked, d->context->policy, &d->front->generation, d->settings, err));
    int32_t samples = whole_setting(d, "n"), best_of = samples;
    TRY(field_int(d->body, "best_of", 0, INT32_MAX, &best_of, err));
    if (best_of > 1 && best_of != samples)
        return diag_field(err, "best_of", "best_of is supported only where it equals n");
    return OK;
}

static void set_sampling(draft *d)
{
    sampling *s = &d->job->sampling;
    s->temperature = real_setting(d, "temperature");
    s->top_p = real_setting(d, "top_p");
    s->min_p = real_setting(d, "min_p");
    s->top_k = whole_setting(d, "top_k");
    s->repetition_penalty = real_setting(d, "repetition_penalty");
    s->frequency_penalty = real_setting(d, "frequency_penalty");
    s->presence_penalty = real_setting(d, "presence_penalty");
    add_token_setting(d, "allowed_token_ids", &s->allowed);
    add_token_setting(d, "suppress_tokens", &s->banned);
    if (!json_decimal(json_member(d->settings, "seed"), &s->seed))
        s->seed = d->context->drawn_seed;
    const char *token;
    json_t *bias;
    json_object_foreach (json_member(d->settings, "logit_bias"), token, bias)
        vec_push(&s->bias,
                 (token_bias){(int32_t)strtol(token, NULL, 10), (float)json_real_value(bias)});
    d->job->samples = whole_setting(d, "n");
    d->job->keep_special = !switch_setting(d, "skip_special_tokens");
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

static void set_stopping(draft *d)
{
    stopping *s = &d->job->stop;
    s->min_tokens = whole_setting(d, "min_tokens");
    s->keep_string = switch_setting(d, "include_stop_str_in_output");
    if (!switch_setting(d, "ignore_eos"))
        vec_append(&s->tokens, d->front->eos.at, d->front->eos.n);
    add_token_setting(d, "stop_token_ids", &s->tokens);
    const json_t *strings = json_member(d->settings, "stop");
    for (size_t i = 0; i < json_array_size(strings); i++) {
        buf copy = {0};
        buf_add_span(&copy, json_span(json_array_get(strings, i)));
        vec_push(&s->strings, copy);
    }
}

static status read_logprobs(draft *d, diag *err)
{
    job *j = d->job;
    if (d->chat) {
        bool wanted = false;
        int32_t top = 0;
        TRY(field_bool(d->body, "logprobs", &wanted, err));
        TRY(field_int(d->body, "top_logprobs", 0, JOB_MAX_TOP_LOGPROBS, &top, err));
        if (top && !wanted)
            return diag_field(err, "top_logprobs", "top_logprobs needs logprobs to be true");
        j->logprobs = wanted ? top : -1;
    } else if (!json_is_false(json_member(d->body, "logprobs"))) {
        TRY(field_int(d->body, "logprobs", 0, JOB_MAX_TOP_LOGPROBS, &j->logprobs, err));
    }
    TRY(field_int(d->body, "prompt_logprobs", 0, JOB_MAX_TOP_LOGPROBS,
                  &d->delivery->prompt_logprobs, err));
    j->prompt_logprobs = MAX(d->delivery->prompt_logprobs, d->delivery->echo ? j->logprobs : -1);
    return OK;
}

static status read_stream_options(const json_t *options, delivery *out, diag *err)
{
    TRY(fields_only(options, "include_usage, include_obfuscation, continuous_usage_stats", err));
    return field_bool(options, "include_usage", &out->include_usage, err);
}

static status read_delivery(draft *d, diag *err)
{
    delivery *out = d->delivery;
    const json_t *options = json_member(d->body, "stream_options");
    const char *model_name = NULL, *cache_salt = NULL;
    TRY(field_bool(d->body, "stream", &out->stream, err));
    if (options)
        TRY(field_within(read_stream_options(options, out, err), err, "stream_options"));
    bool shows_reasoning = true;
    TRY(field_bool(d->body, "include_reasoning", &shows_reasoning, err));
    out->hides_reasoning = !shows_reasoning;
    TRY(field_bool(d->body, "echo", &out->echo, err));
    TRY(field_bool(d->body, "return_token_ids", &out->return_token_ids, err));
    TRY(field_bool(d->body, "return_tokens_as_token_ids", &out->tokens_as_ids, err));
    TRY(field_text(d->body, "model", API_MAX_REFERENCE_BYTES, &model_name, err));
    TRY(field_text(d->body, "cache_salt", API_MAX_REFERENCE_BYTES, &cache_salt, err));
    out->model = str_copy(model_name);
    out->cache_salt = str_copy(cache_salt);
    return read_logprobs(d, err);
}

/* A limit that the request sets is met or refused. One that it leaves open is made to fit. */
static status set_max_tokens(draft *d, size_t longest_prompt, diag *err)
{
    job *j = d->job;
    const policy *p = d->context->policy;
    int32_t ceiling = d->context->limits.max_tokens ? d->context->limits.max_tokens : INT32_MAX;
    int64_t limit =
        json_member(d->settings, "max_tokens") ? whole_setting(d, "max_tokens") : INT32_MAX;
    if (json_member(d->asked, "max_tokens")) {
        if (limit > ceiling)
            return diag_field(err, "max_tokens", "max_tokens is limited to %d by this server",
                              ceiling);
        if (limit == 0 && d->chat && j->prompt_logprobs < 0)
            return diag_field(err, "max_tokens", "max_tokens must be at least 1");
        j->stop.max_tokens = (int32_t)limit;
        return OK;
    }
    d->delivery->open_ended = true;
    if (!d->chat && !policy_setting(p, "max_tokens") &&
        !json_member(d->front->defaults, "max_tokens"))
        limit = MIN(limit, MAX(COMPLETION_MAX_TOKENS, j->stop.min_tokens));
    const generation_limits *asks = &d->front->generation;
    if (asks->max_length && !json_member(d->settings, "max_tokens")) {
        if ((size_t)asks->max_length <= longest_prompt)
            return diag_field(err, "max_tokens",
                              "the model's %s sets max_length to %d, and the prompt has %zu "
                              "tokens; give max_tokens to go past it",
                              asks->file, asks->max_length, longest_prompt);
        limit = MIN(limit, asks->max_length - (int64_t)longest_prompt);
    }
    /* Half of the output's limit is left for scored prompts. */
    int64_t items = (int64_t)job_choices(j) * (1 + MAX(j->logprobs, 0));
    int64_t room = MIN(d->positions - (int64_t)longest_prompt, JOB_MAX_OUTPUT_ITEMS / 2 / items);
    j->stop.max_tokens = (int32_t)MIN(MIN(limit, ceiling), MAX(room, 1));
    return OK;
}

static status fit_sizes(draft *d, diag *err)
{
    const job *j = d->job;
    const delivery *shown = d->delivery;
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
    TRY(set_max_tokens(d, longest, err));
    if (!resolve_is_given(d->asked, d->context->policy, "min_tokens")) /* the model's gives way */
        d->job->stop.min_tokens = MIN(j->stop.min_tokens, j->stop.max_tokens);
    return OK;
}

static status make_job(draft *d, diag *err)
{
    TRY(body_check_fields(d->body, d->context->endpoint, err));
    TRY(read_settings(d, err));
    set_sampling(d);
    TRY(check_a_token_is_left(d->job, err));
    vec_foreach (const respelling, r, &d->front->respellings)
        respell(&d->job->respellings, r->token, buf_span(&r->bytes), r->special);
    set_stopping(d);
    TRY(read_delivery(d, err));
    TRY(tool_plan_read(d->body, &d->tools, err));
    TRY(draft_prompts(d, err));
    TRY(draft_reasoning(d, err));
    TRY(fit_sizes(d, err));
    TRY(job_check(d->job, d->positions, err));
    TRY(draft_grammar(d, err));
    return draft_check_reasoning(d, err);
}

/* The job has one name for each thing, and the request may have used another. */
static void blame_field_as_written(const draft *d, diag *err)
{
    const char *written = NULL;
    if (d->chat && strcmp(err->param, "prompt") == 0 && !json_member(d->body, "prompt"))
        written = "messages";
    if (strcmp(err->param, "max_tokens") == 0 && !json_member(d->body, "max_tokens") &&
        json_member(d->body, "max_completion_tokens"))
        written = "max_completion_tokens";
    if (written) {
        snprintf(err->param, sizeof err->param, "%s", written);
        diag_prefix(err, "%s", written);
    }
}

/* The request might fit, were it not for how this process was started. */
static void blame_short_context(const draft *d, diag *err)
{
    if (err->reason != REASON_CONTEXT_EXCEEDED || d->positions >= d->front->model.max_positions)
        return;
    diag cause = *err;
    diag_field(err, cause.param, "%s (the model's own is %d, and --max-model-len lowers it)",
               cause.message, d->front->model.max_positions);
    diag_because(err, cause.reason);
}

status api_request_parse(const front_end *front, span body, const request_context *context,
                         api_request *out, diag *err)
{
    json_t *parsed;
    *out = (api_request){0};
    TRY(body_parse(body, &parsed, err));
    *out = (api_request){.job = job_defaults(&front->model),
                         .delivery = {.endpoint = context->endpoint, .prompt_logprobs = -1},
                         .front = front};
    draft d = {.front = front,
               .context = context,
               .body = parsed,
               .asked = json_object(),
               .settings = json_object(),
               .chat = context->endpoint == ENDPOINT_CHAT,
               .positions = front_end_positions(front, context->limits.context),
               .job = &out->job,
               .delivery = &out->delivery};
    status s = make_job(&d, err);
    if (s != OK) {
        blame_field_as_written(&d, err);
        blame_short_context(&d, err);
        api_request_free(out);
    }
    tool_plan_free(&d.tools);
    buf_free(&d.prefill);
    json_decref(d.asked);
    json_decref(d.settings);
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
    buf_free(&r->delivery.unenforced);
    free(r->delivery.model);
    free(r->delivery.cache_salt);
    *r = (api_request){0};
}
