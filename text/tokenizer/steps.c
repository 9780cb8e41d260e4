#include "text/tokenizer/steps.h"

#include "base/unicode/properties.h"
#include "text/tokenizer/tokenizer.h"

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

/* As pattern_find. */
static status find_target(const text_step *step, span text, size_t from, text_range *out, diag *err)
{
    if (step->pattern)
        return pattern_find(step->pattern, text, from, out, err);
    const char *found = memmem(text.at + from, text.n - from, step->target.at, step->target.n);
    out->start = found ? (size_t)(found - text.at) : text.n;
    out->end = found ? out->start + step->target.n : text.n;
    return OK;
}

/* The library places a replacement at the last character of what it replaces. */
static status add_replaced(const text_step *step, piece p, rewriting *out, diag *err)
{
    text_range match;
    for (size_t at = 0; at < p.text.n; at = match.end) {
        TRY(find_target(step, p.text, at, &match, err));
        rewriting_keep(out, at, match.start);
        if (match.start == match.end)
            break;
        byte_source source = {piece_voice(p, match.start, match.end),
                              piece_source(p, match.end - 1, match.end).origin};
        rewriting_add(out, span_of_step(&step->text), source);
    }
    return OK;
}

static piece stripped(const text_step *step, piece p)
{
    size_t start = 0, end = p.text.n;
    for (size_t at = start; step->strips_left && at < end; start = at)
        if (!unicode_is_white_space(character_next(p.text, &at)))
            break;
    for (size_t at = end; step->strips_right && at > start; end = at)
        if (!unicode_is_white_space(character_previous(p.text, &at)))
            break;
    return piece_part(p, start, end);
}

static status rewrite(const text_step *step, piece *p, rewriting *out, diag *err)
{
    rewriting_begin(out, *p);
    if (step->kind == STEP_NFC)
        rewriting_add_normalized(out, true);
    else if (step->kind == STEP_BERT)
        bert_normalize(out, *p, &step->bert);
    else if (step->kind == STEP_PREFIX)
        add_prefixed(step, *p, out);
    else if (step->kind == STEP_REPLACE)
        TRY(add_replaced(step, *p, out, err));
    else if (step->kind == STEP_BYTE_LEVEL)
        rewriting_add_byte_level(out);
    else if (!charsmap_normalize(step->charsmap, TOKENIZER_MAX_TEXT, out))
        return diag_set(err, ERR_BAD_INPUT, "the text has more than %d bytes once it is normalized",
                        TOKENIZER_MAX_TEXT);
    *p = rewriting_result(out);
    return OK;
}

static status run_from(step_runner *r, size_t index, piece p, diag *err);

static status split(step_runner *r, size_t index, piece p, diag *err)
{
    const text_step *step = &r->steps->at[index];
    text_range match;
    for (size_t at = 0; at < p.text.n; at = match.end) {
        TRY(pattern_find(step->pattern, p.text, at, &match, err));
        if (step->joins_matches)
            match.start = at;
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
        const text_step *step = &r->steps->at[index];
        if (step->kind == STEP_SPLIT)
            return split(r, index, p, err);
        if (step->kind == STEP_STRIP)
            p = stripped(step, p);
        else
            TRY(rewrite(step, &p, &r->rewritten[index], err));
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
    for (size_t i = 0; i < steps->n; i++) {
        pattern_free(steps->at[i].pattern);
        charsmap_free(steps->at[i].charsmap);
    }
}
