#include "request/call_grammar.h"

#include "base/json_write.h"
#include "request/policy/field.h"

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

/* From the name to the end of the arguments. */
static status call_part(const job_maker *m, grammar_builder *b, relaxation *r, const callable *tool,
                        grammar_part *out, diag *err)
{
    grammar_part arguments = text_part(b, "{}");
    if (tool->parameters)
        TRY(field_within(tool->strict
                             ? grammar_schema(b, tool->parameters, true, &arguments, err)
                             : grammar_schema_relaxed(b, r, tool->parameters, &arguments, err),
                         err, "tools[%zu].function.parameters", tool->index));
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

status calls_part(const job_maker *m, grammar_builder *b, relaxation *r, grammar_part *out,
                  diag *err)
{
    const call_syntax *syntax = m->delivery->syntax;
    const tool_offer *tools = &m->tools;
    grammar_part each[TOOLS_MAX];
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
    return OK;
}

void list_unenforced(const job_maker *m, const relaxation *r)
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

grammar_part callless_text_part(const job_maker *m, grammar_builder *b)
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

void respell_call_markers(const job_maker *m)
{
    const call_syntax *syntax = m->delivery->syntax;
    for (size_t i = 0; i < COUNT_OF(syntax->markers) && syntax->markers[i]; i++) {
        span marker = span_of(syntax->markers[i]);
        int32_t token = tokenizer_find(m->front->tokenizer, marker);
        if (token >= 0 && token < m->front->model.vocab && vocab_is_special(m->front->vocab, token))
            respell(&m->job->respellings, token, marker, false);
    }
}

bool ends_inside_call(const call_syntax *syntax, span text)
{
    if (!syntax->after_text)
        return !syntax->known_by_name && memchr(text.at, '{', text.n);
    bool inside = false;
    for (; text.n; text = (span){text.at + 1, text.n - 1})
        inside = inside ? !span_starts_with(text, span_of(syntax->markers[1]))
                        : span_starts_with(text, span_of(syntax->markers[0]));
    return inside;
}
