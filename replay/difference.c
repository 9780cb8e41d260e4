#include "replay/difference.h"

#include <math.h>

#include "base/json_write.h"
#include "base/number.h"

enum { TOKENS_BEFORE = 8 };

static bool ended_early(const choice *c)
{
    return c->finish == FINISH_CANCELLED || c->finish == FINISH_FAILED;
}

static float margin_at(const row_trace *rows, size_t position)
{
    return position < rows->margins.n ? rows->margins.at[position] : NAN;
}

static size_t equal_hashes(const row_trace *a, const row_trace *b)
{
    size_t n = 0;
    while (n < MIN(a->hashes.n, b->hashes.n) && a->hashes.at[n] == b->hashes.at[n])
        n++;
    return n;
}

static difference_kind compare_choices(const choice *recorded, const choice *computed,
                                       size_t *position)
{
    const token_list *want = &recorded->rows.tokens, *got = &computed->rows.tokens;
    size_t common = MIN(want->n, got->n),
           same_logits = equal_hashes(&recorded->rows, &computed->rows);
    for (*position = 0; *position < common; ++*position) {
        if (want->at[*position] != got->at[*position])
            return DIFFER_IN_TOKEN;
        if (*position == same_logits && recorded->rows.hashes.n)
            return DIFFER_IN_LOGITS;
    }
    if (recorded->rows.hashes.n > want->n && !same_logits) {
        *position = DIFFERENCE_UNPLACED;
        return DIFFER_IN_VALUES;
    }
    if (ended_early(recorded))
        return got->n < want->n ? DIFFER_IN_END : DIFFER_NOWHERE;
    bool same_end = want->n == got->n && recorded->finish == computed->finish &&
                    recorded->stop_token == computed->stop_token &&
                    recorded->stop_string == computed->stop_string;
    return same_end ? DIFFER_NOWHERE : DIFFER_IN_END;
}

/* A prompt is scored in full before any of its choices gains a token or comes to a proper end. */
static bool may_be_partly_scored(const outcome *o, size_t prompt)
{
    size_t samples = o->choices.n / o->prompts.n;
    for (size_t i = prompt * samples; i < (prompt + 1) * samples; i++)
        if (!ended_early(&o->choices.at[i]) || o->choices.at[i].rows.tokens.n)
            return false;
    return true;
}

static difference_side side_of(const choice *c, size_t position)
{
    bool goes_on = position < c->rows.tokens.n;
    return (difference_side){goes_on, goes_on ? c->rows.tokens.at[position] : 0,
                             .finish = c->finish};
}

difference first_difference(const outcome *recorded, const outcome *computed)
{
    for (size_t i = 0; i < recorded->prompts.n; i++) {
        const row_trace *want = &recorded->prompts.at[i], *got = &computed->prompts.at[i];
        size_t same = equal_hashes(want, got);
        if (same < want->hashes.n || (same < got->hashes.n && !may_be_partly_scored(recorded, i)))
            return (difference){.kind = DIFFER_IN_PROMPT,
                                .index = i,
                                .position = same + 1, /* the first token has no row */
                                .margin = margin_at(got, same)};
    }
    for (size_t i = 0, at; i < recorded->choices.n; i++) {
        const choice *want = &recorded->choices.at[i], *got = &computed->choices.at[i];
        difference_kind kind = compare_choices(want, got, &at);
        if (kind != DIFFER_NOWHERE)
            return (difference){kind, i, at, side_of(want, at), side_of(got, at), .margin = NAN};
    }
    return (difference){0};
}

static void spell(difference_side *side, const vocab *v)
{
    side->spelled = side->goes_on && side->token >= 0 && side->token < vocab_size(v);
    if (side->spelled)
        buf_add_span(&side->text, vocab_bytes(v, (int32_t)side->token));
}

void difference_explain(difference *d, const outcome *computed, const vocab *v)
{
    if (d->kind == DIFFER_NOWHERE || d->kind == DIFFER_IN_PROMPT || d->kind == DIFFER_IN_VALUES ||
        d->index >= computed->choices.n)
        return;
    const row_trace *rows = &computed->choices.at[d->index].rows;
    d->margin = margin_at(rows, d->position);
    spell(&d->recorded, v);
    spell(&d->computed, v);
    for (size_t i = d->position - MIN(d->position, TOKENS_BEFORE);
         i < MIN(d->position, rows->tokens.n); i++)
        buf_add_span(&d->before, vocab_bytes(v, rows->tokens.at[i]));
}

bool difference_is_in_tokens(const difference *d)
{
    return d->kind == DIFFER_IN_TOKEN || d->kind == DIFFER_IN_END;
}

void difference_free(difference *d)
{
    buf_free(&d->recorded.text);
    buf_free(&d->computed.text);
    buf_free(&d->before);
}

static void describe_token(buf *out, const difference_side *side)
{
    if (side->spelled) {
        json_quote(out, buf_span(&side->text));
        buf_add_char(out, ' ');
    }
    if (side->goes_on)
        buf_printf(out, "(id %lld)", (long long)side->token);
    else
        buf_add_text(out, "the end");
}

static void describe_end(buf *out, const difference *d)
{
    if (d->recorded.goes_on)
        buf_printf(out, "the record goes on, but the model's answer has ended (%s)",
                   finish_name(d->computed.finish));
    else if (d->computed.goes_on || d->computed.finish == FINISH_CANCELLED)
        buf_printf(out, "the answer is cut short: the record ends (%s), but the model goes on",
                   finish_name(d->recorded.finish));
    else
        buf_printf(out, "the record's end (%s) is not the model's (%s)",
                   finish_name(d->recorded.finish), finish_name(d->computed.finish));
}

void difference_describe(buf *out, const difference *d)
{
    if (d->kind == DIFFER_IN_VALUES) {
        buf_printf(out, "for input %zu, the model gives another vector or score than the record's",
                   d->index);
        return;
    }
    buf_printf(out, "at token %zu of %s %zu, ", d->position,
               d->kind == DIFFER_IN_PROMPT ? "prompt" : "choice", d->index);
    if (d->before.n) {
        buf_add_text(out, "after ");
        json_quote(out, buf_span(&d->before));
        buf_add_text(out, ", ");
    }
    if (d->kind == DIFFER_IN_END) {
        describe_end(out, d);
    } else if (d->kind == DIFFER_IN_TOKEN) {
        buf_add_text(out, "the record has ");
        describe_token(out, &d->recorded);
        buf_add_text(out, ", but the model gives ");
        describe_token(out, &d->computed);
    } else {
        buf_add_text(out, "the token is the same, but the logits differ from the record's");
    }
    if (!isnan(d->margin))
        buf_printf(out, "; the margin between the two best logits is %.4g", d->margin);
}

/* The margin as JSON has it, so that a report's sentence rounds the number that stands beside it.
 */
static double written_margin(float margin)
{
    buf shortest = {0};
    number_format_f32(&shortest, margin);
    double written = strtod(shortest.at, NULL);
    buf_free(&shortest);
    return written;
}

void difference_describe_change(buf *out, const difference *d)
{
    if (difference_is_in_tokens(d)) {
        buf_printf(out, "token %zu of choice %zu was ", d->position, d->index);
        describe_token(out, &d->recorded);
        buf_add_text(out, " and is now ");
        describe_token(out, &d->computed);
    } else {
        buf_printf(out, "choice %zu has the same tokens, but other %s", d->index,
                   d->kind == DIFFER_IN_LOGITS     ? "logits"
                   : d->kind == DIFFER_IN_LOGPROBS ? "logprobs"
                                                   : "logits for its scored prompt");
        if (d->position != DIFFERENCE_UNPLACED)
            buf_printf(out, ", from token %zu on", d->position);
    }
    if (isfinite(d->margin))
        buf_printf(out, "; the margin between the two best logits there is %.4g",
                   written_margin(d->margin));
}

static void write_side(buf *out, const char *key, const difference_side *side)
{
    if (!side->goes_on) {
        jw_null(out, key);
        return;
    }
    jw_object(out, key);
    jw_int(out, "token", side->token);
    if (side->spelled)
        jw_span(out, "text", buf_span(&side->text));
    else
        jw_null(out, "text");
    jw_object_end(out);
}

void difference_write(buf *out, const char *key, const difference *d)
{
    static const char *const kinds[] = {
        [DIFFER_IN_TOKEN] = "token",      [DIFFER_IN_LOGITS] = "logits",
        [DIFFER_IN_END] = "end",          [DIFFER_IN_PROMPT] = "prompt",
        [DIFFER_IN_VALUES] = "values",    [DIFFER_IN_PROMPT_DIGEST] = "prompt",
        [DIFFER_IN_LOGPROBS] = "logprobs"};
    if (d->kind == DIFFER_NOWHERE) {
        jw_null(out, key);
        return;
    }
    jw_object(out, key);
    jw_text(out, "kind", kinds[d->kind]);
    jw_int(out, d->kind == DIFFER_IN_PROMPT ? "prompt" : "choice", (int64_t)d->index);
    if (d->position == DIFFERENCE_UNPLACED)
        jw_null(out, "position");
    else
        jw_int(out, "position", (int64_t)d->position);
    write_side(out, "recorded", &d->recorded);
    write_side(out, "computed", &d->computed);
    jw_f32(out, "margin", d->margin);
    jw_object_end(out);
}
