/* Where a request's reasoning may be, and its budget (docs/reference/parameters.md). */
#include "base/json_read.h"
#include "request/job_maker.h"

#define BLANKS " \n"

typedef enum { NO_TAG, START_TAG, END_TAG } think_tag;

/* The tag that ends the prompt, but for whitespace. With `past_text`, the last in the final turn.
 */
static think_tag last_token_tag(const front_end *f, const token_list *prompt, bool past_text)
{
    for (size_t i = prompt->n; i--;) {
        int32_t token = prompt->at[i];
        if (token == f->think_start || token == f->think_end)
            return token == f->think_start ? START_TAG : END_TAG;
        bool is_text = span_trim(vocab_bytes(f->vocab, token), BLANKS).n;
        if (vocab_is_special(f->vocab, token) || (!past_text && is_text))
            break;
    }
    return NO_TAG;
}

static bool ends_with(span text, const char *ending)
{
    size_t n = strlen(ending);
    return text.n >= n && memcmp(text.at + text.n - n, ending, n) == 0;
}

/* The same, in text. Cuts `text` after that tag. */
static think_tag last_text_tag(span *text, bool past_text)
{
    for (; text->n; text->n--) {
        if (ends_with(*text, THINK_START) || ends_with(*text, THINK_END))
            return ends_with(*text, THINK_START) ? START_TAG : END_TAG;
        if (!past_text && span_trim((span){text->at + text->n - 1, 1}, BLANKS).n)
            break;
    }
    return NO_TAG;
}

static think_tag last_spelled_tag(const vocab *v, const token_list *prompt, bool past_text)
{
    size_t first = prompt->n;
    while (first && !vocab_is_special(v, prompt->at[first - 1]))
        first--;
    buf turn = {0};
    for (size_t i = first; i < prompt->n; i++)
        buf_add_span(&turn, vocab_bytes(v, prompt->at[i]));
    span text = buf_span(&turn);
    think_tag tag = last_text_tag(&text, past_text);
    buf_free(&turn);
    return tag;
}

/* The prefill, if tags in it mean reasoning. To a model that is not known to reason they are plain
 * words, unless one opens the message. */
static span tagged_prefill(const job_maker *m)
{
    span all = buf_span(&m->prefill), rest = span_trim(all, BLANKS);
    return front_end_reasons(m->front) || span_starts_with(rest, span_of(THINK_START))
               ? all
               : span_of("");
}

static int32_t thinking_budget(const job_maker *m)
{
    return (int32_t)json_integer_value(json_member(m->settings, "thinking_token_budget"));
}

/* Under a budget, reasoning that a bare prompt has begun is still open, whatever text follows. */
static think_tag tag_of(const job_maker *m, size_t index)
{
    const token_list *prompt = &m->job->prompts.at[index];
    bool past_text = m->chat ? m->continues : thinking_budget(m) >= 0;
    span prefill = tagged_prefill(m);
    if (m->front->think_end >= 0)
        return last_token_tag(m->front, prompt, past_text);
    /* Text before the prefill may be a user's. */
    return m->continues ? last_text_tag(&prefill, true)
                        : last_spelled_tag(m->front->vocab, prompt, past_text);
}

static status set_text_budget(job_maker *m, bool open, diag *err)
{
    text_budget *b = &m->job->text_budget;
    b->tokens = thinking_budget(m);
    buf_add_text(&b->start, open ? "" : THINK_START);
    buf_add_text(&b->end, THINK_END);
    return tokenizer_encode(m->front->tokenizer, span_of(THINK_END), false, SIZE_MAX, &b->closing,
                            err);
}

status maker_reasoning(job_maker *m, diag *err)
{
    const front_end *f = m->front;
    if (!m->chat && !front_end_reasons(f))
        return OK;
    int32_t budget = thinking_budget(m);
    think_tag tag = tag_of(m, 0);
    bool open = tag == START_TAG;
    /* A bare prompt says nothing of turns, so there only a budget invites reasoning. */
    if (!open && (tag != NO_TAG || m->continues || (!m->chat && budget < 0)))
        return OK;
    if (f->think_end >= 0) {
        m->job->reasoning = (reasoning){.start_token = open ? -1 : f->think_start,
                                        .end_token = f->think_end,
                                        .open = open,
                                        .budget = budget};
        return OK;
    }
    m->delivery->thought = open ? THOUGHT_OPEN : THOUGHT_MAY_OPEN;
    return budget >= 0 && (open || f->can.think_tags) ? set_text_budget(m, open, err) : OK;
}

span maker_begun_answer(const job_maker *m)
{
    span all = buf_span(&m->prefill), thought = tagged_prefill(m);
    think_tag tag = last_text_tag(&thought, true);
    size_t start = tag == START_TAG ? all.n : tag == END_TAG ? thought.n : 0;
    while (tag == END_TAG && start < all.n && all.at[start] == '\n')
        start++;
    return m->job->reasoning.open ? span_of("") : (span){all.at + start, all.n - start};
}

/* A budget counts only reasoning that is open from the first token. So where the client, and not
 * the template, ends the prompt, it could leave the model to open some later on. */
static status check_budget_binds(const job_maker *m, diag *err)
{
    const policy *p = m->context->policy;
    const char *name = "thinking_token_budget", *field = NULL;
    if (thinking_budget(m) < 0 || !(policy_locks(p, name) || policy_ceiling(p, name)) ||
        m->job->stop.max_tokens == 0 || tag_of(m, 0) != NO_TAG)
        return OK;
    if (!m->chat)
        field = "prompt";
    else if (m->continues)
        field = "continue_final_message";
    else if (json_is_false(json_member(m->body, "add_generation_prompt")))
        field = "add_generation_prompt";
    else
        return OK;
    return diag_field(err, field,
                      "policy %s bounds %s, so with %s the last turn must have <think> or "
                      "</think>; or send plain chat messages",
                      policy_id(p), name, field);
}

status maker_check_reasoning(const job_maker *m, diag *err)
{
    const job *j = m->job;
    if (!front_end_reasons(m->front) || (!j->grammar.n && thinking_budget(m) < 0))
        return OK;
    TRY(check_budget_binds(m, err));
    think_tag first = tag_of(m, 0);
    for (size_t i = 1; i < j->prompts.n; i++)
        if (tag_of(m, i) != first)
            return diag_field(err, "prompt",
                              "prompt[0] and prompt[%zu] end in different states of reasoning, so "
                              "they cannot share a constraint or a thinking_token_budget",
                              i);
    return OK;
}
