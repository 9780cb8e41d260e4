/* The filters, tests, methods and global functions, each a row in a table. */
#pragma once

#include "text/jinja/value.h"

typedef struct builtin builtin;

typedef struct {
    value self;      /* what is filtered or tested, or the method's owner */
    const value *at; /* the positional arguments */
    size_t n;
    dict *named; /* or NULL */
    const builtin *callee;
} arguments;

struct builtin {
    const char *name;
    /* NULL for a method that Python has and this interpreter lacks. */
    value (*run)(jinja_state *s, const arguments *a);
    /* The parameters' names, such as "old new count". `run` finds each in its place in a->at,
     * V_ABSENT if it was not given. With NULL, `run` gets the arguments as they came. */
    const char *parameters;
    int required;
    int variant; /* tells apart the rows that share a `run` */
};

enum { METHOD_MUTATES = -1 }; /* the variant of append, pop and the like */

/* Each table ends in a row without a name. */
extern const builtin jinja_text_filters[], jinja_number_filters[], jinja_tests[], jinja_globals[],
    jinja_string_methods[], jinja_dict_methods[], jinja_list_methods[], jinja_loop_methods[];

/* Each returns NULL for a name that it does not know. */
const builtin *jinja_find_builtin(const builtin *table, span name);
const builtin *jinja_find_filter(span name);
const builtin *jinja_find_method(value owner, span name);

/* Finds a test or a filter, and refuses an unknown name. */
const builtin *jinja_require(jinja_state *s, span name, bool is_test);

value jinja_invoke(jinja_state *s, const builtin *callee, arguments a);

/* For the files that define the rows. */

/* The str of a->self. Refuses markup, whose own methods escape their arguments. */
span jinja_subject(jinja_state *s, const arguments *a);
/* The positional arguments. */
sequence jinja_positional(const arguments *a);

/* Those that are both a filter and a string method. */
value jinja_run_strip(jinja_state *s, const arguments *a);
value jinja_run_recase(jinja_state *s, const arguments *a);
value jinja_run_pad(jinja_state *s, const arguments *a);
/* At most `count` times, if that is given and not negative. */
value jinja_replace(jinja_state *s, span text, span old, span replacement, value count);
