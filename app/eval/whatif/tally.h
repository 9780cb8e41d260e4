/* Counting a report's rows: in all, by transition, and the same for each value of some references.
 * Its memory is bounded, whatever the number of rows. */
#pragma once

#include "base/json_read.h"
#include "base/mem.h"

/* Of one reference's values; and of transitions, in all and under all of one reference's values. */
enum { WHATIF_MAX_TALLIED = 10000 };

typedef struct whatif_tally whatif_tally;

/* Copies the keys to tally by. */
whatif_tally *whatif_tally_new(const str_list *keys);
void whatif_tally_free(whatif_tally *t); /* accepts NULL */

void whatif_tally_add(whatif_tally *t, const json_t *row);

/* Sets the members of a report that follow from its rows. */
void whatif_tally_write(const whatif_tally *t, json_t *summary);

/* One of the counts in such a report, or in a part of it. */
size_t count_in(const json_t *object, const char *key);
