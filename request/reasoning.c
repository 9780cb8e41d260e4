/* Where a request's reasoning may be, and its budget (docs/reference/parameters.md). */
#include "base/json_read.h"
#include "request/job_maker.h"

#define BLANKS " \n"

typedef enum { NO_TAG, START_TAG, END_TAG } think_tag;

/* Whether the prompt's tokens from `first` on spell `text`. */
static bool ends_by_spelling(const vocab *v, const token_list *prompt, size_t first, span text)
{
    for (size_t i = first; i < prompt->n; i++) {
        span bytes = vocab_bytes(v, prompt->at[i]);
        if (!span_starts_with(text, bytes))
            return false;
        text = (span){text.at + bytes.n, text.n - bytes.n};
    }
    return !text.n;
}

/* The tag that ends the prompt, but for whitespace or its label. With `past_text`, the last in the
 * final turn. */
static think_tag last_token_tag(const front_end *f, const token_list *prompt, bool past_text)
{
    span label = span_of(f->think->label);
    for (size_t n = 1; n <= label.n && n < prompt->n; n++)
        if (prompt->at[prompt->n - n - 1] == f->think_start &&
            ends_by_spelling(f->vocab, prompt, prompt->n - n, label))
            return START_TAG;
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
static think_tag last_text_tag(const think_syntax *tags, span *text, bool past_text)
{
    for (; text->n; text->n--) {
        if (ends_with(*text, tags->start) || ends_with(*text, tags->end))
            return ends_with(*text, tags->start) ? START_TAG : END_TAG;
        if (!past_text && span_trim((span){text->at + text->n - 1, 1}, BLANKS).n)
            break;
    }
    return NO_TAG;
}

static think_tag last_spelled_tag(const front_end *f, const token_list *prompt, bool past_text)
{
    const vocab *v = f->vocab;
    size_t first = prompt->n;
    while (first && !vocab_is_special(v, prompt->at[first - 1]))
        first--;
    buf turn = {0};
    for (size_t i = first; i < prompt->n; i++)
        buf_add_span(&turn, vocab_bytes(v, prompt->at[i]));
    span text = buf_span(&turn);
    think_tag tag = last_text_tag(f->think, &text, past_text);
    buf_free(&turn);
    return tag;
}

/* The prefill, if tags in it mean reasoning. To a model that is not known to reason they are plain
 * words, unless one opens the message. So they are if they only spell a format's own tokens. */
static span tagged_prefill(const job_maker *m)
{
    const front_end *f = m->front;
    span all = buf_span(&m->prefill), rest = span_trim(all, BLANKS);
    if (front_end_channels(f) ||
        (f->think != &think_syntaxes[0] && vocab_is_special(f->vocab, f->think_end)))
        return span_of("");
    return front_end_reasons(f) || span_starts_with(rest, span_of(THINK_START)) ? all : span_of("");
}

int32_t maker_thinking_budget(const job_maker *m)
{
    return (int32_t)json_integer_value(json_member(m->settings, "thinking_token_budget"));
}

/* Under a budget, reasoning that a bare prompt has begun is still open, whatever text follows. */
static think_tag tag_of(const job_maker *m, size_t index)
{
    const token_list *prompt = &m->job->prompts.at[index];
    bool past_text = m->chat ? m->continues : maker_thinking_budget(m) >= 0;
    span prefill = tagged_prefill(m);
    if (front_end_channels(m->front))
        return NO_TAG;
    if (m->front->think_end >= 0)
        return last_token_tag(m->front, prompt, past_text);
    /* Text before the prefill may be a user's. */
    return m->continues ? last_text_tag(m->front->think, &prefill, true)
                        : last_spelled_tag(m->front, prompt, past_text);
}

/* For reasoning that the engine finds only in the text. */
static void set_thought(job_maker *m, const think_syntax *tags, bool open)
{
    m->delivery->thought = open ? THOUGHT_OPEN : THOUGHT_MAY_OPEN;
    m->delivery->tags = tags;
}

/* Follows set_thought. Returns the list for the tokens that spell the end tag. */
static token_list *set_text_budget(job_maker *m, int32_t tokens)
{
    const delivery *d = m->delivery;
    text_budget *b = &m->job->text_budget;
    b->tokens = tokens;
    buf_add_text(&b->start, d->thought == THOUGHT_OPEN ? "" : d->tags->start);
    buf_add_text(&b->end, d->tags->end);
    return &b->closing;
}

const char *maker_channel_start(const job_maker *m)
{
    bool is_written = !json_is_false(json_member(m->body, "add_generation_prompt"));
    return is_written ? "" : m->delivery->syntax->channels->start;
}

/* The grammar lets only a turn's first message be reasoning, so that one budget bounds it all. */
static status set_channel_budget(job_maker *m, const channel_syntax *channels, diag *err)
{
    text_budget *b = &m->job->text_budget;
    if (maker_thinking_budget(m) < 0 || m->continues)
        return OK;
    if (!m->chat)
        return json_member(m->asked, "thinking_token_budget")
                   ? diag_field(err, "thinking_token_budget",
                                "this model's reasoning can be bounded only in a chat")
                   : OK;
    const char *end = m->delivery->syntax->marks[mark_character(channels->end) - FIRST_MARK];
    b->tokens = maker_thinking_budget(m);
    buf_printf(&b->start, "%s%s", maker_channel_start(m), channels->thought);
    buf_add_text(&b->end, channels->end);
    vec_push(&b->closing, front_end_token(m->front, end));
    return OK;
}

/* A label that the model writes is not taken from its budget. */
static status add_label_tokens(const front_end *f, int32_t *budget, diag *err)
{
    token_list label = {0};
    status s =
        tokenizer_encode(f->tokenizer, span_of(f->think->label), false, SIZE_MAX, &label, err);
    *budget += MIN((int32_t)label.n, INT32_MAX - *budget);
    vec_free(&label);
    return s;
}

/* The job's own rule would keep the grammar out until the end token, so a model that went straight
 * to a call could not end its turn. Where a call may end the reasoning, the grammar reads it all.
 */
static status set_token_reasoning(job_maker *m, bool open, int32_t budget, diag *err)
{
    const front_end *f = m->front;
    if (!open && budget >= 0 && *f->think->label)
        TRY(add_label_tokens(f, &budget, err));
    if (!m->tools.callables.n || !m->delivery->syntax->ends_reasoning) {
        m->job->reasoning = (reasoning){.start_token = open ? -1 : f->think_start,
                                        .end_token = f->think_end,
                                        .open = open,
                                        .budget = budget};
        return OK;
    }
    maker_mark(m, f->think_start, span_of(marked_think.start));
    maker_mark(m, f->think_end, span_of(marked_think.end));
    set_thought(m, &marked_think, open);
    if (budget >= 0) {
        token_list *closing = set_text_budget(m, budget);
        vec_push(closing, f->think_end);
    }
    return OK;
}

/* A tokenizer may have tokens that its model lacks. job_check refuses those. */
static bool has_only_known_tokens(const job *j)
{
    vec_foreach (const int32_t, token, &j->prompts.at[0])
        if (*token >= j->model.vocab)
            return false;
    return true;
}

status maker_reasoning(job_maker *m, diag *err)
{
    const front_end *f = m->front;
    if (!has_only_known_tokens(m->job))
        return OK;
    if (front_end_channels(f))
        return set_channel_budget(m, front_end_channels(f), err);
    if (!m->chat && !front_end_reasons(f))
        return OK;
    int32_t budget = maker_thinking_budget(m);
    think_tag tag = tag_of(m, 0);
    bool open = tag == START_TAG;
    /* A bare prompt says nothing of turns, so there only a budget invites reasoning. */
    if (!open && (tag != NO_TAG || m->continues || (!m->chat && budget < 0)))
        return OK;
    if (f->think_end >= 0)
        return set_token_reasoning(m, open, budget, err);
    set_thought(m, f->think, open);
    if (budget < 0 || !(open || f->can.think_tags))
        return OK;
    return tokenizer_encode(f->tokenizer, span_of(f->think->end), false, SIZE_MAX,
                            set_text_budget(m, budget), err);
}

span maker_begun_answer(const job_maker *m)
{
    span all = buf_span(&m->prefill), thought = tagged_prefill(m);
    think_tag tag = last_text_tag(m->front->think, &thought, true);
    size_t start = tag == START_TAG ? all.n : tag == END_TAG ? thought.n : 0;
    while (tag == END_TAG && start < all.n && all.at[start] == '\n')
        start++;
    bool open = m->job->reasoning.open || m->delivery->thought == THOUGHT_OPEN;
    return open ? span_of("") : (span){all.at + start, all.n - start};
}

/* A budget counts only reasoning that is open from the first token. So where the client, and not
 * the template, ends the prompt, it could leave the model to open some later on. */
static status check_budget_binds(const job_maker *m, diag *err)
{
    const policy *p = m->context->policy;
    const char *name = "thinking_token_budget", *field = NULL;
    if (maker_thinking_budget(m) < 0 || !(policy_locks(p, name) || policy_ceiling(p, name)) ||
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
    if (front_end_channels(m->front))
        return m->chat ? OK /* its grammar binds it */
                       : diag_field(err, field, "policy %s bounds %s, so send chat messages",
                                    policy_id(p), name);
    return diag_field(err, field,
                      "policy %s bounds %s, so with %s the last turn must have %s or %s; or send "
                      "plain chat messages",
                      policy_id(p), name, field, m->front->think->start, m->front->think->end);
}

status maker_check_reasoning(const job_maker *m, diag *err)
{
    const job *j = m->job;
    if (!front_end_reasons(m->front) || (!j->grammar.n && maker_thinking_budget(m) < 0))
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
