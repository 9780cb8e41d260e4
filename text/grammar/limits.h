/* What the grammar compilers refuse. The stored form has limits of its own, in form.h. */
#pragma once

enum {
    /* Time, as steps that are the same on every machine, and memory with it. */
    GRAMMAR_MAX_WORK = 60 * 1000 * 1000,
    GRAMMAR_MAX_TEXT = 1 << 20,   /* bytes of a regular expression, GBNF, or all choices */
    GRAMMAR_MAX_NESTING = 100,    /* groups inside groups */
    GRAMMAR_MAX_PART_DEPTH = 512, /* parts inside parts */
    GRAMMAR_MAX_DFA_STATES = 1 << 18,
    SCHEMA_MAX_VALUES = 200 * 1000,    /* JSON values in one schema */
    SCHEMA_MAX_CHAIN = 128,            /* schemas that apply to one value, through one another */
    SCHEMA_MAX_CASES = 1024,           /* alternatives for one value of one type */
    SCHEMA_MAX_TALLIES = 4,            /* `contains`, and negated `items`, on one array */
    SCHEMA_MAX_WITNESSES = 32,         /* negated key rules on one object */
    SCHEMA_MAX_DIVISOR = 10 * 1000,    /* `multipleOf`, read without its point */
    SCHEMA_MAX_DIGITS = 5000,          /* a number's spelling, and its exponent */
    SCHEMA_MAX_LISTED_BYTES = 4 << 20, /* of the list of keywords that are not enforced */
};
