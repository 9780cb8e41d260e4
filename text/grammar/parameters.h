/* An object that is written as a list of parameters, as some models write a call's arguments: each
 * key and each string is raw text, and any other value is JSON (docs/reference/tools.md).
 *
 * A text such as `5` could be either. So the compiler gives each key a *reading*: the texts that
 * are JSON there. It lets no string be one of them and no other value be anything else, and a
 * parser asks the same reading. */
#pragma once

#include "text/grammar/compile.h"

/* Each parameter is `open`, its key, `middle`, its value, `close` and `after`; then comes `end`.
 * All are ASCII. The first character of `middle`, and that of `close`, is nowhere else in it. */
typedef struct {
    const char *open, *middle, *close, *after, *end;
    const char *empty_close; /* may stand for `close` after an empty string */
    bool python_words;       /* a whole value may also be True, False or None */
} parameter_form;

/* The readings of the functions in one grammar. They outlive its builder, and once it is finished
 * any thread may ask them. */
typedef struct parameter_readings parameter_readings;

parameter_readings *parameter_readings_new(void);
void parameter_readings_free(parameter_readings *r);
size_t parameter_readings_bytes(const parameter_readings *r); /* roughly; 0 for NULL */

/* How to write one function's parameters, and where their readings go. */
typedef struct parameter_list {
    const parameter_form *form; /* the same throughout a builder */
    parameter_readings *readings;
    const char *function;
} parameter_list;

typedef enum { VALUE_UNDECIDED, VALUE_STRING, VALUE_JSON } value_kind;

/* Follows one value as it grows. */
typedef struct {
    const struct dfa *reading;
    uint32_t state;
    size_t at;
    value_kind kind;
} value_reader;

/* Under a function that was not compiled, every value is a string. */
value_reader value_reader_for(const parameter_readings *r, span function, span key);
/* `text` is all of the value so far, in whole characters. A kind that is decided stays, and that
 * of a `whole` value is decided. */
value_kind value_read(value_reader *v, span text, bool whole);
