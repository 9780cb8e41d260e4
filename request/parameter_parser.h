/* Turns a growing list of parameters (text/grammar/parameters.h) into a JSON object. What it writes
 * only grows, and does not depend on where the text was cut. */
#pragma once

#include "text/grammar/parameters.h"

typedef enum { BEFORE_PARAMETER, IN_PARAMETER_KEY, IN_PARAMETER_VALUE } parameter_state;

/* Set the first two members, and zero the rest. */
typedef struct {
    const parameter_form *form;
    const parameter_readings *readings;
    parameter_state state;
    size_t start; /* of the key or the value */
    size_t sent;  /* the bytes of the value that are written */
    bool quoted;  /* a string's opening quote is written */
    value_reader value;
} parameter_parser;

/* Reads `answer`, which is all of it so far in whole characters, from *at, and moves that on.
 * `json` starts empty. Returns true once the list has ended. */
bool parameter_parser_read(parameter_parser *p, span function, span answer, size_t *at, buf *json);
