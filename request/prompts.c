#include "base/json_field.h"
#include "request/body.h"
#include "request/conversation.h"
#include "request/job_maker.h"
#include "request/repairs.h"

/* The most tokens that a prompt keeps, from its end; 0 if it is never cut. */
static size_t truncation(const job_maker *m)
{
    json_int_t keep = json_integer_value(json_member(m->settings, "truncate_prompt_tokens"));
    json_int_t reserved = json_integer_value(json_member(m->asked, "max_tokens"));
    return (size_t)(keep >= 0 ? keep : MAX(m->positions - MAX(reserved, 1), 1));
}

static token_list *new_prompt(job_maker *m)
{
    vec_push(&m->job->prompts, (token_list){0});
    return &m->job->prompts.at[m->job->prompts.n - 1];
}

/* `text` is what the tokens came from, or has no `at`. */
static void finish_prompt(job_maker *m, token_list *tokens, span text)
{
    size_t keep = truncation(m);
    if (keep && tokens->n > keep) {
        memmove(tokens->at, tokens->at + tokens->n - keep, keep * sizeof *tokens->at);
        tokens->n = keep;
        text.at = NULL;
    }
    if (!m->delivery->echo)
        return;
    buf echoed = {0};
    if (text.at)
        buf_add_span(&echoed, text);
    else
        tokenizer_decode(m->front->tokenizer, tokens->at, tokens->n, !m->job->keep_special,
                         &echoed);
    vec_push(&m->delivery->echoed, echoed);
}

static status add_text_prompt(job_maker *m, span text, const voice_runs *voices, diag *err)
{
    /* A chat template writes its own special tokens. */
    bool add_special = !m->chat;
    TRY(field_bool(m->body, "add_special_tokens", &add_special, err));
    token_list *tokens = new_prompt(m);
    size_t limit = truncation(m) ? SIZE_MAX : (size_t)m->positions;
    status s =
        tokenizer_encode_voiced(m->front->tokenizer, text, voices, add_special, limit, tokens, err);
    if (s == ERR_BAD_INPUT && !*err->param) { /* JSON strings are UTF-8, so that is its length */
        diag_field(
            err, "prompt",
            "the prompt is too long: it has more tokens than the context length of %d; shorten it",
            m->positions);
        return diag_because(err, REASON_CONTEXT_EXCEEDED);
    }
    TRY(s);
    finish_prompt(m, tokens, text);
    return OK;
}

static status add_prompt(job_maker *m, const json_t *prompt, diag *err)
{
    if (json_is_string(prompt))
        return add_text_prompt(m, json_span(prompt), NULL, err);
    if (!json_is_array(prompt))
        return diag_field(err, "prompt",
                          "prompt must be a string, a list of token ids, or a list of either");
    token_list *tokens = new_prompt(m);
    TRY(body_token_ids(prompt, "prompt", m->front->model.vocab, tokens, err));
    finish_prompt(m, tokens, (span){0});
    return OK;
}

static status add_completion_prompts(job_maker *m, diag *err)
{
    const json_t *prompt = json_member(m->body, "prompt"), *item = json_array_get(prompt, 0);
    size_t i;
    if (!json_is_string(item) && !json_is_array(item))
        return add_prompt(m, prompt, err);
    if (json_array_size(prompt) > JOB_MAX_PROMPTS)
        return diag_field(err, "prompt", "there are %zu prompts; the limit is %d",
                          json_array_size(prompt), JOB_MAX_PROMPTS);
    json_array_foreach (prompt, i, item)
        if (add_prompt(m, item, err) != OK)
            return diag_prefix(err, "prompt[%zu]", i);
    return OK;
}

/* A template may put things anywhere, so this renders the opening instructions before a turn that
 * nobody wrote, and sees how far the real prompt agrees. Any failure leaves nothing in common. */
static void find_common_tokens(job_maker *m, const json_t *kwargs)
{
    const json_t *messages = json_member(m->body, "messages");
    json_t *opening = json_array(), *probe = json_pack("{so}", "messages", opening);
    for (size_t i = 0; message_instructs(json_array_get(messages, i)); i++)
        json_array_append(opening, json_array_get(messages, i));
    json_array_append_new(opening, json_pack("{ss ss}", "role", "user", "content", "\x01"));
    const token_list *prompt = &m->job->prompts.at[0];
    token_list tokens = {0};
    chat_prompt text = {0};
    diag ignored;
    size_t n = 0;
    if (conversation_render(m->front, probe, m->tools.tools, kwargs, m->context->clock_ms, &text,
                            &ignored) == OK &&
        tokenizer_encode_voiced(m->front->tokenizer, buf_span(&text.text), &text.voices,
                                json_is_true(json_member(m->body, "add_special_tokens")),
                                (size_t)m->positions, &tokens, &ignored) == OK)
        while (n < MIN(tokens.n, prompt->n) && tokens.at[n] == prompt->at[n])
            n++;
    m->delivery->common_tokens = (int32_t)n;
    vec_free(&tokens);
    chat_prompt_free(&text);
    json_decref(probe);
}

static status add_chat_prompt(job_maker *m, diag *err)
{
    const json_t *kwargs = json_member(m->settings, "chat_template_kwargs");
    const policy *p = m->context->policy;
    int64_t pinned;
    if (policy_template_clock(p, &pinned) &&
        json_object_get(json_member(m->asked, "chat_template_kwargs"), "date_string"))
        return diag_field(err, "chat_template_kwargs",
                          "chat_template_kwargs sets date_string, but policy %s pins the date",
                          policy_id(p));
    chat_prompt text = {0};
    status s = conversation_render(m->front, m->body, m->tools.tools, kwargs, m->context->clock_ms,
                                   &text, err);
    if (s == OK)
        s = add_text_prompt(m, buf_span(&text.text), &text.voices, err);
    chat_prompt_free(&text);
    if (s == OK && (m->context->user || m->context->safety_identifier))
        find_common_tokens(m, kwargs);
    const json_t *messages = json_member(m->body, "messages");
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    m->continues = json_is_true(json_member(m->body, "continue_final_message"));
    if (s == OK && m->continues)
        s = conversation_text(json_member(last, "content"), &m->prefill, err);
    m->delivery->trims_space = !m->continues && tokenizer_strips_first_space(m->front->tokenizer);
    return s;
}

status maker_prompts(job_maker *m, diag *err)
{
    const json_t *keep = json_member(m->settings, "truncate_prompt_tokens");
    if (keep && json_integer_value(keep) == 0)
        return diag_field(err, "truncate_prompt_tokens",
                          "truncate_prompt_tokens of 0 would leave no prompt");
    return m->chat ? add_chat_prompt(m, err) : add_completion_prompts(m, err);
}
