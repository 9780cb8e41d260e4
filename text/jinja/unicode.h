/* Python's view of well-formed UTF-8: characters, their classes, case, trimming and searching. */
#pragma once

#include "base/unicode/characters.h"
#include "text/jinja/value.h"

void jinja_add_char(jinja_state *s, value *string, int32_t c);

size_t jinja_length(jinja_state *s, span text);
/* The byte offset of character `index`, which counts from the end if negative. Stops at the ends,
 * and reads only the characters that it passes. */
size_t jinja_offset(jinja_state *s, span text, int64_t index);

bool jinja_is_space(int32_t c);
bool jinja_is_letter(int32_t c);
bool jinja_is_digit(int32_t c);
bool jinja_is_alphanumeric(int32_t c);
bool jinja_is_printable(int32_t c);

typedef enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } text_side;

/* Strips the characters in `set`, or white space if that is NULL. */
span jinja_strip(jinja_state *s, span text, text_side side, const span *set);

/* The first or last place where `part` starts, or NULL. */
const char *jinja_find(jinja_state *s, span text, span part);
const char *jinja_find_last(jinja_state *s, span text, span part);

/* A list of the lines, as str.splitlines gives. */
value jinja_lines(jinja_state *s, span text, bool keep_ends);

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,       /* str.title: a word is a run of letters */
    CASE_TITLE_WORDS, /* the title filter: a word follows white space, a hyphen or a bracket */
} text_case;

value jinja_recase(jinja_state *s, span text, text_case to);
/* str.islower for CASE_LOWER, and str.isupper for CASE_UPPER. */
bool jinja_has_case(jinja_state *s, span text, text_case wanted);
