/* The grammar of an answer: the form that the request or its policy asks for, and tool calls. */
#include "base/json_write.h"
#include "engine/decode/guide.h"
#include "request/answer_form.h"
#include "request/job_maker.h"
#include "request/policy/field.h"
#include "request/resolve.h"
#include "text/grammar/relax.h"

/* ---- Tool calls, in the delivery's syntax ---- */

enum { MOST_BLANKS = 16 }; /* in one place in a call */

static grammar_part text_part(grammar_builder *b, const char *text)
{
    return grammar_literal(b, span_of(text));
}

static grammar_part pattern_part(grammar_builder *b, const char *pattern, uint32_t most_blanks)
{
    const char *blanks = strchr(pattern, CALL_BLANKS);
    if (!blanks)
        return text_part(b, pattern);
    grammar_part before = grammar_literal(b, (span){pattern, (size_t)(blanks - pattern)});
    grammar_part space = text_part(b, " "), newline = text_part(b, "\n");
    grammar_part gap = grammar_repeat(b, GRAMMAR_CHOICE(b, space, newline), 0, most_blanks);
    return GRAMMAR_SEQUENCE(b, before, gap, pattern_part(b, blanks + 1, most_blanks));
}

static grammar_part any_part(grammar_builder *b, const char *const patterns[CALL_SPELLINGS],
                             uint32_t most_blanks)
{
    grammar_part each[CALL_SPELLINGS];
    size_t n = 0;
    for (; n < CALL_SPELLINGS && patterns[n]; n++)
        each[n] = pattern_part(b, patterns[n], most_blanks);
    return grammar_choice(b, each, n);
}

static status arguments_part(const job_maker *m, grammar_builder *b, relaxation *r,
                             const callable *tool, grammar_part *out, diag *err)
{
    const json_t *schema = tool->parameters;
    parameter_list list = {m->delivery->syntax->parameters, m->delivery->readings, tool->name};
    if (!schema) {
        *out = text_part(b, list.form ? list.form->end : "{}");
        return OK;
    }
    if (list.form)
        return tool->strict ? grammar_parameters(b, schema, &list, out, err)
                            : grammar_parameters_relaxed(b, r, schema, &list, out, err);
    return tool->strict ? grammar_schema(b, schema, true, out, err)
                        : grammar_schema_relaxed(b, r, schema, out, err);
}

/* From the name to the end of the arguments. */
static status call_part(const job_maker *m, grammar_builder *b, relaxation *r, const callable *tool,
                        grammar_part *out, diag *err)
{
    grammar_part arguments = 0;
    TRY(field_within(arguments_part(m, b, r, tool, &arguments, err), err,
                     "tools[%zu].function.parameters", tool->index));
    grammar_part name = text_part(b, tool->name);
    *out = GRAMMAR_SEQUENCE(b, name, any_part(b, m->delivery->syntax->middles, MOST_BLANKS),
                            arguments);
    return OK;
}

/* A model that never learned to call tools repeats itself, so it gets one call unless asked. */
static bool allows_several_calls(const job_maker *m)
{
    const json_t *source = m->front->can.tools == TOOLS_UNTAUGHT ? m->asked : m->settings;
    return !m->tools.just_once && json_is_true(json_member(source, "parallel_tool_calls"));
}

/* One call or more. */
static status calls_part(const job_maker *m, grammar_builder *b, relaxation *r, grammar_part *out,
                         diag *err)
{
    const call_syntax *syntax = m->delivery->syntax;
    const tool_offer *tools = &m->tools;
    grammar_part each[TOOLS_MAX];
    parameter_readings_free(m->delivery->readings); /* an earlier try's */
    m->delivery->readings = syntax->parameters ? parameter_readings_new() : NULL;
    for (size_t i = 0; i < tools->callables.n; i++)
        TRY(call_part(m, b, r, &tools->callables.at[i], &each[i], err));
    grammar_part open = any_part(b, syntax->opens, MOST_BLANKS);
    *out = GRAMMAR_SEQUENCE(b, open, grammar_choice(b, each, tools->callables.n),
                            pattern_part(b, syntax->close, MOST_BLANKS));
    if (syntax->known_by_name)
        *out = GRAMMAR_SEQUENCE(b, grammar_repeat(b, text_part(b, syntax->trigger), 0, 1), *out);
    if (syntax->between && allows_several_calls(m)) {
        grammar_part another = GRAMMAR_SEQUENCE(b, text_part(b, syntax->between), *out);
        *out = GRAMMAR_SEQUENCE(b, *out, grammar_repeat(b, another, 0, GRAMMAR_UNBOUNDED));
    }
    if (syntax->trailing)
        *out = GRAMMAR_SEQUENCE(b, *out, grammar_repeat(b, text_part(b, syntax->trailing), 0, 1));
    return OK;
}

/* Puts into the delivery what those calls leave out of their schemas. */
static void list_unenforced(const job_maker *m, const relaxation *r)
{
    json_t *all = json_array(), *item;
    size_t i;
    vec_foreach (const callable, tool, &m->tools.callables) {
        json_t *list = relaxation_list(r, tool->parameters);
        json_array_foreach (list, i, item) {
            json_t *named = json_pack("{ss}", "tool", tool->name);
            json_object_update(named, item);
            json_array_append_new(all, named);
        }
        json_decref(list);
    }
    if (json_array_size(all))
        jw_value(&m->delivery->unenforced, NULL, all);
    json_decref(all);
}

/* All that the parser reads before it takes text for a call. */
static grammar_part head_part(const job_maker *m, grammar_builder *b)
{
    const call_syntax *syntax = m->delivery->syntax;
    grammar_part names[TOOLS_MAX];
    for (size_t i = 0; i < m->tools.callables.n; i++)
        names[i] = text_part(b, m->tools.callables.at[i].name);
    grammar_part open = any_part(b, syntax->opens, GRAMMAR_UNBOUNDED);
    return GRAMMAR_SEQUENCE(b, open, grammar_choice(b, names, m->tools.callables.n),
                            any_part(b, syntax->middles, GRAMMAR_UNBOUNDED));
}

/* Free text in which the parser finds no call. */
static grammar_part callless_text_part(const job_maker *m, grammar_builder *b)
{
    const call_syntax *syntax = m->delivery->syntax;
    if (!syntax->known_by_name)
        return grammar_text_without(b, span_of(syntax->trigger));
    grammar_part starts = head_part(m, b);
    /* The answer starts again after reasoning. */
    if (m->delivery->thought == THOUGHT_MAY_OPEN) {
        grammar_part space = grammar_repeat(b, text_part(b, " "), 0, 1);
        starts = GRAMMAR_CHOICE(b, starts, GRAMMAR_SEQUENCE(b, space, text_part(b, THINK_START)));
    }
    return grammar_text_avoiding(b, starts, span_of(syntax->trigger));
}

/* Lets the grammar take the syntax's markers where they are special tokens. */
static void respell_call_markers(const job_maker *m)
{
    const call_syntax *syntax = m->delivery->syntax;
    for (size_t i = 0; i < COUNT_OF(syntax->markers) && syntax->markers[i]; i++) {
        span marker = span_of(syntax->markers[i]);
        int32_t token = tokenizer_find(m->front->tokenizer, marker);
        if (token >= 0 && token < m->front->model.vocab && vocab_is_special(m->front->vocab, token))
            respell(&m->job->respellings, token, marker, false);
    }
}

static bool ends_inside_call(const call_syntax *syntax, span text)
{
    if (!syntax->after_text)
        return !syntax->known_by_name && memchr(text.at, '{', text.n);
    bool inside = false;
    for (; text.n; text = (span){text.at + 1, text.n - 1})
        inside = inside ? !span_starts_with(text, span_of(syntax->markers[1]))
                        : span_starts_with(text, span_of(syntax->markers[0]));
    return inside;
}

/* ---- The answer ---- */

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
    grammar_part text = callless_text_part(m, b);
    if (!m->delivery->syntax->after_text)
        return GRAMMAR_CHOICE(b, calls, text);
    m->delivery->calls = CALLS_AFTER_TEXT;
    return GRAMMAR_SEQUENCE(b, text, grammar_repeat(b, calls, 0, 1));
}

static status add_calls(job_maker *m, const answer_form *form, grammar_builder *b, relaxation *r,
                        grammar_part *answer, diag *err)
{
    grammar_part calls = 0;
    TRY(calls_part(m, b, r, &calls, err));
    respell_call_markers(m);
    m->delivery->calls = CALLS_OR_TEXT;
    if (m->delivery->syntax->known_by_name && !m->delivery->callable) {
        m->delivery->callable = json_object();
        vec_foreach (const callable, tool, &m->tools.callables)
            json_object_set_new(m->delivery->callable, tool->name, json_true());
    }
    *answer = m->tools.required    ? calls
              : form_is_json(form) ? GRAMMAR_CHOICE(b, calls, *answer)
                                   : text_or_calls(m, b, calls);
    return OK;
}

/* The message leaves out the blank line that may then come first. */
static bool follows_reasoning(const job_maker *m)
{
    return m->chat && m->job->reasoning.end_token >= 0;
}

/* Whether the grammar has to hold the reasoning too, since its tags are text. */
static bool holds_thought(const job_maker *m)
{
    return m->delivery->thought == THOUGHT_OPEN ||
           (m->delivery->thought == THOUGHT_MAY_OPEN &&
            (m->front->can.think_tags ||
             (m->tools.callables.n && m->delivery->syntax->known_by_name)));
}

/* `after` is the answer as it may follow reasoning. */
static grammar_part with_thought(const job_maker *m, grammar_builder *b, grammar_part answer,
                                 grammar_part after)
{
    grammar_part thought = grammar_text_without(b, span_of(THINK_END));
    after = GRAMMAR_SEQUENCE(b, thought, grammar_literal(b, span_of(THINK_END)), after);
    if (m->delivery->thought == THOUGHT_OPEN)
        return after;
    grammar_part space =
        grammar_repeat(b, grammar_literal(b, span_of(" ")), 0, m->delivery->trims_space);
    grammar_part start = grammar_literal(b, span_of(THINK_START));
    return GRAMMAR_CHOICE(b, GRAMMAR_SEQUENCE(b, space, start, after), answer);
}

static status compose(job_maker *m, const answer_form *form, grammar_builder *b, relaxation *r,
                      diag *err)
{
    grammar_part answer = 0;
    if (form->kind != FORM_FREE)
        TRY(field_within(form_part(b, form, &answer, err), err, "%s", form->field));
    if (m->tools.callables.n)
        TRY(add_calls(m, form, b, r, &answer, err));
    bool may_skip_a_line = m->chat && (form_is_json(form) || m->tools.required);
    if (holds_thought(m))
        answer = with_thought(m, b, answer,
                              may_skip_a_line ? grammar_after_reasoning(b, answer) : answer);
    else if (follows_reasoning(m) && may_skip_a_line)
        answer = grammar_after_reasoning(b, answer);
    return field_within(grammar_finish(b, answer, &m->job->grammar, err), err, "%s",
                        m->tools.callables.n ? "tools" : form->field);
}

/* A tool that is not strict is enforced as far as it can be. */
static status compose_relaxed(job_maker *m, const answer_form *form, diag *err)
{
    relaxation *r = relaxation_new();
    status s;
    bool again;
    do {
        grammar_builder *b = grammar_builder_new();
        s = compose(m, form, b, r, err);
        again = s != OK && relaxation_retry(r, b);
        grammar_builder_free(b);
    } while (again);
    if (s == OK)
        list_unenforced(m, r);
    relaxation_free(r);
    return s;
}

/* The model sees its tools, and must not begin a call. */
static status forbid_calls(job_maker *m, diag *err)
{
    if (!m->delivery->syntax->after_text)
        return OK; /* any JSON would look like one */
    grammar_builder *b = grammar_builder_new();
    status s = grammar_finish(b, callless_text_part(m, b), &m->job->grammar, err);
    grammar_builder_free(b);
    return s;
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
    shown->syntax = call_syntax_of(m->front->can.tools, !m->tools.required);
    TRY(form_read(m->body, m->context->policy, m->tools.callables.n, form, err));
    if (form->kind == FORM_FREE && !m->tools.callables.n)
        return m->tools.tools ? forbid_calls(m, err) : OK;
    TRY(check_tools_beside(m, form, err));
    TRY(check_stopping_beside(m, form, err));
    TRY(take_prefill(m, form, err));
    shown->constrained = form_is_exact(form);
    shown->expects_json = form_is_json(form) && !m->job->grammar_prefix.n;
    if (shown->constrained && shown->thought == THOUGHT_MAY_OPEN)
        shown->thought = THOUGHT_NONE; /* the form itself may spell the tags */
    span compiled = policy_grammar(m->context->policy, follows_reasoning(m));
    if (compiled.n && !holds_thought(m)) {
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
