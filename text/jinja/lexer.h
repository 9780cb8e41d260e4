/* Cuts a template into tokens, as Jinja2 does with trim_blocks and lstrip_blocks. Comments and
 * the white space that tags strip are gone, and every line ends in \n. */
#pragma once

#include "text/jinja/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,   /* outside tags */
    TOKEN_SYMBOL, /* an operator or bracket, or one of {{ }} {% %} */
    TOKEN_NAME,
    TOKEN_LITERAL, /* a string or number */
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    int line;
    span text;
    value literal;
} jinja_token;

/* The last token is TOKEN_END. None points into `source`. */
const jinja_token *jinja_lex(jinja_state *s, span source);
