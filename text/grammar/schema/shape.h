/* The algebra that schemas are compiled in.
 *
 * A term names a set of JSON values: a subschema, a constant, an intersection or a complement. Its
 * shape spells that set out one level deep, as a union of cases for each type. The values inside a
 * case are terms again, worked out only when asked for, which is how recursion ends. Intersection,
 * union and difference of shapes are exact, so `not` and `oneOf` are. */
#pragma once

#include "text/grammar/schema/keywords.h"
#include "text/grammar/schema/language.h"
#include "text/grammar/schema/waivers.h"

typedef uint32_t term;

enum { TERM_ANY, TERM_NONE };

typedef struct {
    span name;
    term value; /* with every key rule that covers the name */
    bool required;
    bool declared; /* by `properties`, which gives it its place in the order */
} member;

typedef struct {
    const dfa *keys;
    term value;
} key_rule;

/* From `min` to `max` of the items from index `from` on are `value`s. */
typedef struct {
    uint32_t from;
    term value;
    uint32_t min, max;
} tally;

/* Strings, arrays or objects that meet all of these. It uses the fields of its own kind. */
typedef struct {
    uint32_t min, max; /* characters, items or members */

    language text;

    VEC(term) prefix;
    term rest;
    VEC(tally) tallies;
    origin unique; /* if items must differ */

    VEC(member) members;
    VEC(key_rule) rules;     /* every member with such a key has such a value */
    VEC(key_rule) witnesses; /* some member does */
    origin counted;          /* what set `min` */
} shape_case;

typedef VEC(const shape_case *) case_list;

enum { HAS_NULL = 1, HAS_TRUE = 2, HAS_FALSE = 4, HAS_ALL_CONSTANTS = 7 };

typedef struct {
    unsigned constants;
    language numbers;
    case_list cases[CASE_KINDS];
} shape;

typedef enum { OF_SCHEMA, OF_CONSTANT, OF_ALL, OF_COMPLEMENT } term_kind;

typedef struct {
    term_kind kind;
    const json_t *json;
    word_span inside;
    const shape *shape; /* once known */
    bool busy;
} term_entry;

typedef struct algebra algebra;

/* The shape of a subschema that is an object. The algebra itself knows no keyword's meaning. */
typedef shape schema_meaning(algebra *a, const json_t *schema);

/* One schema being compiled. */
struct algebra {
    grammar_builder *b;
    schema_meaning *meaning;
    document document;
    VEC(term_entry) terms;
    intern_table intersections;
    int depth, peeks;
    bool stalled; /* a peek has met a shape that is still being worked out */
    bool blamed;  /* the builder's failure names its keyword */

    waivers *waivers; /* NULL if every keyword must be enforced */
    origin applying;  /* the innermost keyword at work */
    size_t billed;    /* the steps that have been put down to some keyword */
};

/* terms.c */

/* Opens the document. `w` may be NULL. False if there is nothing more to do with it. */
bool algebra_begin(algebra *a, grammar_builder *b, const json_t *root, schema_meaning *meaning,
                   waivers *w);
void algebra_free(algebra *a); /* the contents */

term term_of_schema(algebra *a, const json_t *schema);
term term_and(algebra *a, term x, term y);
term term_not(algebra *a, term x);
/* The subschema that a term comes from, or the first of them; NULL if none. */
const json_t *term_schema(const algebra *a, term t);
/* Exactly these values. */
shape shape_of_constants(algebra *a, const json_t *const *values, size_t n);

/* faults.c */

/* Whether results have stopped meaning anything. */
bool algebra_halted(const algebra *a);

/* Work that one keyword answers for lies between algebra_attempt and algebra_settle. */
typedef struct {
    size_t work, billed;
    bool too_late; /* the builder had failed already */
} attempt;

attempt algebra_attempt(const algebra *a);
/* Whether the work succeeded. If not, either the builder's message now names a keyword, which is
 * this one unless an inner attempt named another, or this one is waived and the builder goes on. */
bool algebra_settle(algebra *a, attempt begun, origin cause);
/* An attempt that fails at once. */
void algebra_refuse(algebra *a, origin cause, const char *why);
/* Tells what the keywords up to this one leave, so that one that leaves nothing can be waived. */
void algebra_note_result(algebra *a, origin keyword, const shape *s);

waiver_extent algebra_waived(algebra *a, origin keyword);
/* Records that a keyword leaves out a part of its work. False if it may not. */
bool algebra_waive_part(algebra *a, origin keyword, const char *why);
/* Whether waivers have let its shape take in values that it refuses. Such a shape is never to be
 * taken away from another, or valid values would go with it. */
bool algebra_is_loose(const algebra *a, const json_t *schema);

/* shape.c */

/* Every value of its kind. Copy it to make another case. */
extern const shape_case any_case;

shape shape_all(void);
shape shape_none(void);
/* Every value, except that those of `kind` must be in `c`. */
shape shape_where(algebra *a, case_kind kind, shape_case c);
void shape_add_case(algebra *a, shape *s, case_kind kind, shape_case c);
bool shape_is_empty(const shape *s);
shape shape_or(algebra *a, shape x, shape y);
/* Adds `c`, which may be NULL, to a union that is being built. */
void case_list_add(algebra *a, case_list *list, case_kind kind, const shape_case *c);

/* cases.c */

term case_item(const shape_case *c, size_t index);
/* Cases whose union is all that is outside `c`. */
case_list case_violations(algebra *a, const shape_case *c);

/* intersect.c */

shape term_shape(algebra *a, term t);
shape shape_and(algebra *a, shape x, shape y);
shape shape_minus(algebra *a, shape x, shape y);
