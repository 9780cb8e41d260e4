#include "engine/job/job.h"

#include <float.h>

job job_defaults(const arch *model)
{
    return (job){.model = *model,
                 .samples = 1,
                 .sampling = {.top_p = 1, .repetition_penalty = 1},
                 .stop = {.max_tokens = arch_pools(model) ? 0 : 16},
                 .reasoning = {.start_token = -1, .end_token = -1, .budget = -1},
                 .logprobs = -1,
                 .prompt_logprobs = -1};
}

/* Where `token` is, or belongs. */
static size_t place_of(const respelling_list *list, int32_t token)
{
    size_t low = 0, high = list->n;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (list->at[middle].token < token)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const respelling *respelling_of(const respelling_list *list, int32_t token)
{
    size_t at = place_of(list, token);
    return at < list->n && list->at[at].token == token ? &list->at[at] : NULL;
}

void respell(respelling_list *list, int32_t token, span bytes, bool special)
{
    size_t at = place_of(list, token);
    respelling fresh = {.token = token, .special = special};
    buf_add_span(&fresh.bytes, bytes);
    if (respelling_of(list, token)) {
        buf_free(&list->at[at].bytes);
    } else {
        vec_push(list, fresh);
        memmove(list->at + at + 1, list->at + at, (list->n - 1 - at) * sizeof fresh);
    }
    list->at[at] = fresh;
}

void respellings_free(respelling_list *list)
{
    vec_foreach (respelling, r, list)
        buf_free(&r->bytes);
    vec_free(list);
}

void job_free(job *j)
{
    for (size_t i = 0; i < j->prompts.n; i++)
        vec_free(&j->prompts.at[i]);
    for (size_t i = 0; i < j->stop.strings.n; i++)
        buf_free(&j->stop.strings.at[i]);
    vec_free(&j->prompts);
    vec_free(&j->sampling.bias);
    vec_free(&j->sampling.allowed);
    vec_free(&j->stop.tokens);
    vec_free(&j->stop.strings);
    vec_free(&j->sampling.banned);
    buf_free(&j->text_budget.start);
    buf_free(&j->text_budget.end);
    vec_free(&j->text_budget.closing);
    respellings_free(&j->respellings);
    buf_free(&j->grammar);
    buf_free(&j->grammar_prefix);
    vec_free(&j->pooling.second_parts);
}

size_t job_choices(const job *j)
{
    return j->prompts.n * (size_t)j->samples;
}

size_t job_prompt_tokens(const job *j)
{
    size_t tokens = 0;
    for (size_t i = 0; i < j->prompts.n; i++)
        tokens += j->prompts.at[i].n;
    return tokens;
}

int32_t job_values(const job *j)
{
    if (j->model.head.type != HEAD_VECTOR)
        return j->model.head.type == HEAD_SCORE;
    return j->pooling.dimensions ? j->pooling.dimensions : j->model.hidden;
}

int32_t job_second_part(const job *j, size_t prompt)
{
    const token_list *starts = &j->pooling.second_parts;
    return starts->n ? starts->at[prompt] : (int32_t)j->prompts.at[prompt].n;
}

static status check_range(const char *field, double value, double least, double most, diag *err)
{
    if (value >= least && value <= most)
        return OK;
    return diag_field(err, field, "%s is %.7g, but must be from %.7g to %.7g", field, value, least,
                      most);
}

static status check_token(const job *j, const char *field, int32_t token, diag *err)
{
    if (token >= 0 && token < j->model.vocab)
        return OK;
    return diag_field(err, field, "%s has the token id %d, but the model's ids run from 0 to %d",
                      field, token, j->model.vocab - 1);
}

static status check_tokens(const job *j, const char *field, const token_list *list, diag *err)
{
    for (size_t i = 0; i < list->n; i++)
        TRY(check_token(j, field, list->at[i], err));
    return OK;
}

status job_check_prompt_tokens(const job *j, diag *err)
{
    vec_foreach (const token_list, prompt, &j->prompts)
        TRY(check_tokens(j, "prompt", prompt, err));
    return OK;
}

static status check_sampling(const job *j, diag *err)
{
    const sampling *s = &j->sampling;
    TRY(check_range("temperature", s->temperature, 0, FLT_MAX, err));
    TRY(check_range("top_p", s->top_p, 0, 1, err));
    TRY(check_range("min_p", s->min_p, 0, 1, err));
    TRY(check_range("top_k", s->top_k, 0, INT32_MAX, err));
    TRY(check_range("repetition_penalty", s->repetition_penalty, 0.01f, 100, err));
    TRY(check_range("frequency_penalty", s->frequency_penalty, -2, 2, err));
    TRY(check_range("presence_penalty", s->presence_penalty, -2, 2, err));
    for (size_t i = 0; i < s->bias.n; i++) {
        TRY(check_token(j, "logit_bias", s->bias.at[i].token, err));
        TRY(check_range("logit_bias", s->bias.at[i].bias, -100, 100, err));
        if (i && s->bias.at[i].token <= s->bias.at[i - 1].token)
            return diag_field(err, "logit_bias", "logit_bias has token %d twice, or out of order",
                              s->bias.at[i].token);
    }
    TRY(check_tokens(j, "suppress_tokens", &s->banned, err));
    return check_tokens(j, "allowed_token_ids", &s->allowed, err);
}

static status check_stopping(const job *j, diag *err)
{
    const stopping *s = &j->stop;
    TRY(check_range("max_tokens", s->max_tokens, 0, INT32_MAX, err));
    TRY(check_range("min_tokens", s->min_tokens, 0, s->max_tokens, err));
    TRY(check_tokens(j, "stop_token_ids", &s->tokens, err));
    if (s->tokens.n > JOB_MAX_STOP_TOKENS)
        return diag_field(err, "stop_token_ids", "there are %zu stop tokens; the limit is %d",
                          s->tokens.n, JOB_MAX_STOP_TOKENS);
    size_t bytes = 0;
    for (size_t i = 0; i < s->strings.n; i++) {
        if (s->strings.at[i].n == 0)
            return diag_field(err, "stop", "stop has an empty string");
        bytes += s->strings.at[i].n;
    }
    if (s->strings.n > JOB_MAX_STOP_STRINGS || bytes > JOB_MAX_STOP_BYTES)
        return diag_field(err, "stop",
                          "stop has %zu strings of %zu bytes in all; the limits are %d and %d",
                          s->strings.n, bytes, JOB_MAX_STOP_STRINGS, JOB_MAX_STOP_BYTES);
    return OK;
}

static status check_prompts(const job *j, int32_t context, diag *err)
{
    if (j->prompts.n < 1 || j->prompts.n > JOB_MAX_PROMPTS)
        return diag_field(err, "prompt", "there are %zu prompts, but there must be from 1 to %d",
                          j->prompts.n, JOB_MAX_PROMPTS);
    double items = (double)job_choices(j) * MAX(j->stop.max_tokens, 1) * (1 + MAX(j->logprobs, 0));
    for (size_t i = 0; i < j->prompts.n; i++) {
        const token_list *prompt = &j->prompts.at[i];
        if (prompt->n == 0)
            return diag_field(err, "prompt", "the prompt has no tokens");
        if (arch_pools(&j->model) && prompt->n > (size_t)context) {
            diag_field(err, "input",
                       "input %zu is too long: its %zu tokens pass the context length of %d", i,
                       prompt->n, context);
            return diag_because(err, REASON_CONTEXT_EXCEEDED);
        }
        if (prompt->n + (size_t)j->stop.max_tokens > (size_t)context) {
            diag_field(err, prompt->n >= (size_t)context ? "prompt" : "max_tokens",
                       "the prompt is too long: its %zu tokens and max_tokens of %d pass "
                       "the context length of %d; shorten the prompt or lower max_tokens",
                       prompt->n, j->stop.max_tokens, context);
            return diag_because(err, REASON_CONTEXT_EXCEEDED);
        }
        TRY(check_tokens(j, "prompt", prompt, err));
        items += (double)prompt->n * (1 + j->prompt_logprobs);
    }
    if (items > JOB_MAX_OUTPUT_ITEMS)
        return diag_field(err, "max_tokens",
                          "the output could hold %.0f tokens and logprobs, and the limit is %d; "
                          "lower n, max_tokens or the number of logprobs",
                          items, JOB_MAX_OUTPUT_ITEMS);
    return OK;
}

static status check_text_budget(const job *j, diag *err)
{
    const text_budget *b = &j->text_budget;
    bool has = b->end.n;
    TRY(check_range("text_budget.end", (double)b->end.n, 0,
                    j->reasoning.end_token < 0 ? JOB_MAX_RESPELLED_BYTES : 0, err));
    TRY(check_range("text_budget.start", (double)b->start.n, 0, has ? JOB_MAX_RESPELLED_BYTES : 0,
                    err));
    TRY(check_range("text_budget.tokens", b->tokens, 0, has ? INT32_MAX : 0, err));
    TRY(check_range("text_budget.closing", (double)b->closing.n, has,
                    has ? JOB_MAX_RESPELLED_BYTES : 0, err));
    return check_tokens(j, "text_budget.closing", &b->closing, err);
}

static status check_grammar_prefix(const job *j, diag *err)
{
    size_t bytes = j->grammar_prefix.n;
    if (bytes && !j->grammar.n)
        return diag_field(err, "grammar_prefix", "there is a grammar_prefix, but no grammar");
    if (bytes * job_choices(j) > JOB_MAX_PREFIX_BYTES)
        return diag_field(err, "continue_final_message",
                          "the final message's %zu bytes times n of %zu pass the limit of %d under "
                          "a constraint; shorten the message or lower n",
                          bytes, job_choices(j), JOB_MAX_PREFIX_BYTES);
    return OK;
}

static status check_respellings(const job *j, diag *err)
{
    const respelling_list *list = &j->respellings;
    TRY(check_range("respellings", (double)list->n, 0, JOB_MAX_RESPELLINGS, err));
    for (size_t i = 0; i < list->n; i++) {
        TRY(check_range("respellings.token", list->at[i].token, i ? list->at[i - 1].token + 1 : 0,
                        j->model.vocab - 1, err));
        TRY(check_range("respellings.bytes", (double)list->at[i].bytes.n, 0,
                        JOB_MAX_RESPELLED_BYTES, err));
    }
    return OK;
}

/* The first that is not as in job_defaults; or NULL. */
static const char *generation_field(const job *j)
{
    const sampling *s = &j->sampling;
    const stopping *stop = &j->stop;
    const reasoning *r = &j->reasoning;
    const struct {
        const char *name;
        bool is_set;
    } fields[] = {
        {"samples", j->samples != 1},
        {"sampling", s->temperature != 0 || s->top_p != 1 || s->min_p != 0 || s->top_k ||
                         s->repetition_penalty != 1 || s->frequency_penalty != 0 ||
                         s->presence_penalty != 0 || s->bias.n || s->allowed.n || s->seed},
        {"banned", s->banned.n},
        {"stop", stop->max_tokens || stop->tokens.n || stop->strings.n || stop->keep_string},
        {"reasoning", r->start_token != -1 || r->end_token != -1 || r->open || r->budget != -1},
        {"text_budget", j->text_budget.end.n},
        {"respellings", j->respellings.n},
        {"grammar", j->grammar.n},
        {"keep_special", j->keep_special},
        {"logprobs", j->logprobs != -1},
        {"prompt_logprobs", j->prompt_logprobs != -1},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (fields[i].is_set)
            return fields[i].name;
    return NULL;
}

static status check_pooling(const job *j, diag *err)
{
    const pooling *p = &j->pooling;
    const arch *a = &j->model;
    if (!arch_pools(a))
        return p->second_parts.n || p->skipped || p->dimensions || p->normalise
                   ? diag_field(err, "pooling", "there is pooling, but the model generates")
                   : OK;
    const char *field = generation_field(j);
    if (field)
        return diag_field(err, field, "%s is for generating, but the model pools", field);
    TRY(check_range("dimensions", p->dimensions, 0, a->head.type == HEAD_VECTOR ? a->hidden : 0,
                    err));
    TRY(check_range("pooling.skipped", p->skipped, 0, a->head.pooling == POOL_MEAN ? INT32_MAX : 0,
                    err));
    if (p->second_parts.n && (a->added.parts < 2 || p->second_parts.n != j->prompts.n))
        return diag_field(err, "pooling.second_parts",
                          "second_parts needs a model of two parts, and an entry for each prompt");
    for (size_t i = 0; i < j->prompts.n; i++) {
        size_t n = j->prompts.at[i].n;
        TRY(check_range("pooling.second_parts", job_second_part(j, i), 0, (double)n, err));
        if ((size_t)p->skipped >= n)
            return diag_field(err, "input",
                              "input %zu has no token past the %d that the mean skips", i,
                              p->skipped);
    }
    return OK;
}

status job_check(const job *j, int32_t context, diag *err)
{
    int32_t last = j->model.vocab - 1;
    TRY(check_range("n", j->samples, 1, JOB_MAX_SAMPLES, err));
    TRY(check_range("logprobs", j->logprobs, -1, JOB_MAX_TOP_LOGPROBS, err));
    TRY(check_range("prompt_logprobs", j->prompt_logprobs, -1, JOB_MAX_TOP_LOGPROBS, err));
    TRY(check_range("reasoning.end_token", j->reasoning.end_token, -1, last, err));
    TRY(check_range("reasoning.start_token", j->reasoning.start_token, -1, last, err));
    TRY(check_range("thinking_token_budget", j->reasoning.budget, -1, INT32_MAX, err));
    TRY(check_grammar_prefix(j, err));
    TRY(check_text_budget(j, err));
    TRY(check_respellings(j, err));
    TRY(check_sampling(j, err));
    TRY(check_stopping(j, err));
    TRY(check_prompts(j, context, err));
    return check_pooling(j, err);
}
