/* Reads UTF-8 text by characters, for the parsers of regular expressions and GBNF. */
#pragma once

#include "text/grammar/builder.h"

typedef struct {
    grammar_builder *b;
    span text;
    size_t at;
    int depth;
} scanner;

/* Text that is too long, or not UTF-8, fails the builder. */
scanner scanner_for(grammar_builder *b, span text);

/* True at the end, and once the builder has failed. */
bool scan_done(const scanner *s);
/* The next byte, or -1 if done. */
int scan_peek(const scanner *s);
/* Takes `word` if it comes next. */
bool scan_take(scanner *s, const char *word);
/* Each fails the builder if what it reads does not come next. */
void scan_expect(scanner *s, const char *word);
uint32_t scan_char(scanner *s);
uint32_t scan_hex(scanner *s, int fewest, int most);
/* Takes decimal digits, if there are any. */
bool scan_count(scanner *s, uint32_t *out);

/* Goes one group deeper; false past the limit. The caller lowers `depth` afterwards. */
bool scan_enter(scanner *s);
/* Fails the builder with `problem` and the place. */
void scan_fail(scanner *s, const char *problem);
