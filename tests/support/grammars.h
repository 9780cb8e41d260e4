/* Whole grammars from one notation each. Each appends to `out`. */
#pragma once

#include "text/grammar/compile.h"

static inline status finish_grammar(grammar_builder *b, grammar_part root, buf *out, diag *err)
{
    status s = grammar_finish(b, root, out, err);
    grammar_builder_free(b);
    return s;
}

static inline status compile_regex(span pattern, buf *out, diag *err)
{
    grammar_builder *b = grammar_builder_new();
    return finish_grammar(b, grammar_regex(b, pattern), out, err);
}

static inline status compile_choices(const span *choices, size_t n, buf *out, diag *err)
{
    grammar_builder *b = grammar_builder_new();
    return finish_grammar(b, grammar_choices(b, choices, n), out, err);
}

static inline status compile_gbnf(span text, buf *out, diag *err)
{
    grammar_builder *b = grammar_builder_new();
    return finish_grammar(b, grammar_gbnf(b, text), out, err);
}
