#include "pipeline/text/tokenizer/steps.h"

#include "base/mem.h"
#include "engine/decode/vocab/decoder.h"
#include "pipeline/text/tokenizer/nfc.h"

static span span_of_step(const step_text *text)
{
    return (span){text->at, text->n};
}

static void add_prefixed(const text_step *step, piece p, buf *out)
{
    span prefix = span_of_step(&step->text);
    if ((p.at_start || !step->only_at_start) &&
        !(step->unless_present && span_starts_with(p.text, prefix)))
        buf_add_span(out, prefix);
    buf_add_span(out, p.text);
}

static void add_replaced(const text_step *step, span text, buf *out)
{
    const char *at = text.at, *end = text.at + text.n, *found;
    while ((found = memmem(at, (size_t)(end - at), step->target.at, step->target.n))) {
        buf_add(out, at, (size_t)(found - at));
        buf_add_span(out, span_of_step(&step->text));
        at = found + step->target.n;
    }
    buf_add(out, at, (size_t)(end - at));
}

static void rewrite(const text_step *step, piece p, buf *out)
{
    buf_truncate(out, 0);
    if (step->kind == STEP_NFC)
        nfc_add(out, p.text);
    else if (step->kind == STEP_BERT)
        bert_normalize(out, p.text, &step->bert);
    else if (step->kind == STEP_PREFIX)
        add_prefixed(step, p, out);
    else if (step->kind == STEP_REPLACE)
        add_replaced(step, p.text, out);
    else
        byte_level_spell(p.text, out);
}

static status run_from(step_runner *r, size_t index, piece p, diag *err);

static status split(step_runner *r, size_t index, piece p, diag *err)
{
    const text_step *step = &r->steps->at[index];
    if (!r->matcher)
        r->matcher = matcher_new();
    text_range match;
    for (size_t at = 0; at < p.text.n; at = match.end) {
        TRY(pattern_find(step->pattern, r->matcher, p.text, at, &match, err));
        if (!step->drops_gaps)
            TRY(run_from(r, index + 1, piece_part(p, at, match.start), err));
        if (!step->drops_matches)
            TRY(run_from(r, index + 1, piece_part(p, match.start, match.end), err));
    }
    return OK;
}

/* Depth first, so that the first words reach the sink before the rest are looked at. */
static status run_from(step_runner *r, size_t index, piece p, diag *err)
{
    for (; p.text.n && index < r->steps->n; index++) {
        if (r->steps->at[index].kind == STEP_SPLIT)
            return split(r, index, p, err);
        rewrite(&r->steps->at[index], p, &r->rewritten[index]);
        p.text = buf_span(&r->rewritten[index]);
    }
    return p.text.n ? r->sink(r->context, p, err) : OK;
}

status steps_run(step_runner *r, piece p, diag *err)
{
    return run_from(r, 0, p, err);
}

void step_runner_free(step_runner *r)
{
    matcher_free(r->matcher);
    for (size_t i = 0; i < COUNT_OF(r->rewritten); i++)
        buf_free(&r->rewritten[i]);
}

void steps_free(step_list *steps)
{
    for (size_t i = 0; i < steps->n; i++)
        pattern_free(steps->at[i].pattern);
}
