#include "replay/difference.h"

#include <math.h>

#include "base/json_write.h"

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
        if (*position == same_logits)
            return DIFFER_IN_LOGITS;
    }
    if (ended_early(recorded))
        return got->n < want->n ? DIFFER_IN_END : DIFFER_NOWHERE;
    bool same_end = want->n == got->n && recorded->finish == computed->finish &&
                    recorded->stop_token == computed->stop_token &&
                    recorded->stop_string == computed->stop_string;
    return same_end ? DIFFER_NOWHERE : DIFFER_IN_END;
}

static difference_side side_of(const choice *c, size_t position, const vocab *v)
{
    difference_side side = {.token = -1, .finish = c->finish};
    if (position < c->rows.tokens.n) {
        side.token = c->rows.tokens.at[position];
        buf_add_span(&side.text, vocab_bytes(v, side.token));
    }
    return side;
}

static difference choice_difference(const choice *recorded, const choice *computed, size_t index,
                                    const vocab *v)
{
    difference d = {.index = index};
    d.kind = compare_choices(recorded, computed, &d.position);
    if (d.kind == DIFFER_NOWHERE)
        return d;
    d.recorded = side_of(recorded, d.position, v);
    d.computed = side_of(computed, d.position, v);
    d.margin = margin_at(&computed->rows, d.position);
    for (size_t i = d.position - MIN(d.position, TOKENS_BEFORE); i < d.position; i++)
        buf_add_span(&d.before, vocab_bytes(v, recorded->rows.tokens.at[i]));
    return d;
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

difference first_difference(const outcome *recorded, const outcome *computed, const vocab *v)
{
    for (size_t i = 0; i < recorded->prompts.n; i++) {
        const row_trace *want = &recorded->prompts.at[i], *got = &computed->prompts.at[i];
        size_t same = equal_hashes(want, got);
        if (same < want->hashes.n || (same < got->hashes.n && !may_be_partly_scored(recorded, i)))
            return (difference){.kind = DIFFER_IN_PROMPT,
                                .index = i,
                                .position = same + 1, /* the first token has no row */
                                .recorded.token = -1,
                                .computed.token = -1,
                                .margin = margin_at(got, same)};
    }
    difference d = {0};
    for (size_t i = 0; i < recorded->choices.n && d.kind == DIFFER_NOWHERE; i++)
        d = choice_difference(&recorded->choices.at[i], &computed->choices.at[i], i, v);
    return d;
}

void difference_free(difference *d)
{
    buf_free(&d->recorded.text);
    buf_free(&d->computed.text);
    buf_free(&d->before);
}

static void describe_token(buf *out, const difference_side *side)
{
    json_quote(out, buf_span(&side->text));
    buf_printf(out, " (id %d)", side->token);
}

static void describe_end(buf *out, const difference *d)
{
    if (d->recorded.token >= 0)
        buf_printf(out, "the record goes on, but the model's answer has ended (%s)",
                   finish_name(d->computed.finish));
    else if (d->computed.token >= 0 || d->computed.finish == FINISH_CANCELLED)
        buf_printf(out, "the answer is cut short: the record ends (%s), but the model goes on",
                   finish_name(d->recorded.finish));
    else
        buf_printf(out, "the record's end (%s) is not the model's (%s)",
                   finish_name(d->recorded.finish), finish_name(d->computed.finish));
}

void difference_describe(buf *out, const difference *d)
{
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

static void write_side(buf *out, const char *key, const difference_side *side)
{
    if (side->token < 0) {
        jw_null(out, key);
        return;
    }
    jw_object(out, key);
    jw_int(out, "token", side->token);
    jw_span(out, "text", buf_span(&side->text));
    jw_object_end(out);
}

void difference_write(buf *out, const char *key, const difference *d)
{
    static const char *const kinds[] = {[DIFFER_IN_TOKEN] = "token",
                                        [DIFFER_IN_LOGITS] = "logits",
                                        [DIFFER_IN_END] = "end",
                                        [DIFFER_IN_PROMPT] = "prompt"};
    if (d->kind == DIFFER_NOWHERE) {
        jw_null(out, key);
        return;
    }
    jw_object(out, key);
    jw_text(out, "kind", kinds[d->kind]);
    jw_int(out, d->kind == DIFFER_IN_PROMPT ? "prompt" : "choice", (int64_t)d->index);
    jw_int(out, "position", (int64_t)d->position);
    write_side(out, "recorded", &d->recorded);
    write_side(out, "computed", &d->computed);
    jw_f32(out, "margin", d->margin);
    jw_object_end(out);
}
