#include "request/call_grammar.h"

#include "base/json_field.h"
#include "base/json_write.h"

enum { MOST_BLANKS = 16 }; /* in one place in a call */

static grammar_part text_part(grammar_builder *b, const char *text)
{
    return grammar_literal(b, span_of(text));
}

grammar_builder *call_grammar_builder(const job_maker *m)
{
    grammar_builder *b = grammar_builder_new();
    if (m->delivery->has_marks)
        grammar_reserve(b, FIRST_MARK, LAST_MARK);
    return b;
}

/* For a character of a pattern that stands for something else. */
static grammar_part stand_in_part(grammar_builder *b, const char *at, uint32_t most_blanks)
{
    if (*at == MARK_LEAD)
        return grammar_reserved(b, mark_character(at));
    if (*at == CALL_ALNUM)
        return grammar_regex(b, span_of("[0-9A-Za-z]"));
    grammar_part space = text_part(b, " "), newline = text_part(b, "\n");
    return grammar_repeat(b, GRAMMAR_CHOICE(b, space, newline), 0, most_blanks);
}

static grammar_part pattern_part(grammar_builder *b, const char *pattern, uint32_t most_blanks)
{
    const char *odd = strpbrk(pattern, (const char[]){CALL_BLANKS, CALL_ALNUM, MARK_LEAD, 0});
    if (!odd)
        return text_part(b, pattern);
    grammar_part before = grammar_literal(b, (span){pattern, (size_t)(odd - pattern)});
    grammar_part middle = stand_in_part(b, odd, most_blanks);
    const char *rest = odd + (*odd == MARK_LEAD ? MARK_BYTES : 1);
    return GRAMMAR_SEQUENCE(b, before, middle, pattern_part(b, rest, most_blanks));
}

static grammar_part any_part(grammar_builder *b, pattern_list patterns, uint32_t most_blanks)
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
    object_notation as = {.parameters = list.form ? &list : NULL};
    if (m->delivery->syntax->quote)
        as.quote = mark_character(m->delivery->syntax->quote);
    return tool->strict ? grammar_object(b, schema, as, out, err)
                        : grammar_object_relaxed(b, r, schema, as, out, err);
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

/* Lets the grammar take the syntax's markers where they are special tokens. */
static void respell_call_markers(const job_maker *m)
{
    const call_syntax *syntax = m->delivery->syntax;
    for (size_t i = 0; i < COUNT_OF(syntax->markers) && syntax->markers[i]; i++) {
        int32_t token = front_end_token(m->front, syntax->markers[i]);
        if (token >= 0 && vocab_is_special(m->front->vocab, token))
            respell(&m->job->respellings, token, span_of(syntax->markers[i]), false);
    }
}

static void ready_for_calls(job_maker *m)
{
    delivery *shown = m->delivery;
    respell_call_markers(m);
    shown->calls = CALLS_OR_TEXT;
    parameter_readings_free(shown->readings); /* an earlier try's */
    shown->readings = shown->syntax->parameters ? parameter_readings_new() : NULL;
    if (shown->syntax->known_by_name && !shown->callable) {
        shown->callable = json_object();
        vec_foreach (const callable, tool, &m->tools.callables)
            json_object_set_new(shown->callable, tool->name, json_true());
    }
}

/* A budget lets only the first message be reasoning. A model that begins more must not be left with
 * a call as the one way on, so no call may then start as reasoning does. */
static grammar_part open_part(const job_maker *m, grammar_builder *b)
{
    const call_syntax *syntax = m->delivery->syntax;
    if (!syntax->channels || maker_thinking_budget(m) < 0)
        return any_part(b, syntax->opens, MOST_BLANKS);
    const char *thought = syntax->channels->thought, *kept[CALL_SPELLINGS] = {0};
    for (size_t i = 0, n = 0; i < CALL_SPELLINGS && syntax->opens[i]; i++)
        if (strncmp(syntax->opens[i], thought, strlen(thought) - MARK_BYTES) != 0)
            kept[n++] = syntax->opens[i];
    return any_part(b, kept, MOST_BLANKS);
}

status call_grammar_calls(job_maker *m, grammar_builder *b, relaxation *r, grammar_part *out,
                          diag *err)
{
    const call_syntax *syntax = m->delivery->syntax;
    const tool_offer *tools = &m->tools;
    grammar_part each[TOOLS_MAX];
    ready_for_calls(m);
    for (size_t i = 0; i < tools->callables.n; i++)
        TRY(call_part(m, b, r, &tools->callables.at[i], &each[i], err));
    grammar_part open = open_part(m, b);
    grammar_part named = grammar_choice(b, each, tools->callables.n);
    grammar_part close = any_part(b, syntax->closes, MOST_BLANKS);
    *out = GRAMMAR_SEQUENCE(b, open, named, close);
    if (syntax->known_by_name)
        *out = GRAMMAR_SEQUENCE(b, grammar_repeat(b, text_part(b, syntax->trigger), 0, 1), *out);
    if (syntax->between && allows_several_calls(m)) {
        grammar_part another = *out;
        if (syntax->reopens[0])
            another = GRAMMAR_SEQUENCE(b, any_part(b, syntax->reopens, MOST_BLANKS), named, close);
        another = GRAMMAR_SEQUENCE(b, text_part(b, syntax->between), another);
        *out = GRAMMAR_SEQUENCE(b, *out, grammar_repeat(b, another, 0, GRAMMAR_UNBOUNDED));
    }
    if (syntax->ending)
        *out = GRAMMAR_SEQUENCE(b, *out, text_part(b, syntax->ending));
    if (syntax->trailing)
        *out = GRAMMAR_SEQUENCE(b, *out, grammar_repeat(b, text_part(b, syntax->trailing), 0, 1));
    return OK;
}

void call_grammar_list_unenforced(const job_maker *m, const relaxation *r)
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

grammar_part call_grammar_text(const job_maker *m, grammar_builder *b)
{
    const call_syntax *syntax = m->delivery->syntax;
    if (syntax->marks[0])
        return grammar_text(b);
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

grammar_part call_grammar_thought(const job_maker *m, grammar_builder *b, grammar_part answer,
                                  grammar_part after, grammar_part calls)
{
    const delivery *d = m->delivery;
    const char *call = delivery_call_in_thought(d), *barred = call ? call : d->tags->end;
    grammar_part text =
        *barred == MARK_LEAD ? grammar_text(b) : grammar_text_without(b, span_of(barred));
    after = GRAMMAR_SEQUENCE(b, pattern_part(b, d->tags->end, 0), after);
    after = GRAMMAR_SEQUENCE(b, text, call ? GRAMMAR_CHOICE(b, after, calls) : after);
    if (d->thought == THOUGHT_OPEN)
        return after;
    grammar_part space = grammar_repeat(b, text_part(b, " "), 0, d->trims_space);
    grammar_part start = pattern_part(b, d->tags->start, 0);
    return GRAMMAR_CHOICE(b, GRAMMAR_SEQUENCE(b, space, start, after), answer);
}

/* From the end of one message's text to the next one's header. */
static grammar_part next_message_part(grammar_builder *b, const channel_syntax *channels)
{
    grammar_part end = pattern_part(b, channels->end, 0);
    return GRAMMAR_SEQUENCE(b, end, pattern_part(b, channels->start, 0));
}

static grammar_part message_part(grammar_builder *b, const channel_syntax *channels,
                                 const char *header)
{
    grammar_part head = pattern_part(b, header, 0), text = grammar_text(b);
    return GRAMMAR_SEQUENCE(b, head, text, next_message_part(b, channels));
}

grammar_part call_grammar_channels(const job_maker *m, grammar_builder *b,
                                   const grammar_part *answer, const grammar_part *calls,
                                   bool free_text)
{
    const channel_syntax *channels = m->delivery->syntax->channels;
    if (m->delivery->in_answer)
        return answer ? *answer : GRAMMAR_SEQUENCE(b, next_message_part(b, channels), *calls);
    grammar_part lasts[2], others[2], turn[4];
    size_t n_lasts = 0, n_others = 0, n = 0;
    if (answer)
        lasts[n_lasts++] = GRAMMAR_SEQUENCE(b, any_part(b, channels->answers, 0), *answer);
    if (calls)
        lasts[n_lasts++] = *calls;
    turn[n++] = pattern_part(b, maker_channel_start(m), 0);
    grammar_part thought = message_part(b, channels, channels->thought);
    turn[n++] = grammar_repeat(b, thought, 0, 1);
    /* These start as a call does, so to forbid one would force a call on a model that began it. */
    if (answer && calls && maker_thinking_budget(m) < 0)
        others[n_others++] = thought;
    if (calls && free_text)
        others[n_others++] = message_part(b, channels, channels->preamble);
    if (n_others)
        turn[n++] = grammar_repeat(b, grammar_choice(b, others, n_others), 0, GRAMMAR_UNBOUNDED);
    turn[n++] = grammar_choice(b, lasts, n_lasts);
    return grammar_sequence(b, turn, n);
}
