/* The grammar of an answer: the form that the request or its policy asks for, and tool calls. */
#include "base/json_field.h"
#include "base/json_read.h"
#include "engine/decode/guide.h"
#include "request/answer_form.h"
#include "request/call_grammar.h"
#include "request/resolve.h"

static status check_tools_beside(const job_maker *m, const answer_form *form, diag *err)
{
    const tool_offer *tools = &m->tools;
    if (!tools->callables.n)
        return OK;
    if (!tools->required && m->front->can.tools == TOOLS_FOREIGN)
        return diag_field(err, "tool_choice",
                          "tool_choice \"auto\" needs a parser for this model's own format of "
                          "calls, and there is none; use \"required\", \"none\" or a function");
    if (form_is_exact(form))
        return diag_field(err, form->field, "%s cannot be combined with tools", form->field);
    if (form_is_json(form) && m->delivery->syntax->known_by_name)
        return diag_field(err, form->field,
                          "%s cannot be combined with tool_choice \"auto\", since this model's "
                          "calls are plain JSON too",
                          form->field);
    return OK;
}

/* Clients often list the model's own end tokens, which no form can hold. */
static bool stops_at_text(const job_maker *m)
{
    const json_t *ids = json_member(m->settings, "stop_token_ids"), *id;
    size_t i;
    json_array_foreach (ids, i, id)
        if (!vocab_is_special(m->front->vocab, (int32_t)json_integer_value(id)))
            return true;
    return false;
}

/* These would end an answer in mid-form, or forbid its end. */
static status check_stopping_beside(const job_maker *m, const answer_form *form, diag *err)
{
    const char *cause = form->kind != FORM_FREE ? "a constraint on the output" : "tool calls";
    const char *field = NULL;
    bool has_form = form->kind != FORM_FREE || m->tools.required;
    if (has_form && m->job->stop.strings.n)
        field = "stop";
    else if (has_form && stops_at_text(m))
        field = "stop_token_ids";
    else if (m->job->stop.min_tokens)
        field = "min_tokens";
    else if (json_is_true(json_member(m->settings, "ignore_eos")))
        field = "ignore_eos";
    if (!field)
        return OK;
    bool is_given = resolve_is_given(m->asked, m->context->policy, field);
    return diag_field(err, field, "%s cannot be combined with %s%s", field, cause,
                      is_given ? "" : "; it is the model's default, so turn it off in the request");
}

/* Free text that cannot begin a call without making a good one. */
static grammar_part text_or_calls(job_maker *m, grammar_builder *b, grammar_part calls)
{
    grammar_part text = call_grammar_text(m, b);
    if (!m->delivery->syntax->after_text)
        return GRAMMAR_CHOICE(b, calls, text);
    m->delivery->calls = CALLS_AFTER_TEXT;
    return GRAMMAR_SEQUENCE(b, text, grammar_repeat(b, calls, 0, 1));
}

/* The message leaves out the blank line that may then come first. */
static bool follows_reasoning(const job_maker *m)
{
    return m->chat && m->job->reasoning.end_token >= 0;
}

/* Whether the grammar has to hold the reasoning too, since its tags are text or marks. */
static bool holds_thought(const job_maker *m)
{
    const delivery *d = m->delivery;
    return d->thought == THOUGHT_OPEN ||
           (d->thought == THOUGHT_MAY_OPEN &&
            (front_end_reasons(m->front) || (m->tools.callables.n && d->syntax->known_by_name)));
}

static status plain_turn(job_maker *m, const answer_form *form, grammar_builder *b, relaxation *r,
                         grammar_part *answer, diag *err)
{
    grammar_part calls = 0;
    if (m->tools.callables.n) {
        TRY(call_grammar_calls(m, b, r, &calls, err));
        *answer = m->tools.required    ? calls
                  : form_is_json(form) ? GRAMMAR_CHOICE(b, calls, *answer)
                                       : text_or_calls(m, b, calls);
    }
    bool may_skip_a_line = m->chat && (form_is_json(form) || m->tools.required);
    if (holds_thought(m))
        *answer = call_grammar_thought(
            m, b, *answer, may_skip_a_line ? grammar_after_reasoning(b, *answer) : *answer, calls);
    else if (follows_reasoning(m) && may_skip_a_line)
        *answer = grammar_after_reasoning(b, *answer);
    return OK;
}

static bool has_channels(const job_maker *m)
{
    return m->chat && m->delivery->syntax->channels;
}

/* The engine matches stop strings in all the text, so these would leave no answer, or no call. */
static status check_stops_spare_headers(const job_maker *m, diag *err)
{
    if (!has_channels(m) || m->delivery->in_answer)
        return OK;
    const call_syntax *syntax = m->delivery->syntax;
    const channel_syntax *channels = syntax->channels;
    const char *headers[] = {channels->start, channels->thought, channels->answers[0],
                             m->tools.callables.n ? syntax->opens[0] : ""};
    vec_foreach (const buf, stop, &m->job->stop.strings)
        for (size_t i = 0; i < COUNT_OF(headers); i++)
            if (memmem(headers[i], strlen(headers[i]), stop->at, stop->n))
                return diag_field(
                    err, "stop",
                    "stop \"%s\" is in a header that this model writes before its "
                    "answer or call, and would end the turn there; use a longer string",
                    buf_span(stop).at);
    return OK;
}

static status channel_turn(job_maker *m, const answer_form *form, grammar_builder *b, relaxation *r,
                           grammar_part *answer, diag *err)
{
    grammar_part calls = 0;
    bool is_free = form->kind == FORM_FREE, must_call = m->tools.required;
    if (m->tools.callables.n)
        TRY(call_grammar_calls(m, b, r, &calls, err));
    if (is_free)
        *answer = grammar_text(b);
    *answer = call_grammar_channels(m, b, must_call ? NULL : answer,
                                    m->tools.callables.n ? &calls : NULL, is_free && !must_call);
    return OK;
}

static status compose(job_maker *m, const answer_form *form, grammar_builder *b, relaxation *r,
                      diag *err)
{
    grammar_part answer = 0;
    if (form->kind != FORM_FREE)
        TRY(field_within(form_part(b, form, &answer, err), err, "%s", form->field));
    TRY((has_channels(m) ? channel_turn : plain_turn)(m, form, b, r, &answer, err));
    return field_within(grammar_finish(b, answer, &m->job->grammar, err), err, "%s",
                        m->tools.callables.n || !form->field ? "tools" : form->field);
}

/* A tool that is not strict is enforced as far as it can be. */
static status compose_relaxed(job_maker *m, const answer_form *form, diag *err)
{
    relaxation *r = relaxation_new();
    status s;
    bool again;
    do {
        grammar_builder *b = call_grammar_builder(m);
        s = compose(m, form, b, r, err);
        again = s != OK && relaxation_retry(r, b);
        grammar_builder_free(b);
    } while (again);
    if (s == OK)
        call_grammar_list_unenforced(m, r);
    relaxation_free(r);
    return s;
}

/* The model sees its tools, and must not begin a call. */
static status forbid_calls(job_maker *m, diag *err)
{
    if (!m->delivery->syntax->after_text)
        return OK; /* any JSON would look like one */
    grammar_builder *b = call_grammar_builder(m);
    status s = grammar_finish(b, call_grammar_text(m, b), &m->job->grammar, err);
    grammar_builder_free(b);
    return s;
}

static bool ends_inside_call(const call_syntax *syntax, span text)
{
    if (syntax->marks[0]) /* no text can begin one */
        return false;
    if (!syntax->after_text)
        return !syntax->known_by_name && memchr(text.at, '{', text.n);
    bool inside = false;
    for (; text.n; text = (span){text.at + 1, text.n - 1})
        inside = inside ? !span_starts_with(text, span_of(syntax->markers[1]))
                        : span_starts_with(text, span_of(syntax->markers[0]));
    return inside;
}

/* What the prefill has of the answer is the start of its form. */
static status take_prefill(job_maker *m, const answer_form *form, diag *err)
{
    span begun = maker_begun_answer(m);
    if (m->tools.callables.n && ends_inside_call(m->delivery->syntax, begun))
        return diag_field(err, "continue_final_message",
                          "the final message ends inside a tool call, which cannot be continued; "
                          "end it before the call, and name the function in tool_choice");
    if (begun.n && form->kind != FORM_FREE && !m->tools.required) {
        buf_add_span(&m->job->grammar_prefix, begun);
        m->tools.callables.n = 0;
    }
    return OK;
}

static status check_prefill_fits(const job_maker *m, const answer_form *form, diag *err)
{
    TRY(job_check(m->job, m->positions, err));
    constraint_cache *cache = constraint_cache_new(m->front->vocab);
    constraint *started = NULL;
    diag cause;
    status s = guide_start_grammar(m->job, cache, &started, &cause);
    constraint_free(started);
    constraint_cache_free(cache);
    return s == OK ? OK
                   : diag_field(err, "continue_final_message",
                                "the final message cannot be continued under %s: %s", form->field,
                                cause.message);
}

static status compile_answer(job_maker *m, answer_form *form, diag *err)
{
    delivery *shown = m->delivery;
    TRY(form_read(m->body, m->context->policy, m->tools.callables.n, form, err));
    TRY(check_stops_spare_headers(m, err));
    bool is_free = form->kind == FORM_FREE && !m->tools.callables.n;
    if (is_free && has_channels(m))
        return m->tools.tools || maker_thinking_budget(m) >= 0 ? compose_relaxed(m, form, err) : OK;
    if (is_free)
        return m->tools.tools ? forbid_calls(m, err) : OK;
    TRY(check_tools_beside(m, form, err));
    TRY(check_stopping_beside(m, form, err));
    TRY(take_prefill(m, form, err));
    shown->constrained = form_is_exact(form);
    shown->expects_json = form_is_json(form) && !m->job->grammar_prefix.n;
    if (shown->constrained && shown->thought == THOUGHT_MAY_OPEN)
        shown->thought = THOUGHT_NONE; /* the form itself may spell the tags */
    span compiled = policy_grammar(m->context->policy, follows_reasoning(m));
    if (compiled.n && !holds_thought(m) && !shown->has_marks) {
        buf_add_span(&m->job->grammar, compiled);
        return OK;
    }
    return compose_relaxed(m, form, err);
}

status maker_grammar(job_maker *m, diag *err)
{
    answer_form form = {0};
    status s = compile_answer(m, &form, err);
    if (s == OK && m->job->grammar_prefix.n)
        s = check_prefill_fits(m, &form, err);
    json_decref(form.value);
    return s;
}
