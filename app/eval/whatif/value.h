/* What is compared of an answer: its text and calls, its chosen fields, the order of a ranking, or
 * the digests of its vectors. */
#pragma once

#include "app/eval/whatif/change.h"
#include "app/report/exchange.h"

typedef struct {
    json_t *exact; /* equal for answers that count as the same */
    json_t *shown; /* a row's `before` or `after`, where a missing field is null */
    bool has_any;  /* false only where fields were chosen, and it has none of them */
} compared_value;

/* `answers` are the choices of `output`, which is a parsed opening. */
compared_value value_of(const json_t *output, const utterance_list *answers,
                        const whatif_change *change);
void value_free(compared_value *v); /* the contents */

/* At the first place where two rankings differ, the new score's lead over the next. NaN for other
 * outputs, and at the last place. */
float ranking_margin(const json_t *before, const json_t *after);

/* Appends a shown value as people read it. */
void value_show(buf *out, const json_t *value);

/* A changed row's [from, to]: its two values where they are short, and otherwise a few words that
 * say what they are. The caller owns it. */
json_t *transition_of(const json_t *row);

/* Appends "approve → refuse". */
void transition_show(buf *out, const json_t *from, const json_t *to);
