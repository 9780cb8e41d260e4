#include "app/eval/whatif/proposal.h"

#include <math.h>

#include "base/utf8.h"
#include "request/message.h"

/* The text may end before the tokens do, at a stop token or a stop string. */
static bool spells_its_text(const choice *c, const api_request *r)
{
    span rest = buf_span(&c->text);
    vec_foreach (const int32_t, token, &c->rows.tokens) {
        if (*token >= r->job.model.vocab)
            return false;
        span bytes = message_token_text(r, *token);
        bytes.n = MIN(bytes.n, rest.n);
        if (!text_follows(&rest, bytes, false))
            return false;
    }
    return rest.n == 0;
}

static void retokenise(const choice *c, const api_request *r, token_list *out)
{
    span text = buf_span(&c->text);
    if (text.n && text.at[0] == ' ' && tokenizer_strips_first_space(r->front->tokenizer))
        text = (span){text.at + 1, text.n - 1}; /* it puts one there itself */
    text.n = utf8_valid_prefix(text.at, text.n);
    diag unspellable; /* then it is generated from the start */
    tokenizer_encode(r->front->tokenizer, text, false, SIZE_MAX, out, &unspellable);
    for (size_t i = 0; i < out->n; i++)
        if (out->at[i] >= r->job.model.vocab)
            out->n = i;
}

proposal proposal_for(const outcome *recorded, const api_request *r)
{
    proposal p = {0};
    vec_foreach (const choice, c, &recorded->choices)
        p.is_retokenised |= !spells_its_text(c, r);
    vec_foreach (const choice, c, &recorded->choices) {
        choice proposed = {0};
        if (p.is_retokenised)
            retokenise(c, r, &proposed.rows.tokens);
        else
            vec_append(&proposed.rows.tokens, c->rows.tokens.at, c->rows.tokens.n);
        vec_push(&p.tokens.choices, proposed);
    }
    return p;
}

/* The number of the new choice's tokens that the record has too. */
static size_t tokens_kept(const proposal *p, const choice *then, const api_request *r,
                          const choice *now)
{
    const token_list *before = &then->rows.tokens, *after = &now->rows.tokens;
    span rest = buf_span(&then->text);
    size_t n = 0;
    for (; n < after->n; n++) {
        span bytes = message_token_text(r, after->at[n]);
        if (p->is_retokenised ? !text_follows(&rest, bytes, n == 0)
                              : n == before->n || before->at[n] != after->at[n])
            break;
    }
    /* A stop token may have no text, and so have passed for the record's. */
    return n == after->n && n && p->is_retokenised && now->stop_token >= 0 ? n - 1 : n;
}

departure proposal_departure(const proposal *p, const outcome *recorded, const api_request *r,
                             const outcome *computed)
{
    for (size_t i = 0; i < MIN(recorded->choices.n, computed->choices.n); i++) {
        const choice *then = &recorded->choices.at[i], *now = &computed->choices.at[i];
        if (span_equal(buf_span(&then->text), buf_span(&now->text)))
            continue;
        size_t at = tokens_kept(p, then, r, now);
        return (departure){true, i, at, at < now->rows.margins.n ? now->rows.margins.at[at] : NAN};
    }
    return (departure){0};
}
