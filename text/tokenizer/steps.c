#include "text/tokenizer/steps.h"

static span span_of_step(const step_text *text)
{
    return (span){text->at, text->n};
}

/* A prefix is the tokenizer's own, and nobody's text. */
static void add_prefixed(const text_step *step, piece p, rewriting *out)
{
    span prefix = span_of_step(&step->text);
    if ((p.at_start || !step->only_at_start) &&
        !(step->unless_present && span_starts_with(p.text, prefix)))
        rewriting_add(out, prefix, (byte_source){VOICE_CONTROL, piece_source(p, 0, 1).origin});
    rewriting_keep(out, 0, p.text.n);
}

/* The library places a replacement at the last character of what it replaces. */
static void add_replaced(const text_step *step, piece p, rewriting *out)
{
    size_t at = 0;
    const char *found;
    while ((found = memmem(p.text.at + at, p.text.n - at, step->target.at, step->target.n))) {
        size_t start = (size_t)(found - p.text.at);
        rewriting_keep(out, at, start);
        at = start + step->target.n;
        byte_source source = {piece_voice(p, start, at), piece_source(p, at - 1, at).origin};
        rewriting_add(out, span_of_step(&step->text), source);
    }
    rewriting_keep(out, at, p.text.n);
}

static piece rewrite(const text_step *step, piece p, rewriting *out)
{
    rewriting_begin(out, p);
    if (step->kind == STEP_NFC)
        rewriting_add_normalized(out, true);
    else if (step->kind == STEP_BERT)
        bert_normalize(out, p, &step->bert);
    else if (step->kind == STEP_PREFIX)
        add_prefixed(step, p, out);
    else if (step->kind == STEP_REPLACE)
        add_replaced(step, p, out);
    else
        rewriting_add_byte_level(out);
    return rewriting_result(out);
}

static status run_from(step_runner *r, size_t index, piece p, diag *err);

static status split(step_runner *r, size_t index, piece p, diag *err)
{
    const text_step *step = &r->steps->at[index];
    text_range match;
    for (size_t at = 0; at < p.text.n; at = match.end) {
        TRY(pattern_find(step->pattern, p.text, at, &match, err));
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
        p = rewrite(&r->steps->at[index], p, &r->rewritten[index]);
    }
    return p.text.n ? r->sink(r->context, p, err) : OK;
}

status steps_run(step_runner *r, piece p, diag *err)
{
    return run_from(r, 0, p, err);
}

void step_runner_free(step_runner *r)
{
    for (size_t i = 0; i < COUNT_OF(r->rewritten); i++)
        rewriting_free(&r->rewritten[i]);
}

void steps_free(step_list *steps)
{
    for (size_t i = 0; i < steps->n; i++)
        pattern_free(steps->at[i].pattern);
}
