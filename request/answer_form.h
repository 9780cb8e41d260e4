/* The form that a request, or its policy, asks the answer to have (docs/reference/tools.md). */
#pragma once

#include "request/policy/policy.h"
#include "text/grammar/compile.h"

typedef enum { FORM_FREE, FORM_SCHEMA, FORM_REGEX, FORM_CHOICE, FORM_GBNF, FORM_OBJECT } form_kind;

typedef struct {
    form_kind kind;
    const char *field; /* the request field that asked for it */
    json_t *value;     /* owned */
} answer_form;

/* `calls` says that the request lets the model call a tool. `out` starts as all zeros, and its
 * value is the caller's to free even after a refusal. */
status form_read(const json_t *body, const policy *p, bool calls, answer_form *out, diag *err);

bool form_is_json(const answer_form *form);
/* Whether it says what every byte must be, white space too. */
bool form_is_exact(const answer_form *form);

/* The answers that have a form other than FORM_FREE. */
status form_part(grammar_builder *b, const answer_form *form, grammar_part *out, diag *err);
