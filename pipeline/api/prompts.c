#include "pipeline/api/body.h"
#include "pipeline/api/conversation.h"
#include "pipeline/api/draft.h"
#include "pipeline/policy/field.h"

/* The most tokens that a prompt keeps, from its end; 0 if it is never cut. */
static size_t truncation(const draft *d)
{
    json_int_t keep = json_integer_value(json_member(d->settings, "truncate_prompt_tokens"));
    json_int_t reserved = json_integer_value(json_member(d->asked, "max_tokens"));
    return (size_t)(keep >= 0 ? keep : MAX(d->positions - MAX(reserved, 1), 1));
}

static token_list *new_prompt(draft *d)
{
    vec_push(&d->job->prompts, (token_list){0});
    return &d->job->prompts.at[d->job->prompts.n - 1];
}

/* `text` is what the tokens came from, or has no `at`. */
static void finish_prompt(draft *d, token_list *tokens, span text)
{
    size_t keep = truncation(d);
    if (keep && tokens->n > keep) {
        memmove(tokens->at, tokens->at + tokens->n - keep, keep * sizeof *tokens->at);
        tokens->n = keep;
        text.at = NULL;
    }
    if (!d->delivery->echo)
        return;
    buf echoed = {0};
    if (text.at)
        buf_add_span(&echoed, text);
    else
        tokenizer_decode(d->front->tokenizer, tokens->at, tokens->n, !d->job->keep_special,
                         &echoed);
    vec_push(&d->delivery->echoed, echoed);
}

static status add_text_prompt(draft *d, span text, diag *err)
{
    /* A chat template writes its own special tokens. */
    bool add_special = !d->chat;
    TRY(field_bool(d->body, "add_special_tokens", &add_special, err));
    token_list *tokens = new_prompt(d);
    size_t limit = truncation(d) ? SIZE_MAX : (size_t)d->positions;
    status s = tokenizer_encode(d->front->tokenizer, text, add_special, limit, tokens, err);
    if (s == ERR_BAD_INPUT) /* JSON strings are UTF-8, so that is its length */
        return diag_field(
            err, "prompt",
            "the prompt is too long: it has more tokens than the context length of %d; shorten it",
            d->positions);
    TRY(s);
    finish_prompt(d, tokens, text);
    return OK;
}

static status add_prompt(draft *d, const json_t *prompt, diag *err)
{
    if (json_is_string(prompt))
        return add_text_prompt(d, json_span(prompt), err);
    if (!json_is_array(prompt))
        return diag_field(err, "prompt",
                          "prompt must be a string, a list of token ids, or a list of either");
    token_list *tokens = new_prompt(d);
    TRY(body_token_ids(prompt, "prompt", d->front->model.vocab, tokens, err));
    finish_prompt(d, tokens, (span){0});
    return OK;
}

static status add_completion_prompts(draft *d, diag *err)
{
    const json_t *prompt = json_member(d->body, "prompt"), *item = json_array_get(prompt, 0);
    size_t i;
    if (!json_is_string(item) && !json_is_array(item))
        return add_prompt(d, prompt, err);
    if (json_array_size(prompt) > JOB_MAX_PROMPTS)
        return diag_field(err, "prompt", "there are %zu prompts; the limit is %d",
                          json_array_size(prompt), JOB_MAX_PROMPTS);
    json_array_foreach (prompt, i, item)
        if (add_prompt(d, item, err) != OK)
            return diag_prefix(err, "prompt[%zu]", i);
    return OK;
}

static bool is_instruction(const json_t *message)
{
    span role = json_span(json_member(message, "role"));
    return span_is(role, "system") || span_is(role, "developer");
}

/* A template may put things anywhere, so this renders the opening instructions before a turn that
 * nobody wrote, and sees how far the real prompt agrees. Any failure leaves nothing in common. */
static void find_common_tokens(draft *d, const json_t *kwargs)
{
    const json_t *messages = json_member(d->body, "messages");
    json_t *opening = json_array(), *probe = json_pack("{so}", "messages", opening);
    for (size_t i = 0; is_instruction(json_array_get(messages, i)); i++)
        json_array_append(opening, json_array_get(messages, i));
    json_array_append_new(opening, json_pack("{ss ss}", "role", "user", "content", "\x01"));
    const token_list *prompt = &d->job->prompts.at[0];
    token_list tokens = {0};
    buf text = {0};
    diag ignored;
    size_t n = 0;
    if (conversation_render(d->front, probe, d->tools.tools, kwargs, d->context->clock_ms, &text,
                            &ignored) == OK &&
        tokenizer_encode(d->front->tokenizer, buf_span(&text),
                         json_is_true(json_member(d->body, "add_special_tokens")),
                         (size_t)d->positions, &tokens, &ignored) == OK)
        while (n < MIN(tokens.n, prompt->n) && tokens.at[n] == prompt->at[n])
            n++;
    d->delivery->common_tokens = (int32_t)n;
    vec_free(&tokens);
    buf_free(&text);
    json_decref(probe);
}

static status add_chat_prompt(draft *d, diag *err)
{
    const json_t *kwargs = json_member(d->settings, "chat_template_kwargs");
    const policy *p = d->context->policy;
    int64_t pinned;
    if (policy_template_clock(p, &pinned) &&
        json_object_get(json_member(d->asked, "chat_template_kwargs"), "date_string"))
        return diag_field(err, "chat_template_kwargs",
                          "chat_template_kwargs sets date_string, but policy %s pins the date",
                          policy_id(p));
    buf text = {0};
    status s = conversation_render(d->front, d->body, d->tools.tools, kwargs, d->context->clock_ms,
                                   &text, err);
    if (s == OK)
        s = add_text_prompt(d, buf_span(&text), err);
    buf_free(&text);
    if (s == OK && (d->context->user || d->context->safety_identifier))
        find_common_tokens(d, kwargs);
    return s;
}

/* The reasoning marker that ends the prompt, but for whitespace; or -1. With `past_text`, the last
 * one in the final turn. */
static int32_t last_marker(const front_end *f, const token_list *prompt, bool past_text)
{
    for (size_t i = prompt->n; i--;) {
        int32_t token = prompt->at[i];
        if (token == f->think_start || token == f->think_end)
            return token;
        span bytes = vocab_bytes(f->vocab, token);
        size_t blank = 0;
        while (blank < bytes.n && (bytes.at[blank] == '\n' || bytes.at[blank] == ' '))
            blank++;
        if (vocab_is_special(f->vocab, token) || (!past_text && blank < bytes.n))
            break;
    }
    return -1;
}

static int32_t thinking_budget(const draft *d)
{
    return (int32_t)json_integer_value(json_member(d->settings, "thinking_token_budget"));
}

static bool continues_a_message(const draft *d)
{
    return json_is_true(json_member(d->body, "continue_final_message"));
}

/* Under a budget, reasoning that a bare prompt has begun is still open, whatever text follows. */
static int32_t marker_of(const draft *d, size_t prompt)
{
    bool past_text = d->chat ? continues_a_message(d) : thinking_budget(d) >= 0;
    return last_marker(d->front, &d->job->prompts.at[prompt], past_text);
}

static void find_reasoning(draft *d)
{
    const front_end *f = d->front;
    bool continued = continues_a_message(d);
    int32_t budget = thinking_budget(d), marker = marker_of(d, 0);
    bool open = marker == f->think_start;
    /* A bare prompt says nothing of turns, so there only a budget invites reasoning. */
    bool may_open = marker < 0 && !continued && (d->chat || budget >= 0);
    if (open || may_open)
        d->job->reasoning = (reasoning){.start_token = open ? -1 : f->think_start,
                                        .end_token = f->think_end,
                                        .open = open,
                                        .budget = budget};
}

status draft_prompts(draft *d, diag *err)
{
    const json_t *keep = json_member(d->settings, "truncate_prompt_tokens");
    if (keep && json_integer_value(keep) == 0)
        return diag_field(err, "truncate_prompt_tokens",
                          "truncate_prompt_tokens of 0 would leave no prompt");
    TRY(d->chat ? add_chat_prompt(d, err) : add_completion_prompts(d, err));
    if (d->front->think_end >= 0)
        find_reasoning(d);
    return OK;
}

/* A budget counts only reasoning that is open from the first token. So where the client, and not
 * the template, ends the prompt, it could leave the model to open some later on. */
static status check_budget_binds(const draft *d, diag *err)
{
    const policy *p = d->context->policy;
    const char *name = "thinking_token_budget", *field = NULL;
    if (thinking_budget(d) < 0 || !(policy_locks(p, name) || policy_ceiling(p, name)) ||
        d->job->stop.max_tokens == 0 || marker_of(d, 0) >= 0)
        return OK;
    if (!d->chat)
        field = "prompt";
    else if (continues_a_message(d))
        field = "continue_final_message";
    else if (json_is_false(json_member(d->body, "add_generation_prompt")))
        field = "add_generation_prompt";
    else
        return OK;
    return diag_field(err, field,
                      "policy %s bounds %s, so with %s the last turn must have <think> or "
                      "</think>; or send plain chat messages",
                      policy_id(p), name, field);
}

status draft_check_reasoning(const draft *d, diag *err)
{
    const job *j = d->job;
    if (d->front->think_end < 0 || (!j->grammar.n && thinking_budget(d) < 0))
        return OK;
    TRY(check_budget_binds(d, err));
    int32_t first = marker_of(d, 0);
    for (size_t i = 1; i < j->prompts.n; i++)
        if (marker_of(d, i) != first)
            return diag_field(err, "prompt",
                              "prompt[0] and prompt[%zu] end in different states of reasoning, so "
                              "they cannot share a constraint or a thinking_token_budget",
                              i);
    return OK;
}
