/* Order and membership of values, as in Python. */
#pragma once

#include "text/jinja/value.h"

typedef enum { CMP_EQ, CMP_NE, CMP_LT, CMP_LE, CMP_GT, CMP_GE, CMP_IN, CMP_NOT_IN } comparison;

/* Fails where Python has no answer, as for 1 < "a". */
bool jv_compare(jinja_state *s, comparison how, value a, value b);

/* Sorts stably by `key`. */
void jv_sort(jinja_state *s, dict_entry *entries, size_t n, bool reverse);
