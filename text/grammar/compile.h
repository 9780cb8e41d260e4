/* Compiles schemas, regular expressions, choices and GBNF to the form that a job stores.
 *
 * Any thread may call; a builder belongs to one. A refusal is ERR_BAD_INPUT with a message that
 * names the keyword and its place; the caller fills in err->param. Each compile_* appends to
 * `out`. The limits are in text/grammar/limits.h. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"

status compile_schema(const json_t *schema, buf *out, diag *err);
/* The same, inside grammar_after_reasoning. */
status compile_schema_after_reasoning(const json_t *schema, buf *out, diag *err);

/* For composing a grammar from parts. A part may be used any number of times, within its builder.
 * Calls that return no status cannot fail: a limit that they pass is reported by grammar_finish.
 * After any refusal, the builder can only be freed. */
typedef struct grammar_builder grammar_builder;
typedef uint32_t grammar_part;

#define GRAMMAR_UNBOUNDED UINT32_MAX

grammar_builder *grammar_builder_new(void);
void grammar_builder_free(grammar_builder *b);

/* Takes these characters, which lie past the surrogates, out of every part but grammar_reserved's.
 * Call it before making any part. */
void grammar_reserve(grammar_builder *b, uint32_t low, uint32_t high);
grammar_part grammar_reserved(grammar_builder *b, uint32_t character);

grammar_part grammar_literal(grammar_builder *b, span bytes);
grammar_part grammar_sequence(grammar_builder *b, const grammar_part *parts, size_t n);
grammar_part grammar_choice(grammar_builder *b, const grammar_part *parts, size_t n);
grammar_part grammar_repeat(grammar_builder *b, grammar_part part, uint32_t min, uint32_t max);
/* `answer`, after the blank line that models may leave after their reasoning. */
grammar_part grammar_after_reasoning(grammar_builder *b, grammar_part answer);
/* Any UTF-8 text, the empty one too. */
grammar_part grammar_text(grammar_builder *b);
/* The same, less those that contain `marker`. */
grammar_part grammar_text_without(grammar_builder *b, span marker);
/* The same, less those that start with a match of `start`, which is made of literals. */
grammar_part grammar_text_avoiding(grammar_builder *b, grammar_part start, span marker);
/* A match of `pattern` as a whole, one of the choices, and a sentence of a GBNF grammar. */
grammar_part grammar_regex(grammar_builder *b, span pattern);
grammar_part grammar_choices(grammar_builder *b, const span *choices, size_t n);
grammar_part grammar_gbnf(grammar_builder *b, span text);
/* One JSON value that `schema` accepts, with no whitespace around it. `$ref`s are resolved within
 * `schema`. */
status grammar_schema(grammar_builder *b, const json_t *schema, grammar_part *out, diag *err);

/* How a call's arguments are written. All zeros is JSON; otherwise one member is set. */
typedef struct {
    /* As a list of parameters (text/grammar/parameters.h). */
    const struct parameter_list *parameters;
    /* In *terse* notation. That is JSON with no whitespace, whose strings are raw text between two
     * of this reserved character. A key may also be bare, and then runs to the first colon. Named
     * keys come in the order of the alphabet, whatever their case. */
    uint32_t quote;
} object_notation;

/* As grammar_schema, but values that are not objects are left out. */
status grammar_object(grammar_builder *b, const json_t *schema, object_notation as,
                      grammar_part *out, diag *err);

/* Appends the stored form of `root`. The builder must still be freed. */
status grammar_finish(grammar_builder *b, grammar_part root, buf *out, diag *err);

/* grammar_sequence and grammar_choice, of the parts listed. */
#define GRAMMAR_PARTS(...)                                                                         \
    (const grammar_part[]){__VA_ARGS__},                                                           \
        sizeof((const grammar_part[]){__VA_ARGS__}) / sizeof(grammar_part)
#define GRAMMAR_SEQUENCE(b, ...) grammar_sequence(b, GRAMMAR_PARTS(__VA_ARGS__))
#define GRAMMAR_CHOICE(b, ...) grammar_choice(b, GRAMMAR_PARTS(__VA_ARGS__))
