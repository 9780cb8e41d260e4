#include "text/grammar/compile.h"

#include "text/grammar/parts.h"
#include "text/grammar/regex.h"
#include "text/grammar/scanner.h"

static grammar_part part_of_dfa(grammar_builder *b, const dfa *d)
{
    return part_new(b, PART_CALL, dfa_rule(b, d));
}

grammar_part grammar_after_reasoning(grammar_builder *b, grammar_part answer)
{
    return GRAMMAR_SEQUENCE(b, grammar_repeat(b, grammar_literal(b, span_of("\n")), 0, 2), answer);
}

grammar_part grammar_text(grammar_builder *b)
{
    return part_of_dfa(b, &dfa_all);
}

static grammar_part texts_unmatched(grammar_builder *b, grammar_part expression)
{
    return part_of_dfa(b, dfa_minus(b, &dfa_all, regex_anywhere(b, expression)));
}

grammar_part grammar_text_without(grammar_builder *b, span marker)
{
    return texts_unmatched(b, grammar_literal(b, marker));
}

grammar_part grammar_text_avoiding(grammar_builder *b, grammar_part start, span marker)
{
    grammar_part anchored = GRAMMAR_SEQUENCE(b, part_new(b, PART_AT_START, 0), start);
    return texts_unmatched(b, GRAMMAR_CHOICE(b, anchored, grammar_literal(b, marker)));
}

static status compile(const json_t *schema, bool after_reasoning, buf *out, diag *err)
{
    grammar_builder *b = grammar_builder_new();
    grammar_part root;
    status s = grammar_schema(b, schema, &root, err);
    if (s == OK)
        s = grammar_finish(b, after_reasoning ? grammar_after_reasoning(b, root) : root, out, err);
    grammar_builder_free(b);
    return s;
}

status compile_schema(const json_t *schema, buf *out, diag *err)
{
    return compile(schema, false, out, err);
}

status compile_schema_after_reasoning(const json_t *schema, buf *out, diag *err)
{
    return compile(schema, true, out, err);
}

grammar_part grammar_regex(grammar_builder *b, span pattern)
{
    return part_of_dfa(b, regex_whole(b, regex_parse(b, pattern)));
}

grammar_part grammar_choices(grammar_builder *b, const span *choices, size_t n)
{
    span_list texts = {0};
    size_t bytes = 0;
    for (size_t i = 0; i < n && !builder_failed(b); i++) {
        list_push(b, &texts, scanner_for(b, choices[i]).text);
        if ((bytes += choices[i].n) > GRAMMAR_MAX_TEXT)
            builder_fail(b, "the choices are longer than the limit of %d bytes", GRAMMAR_MAX_TEXT);
    }
    return part_of_dfa(b, dfa_of_texts(b, &texts));
}
