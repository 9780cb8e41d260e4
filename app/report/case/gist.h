/* A step in brief, for the table that opens a case file. */
#pragma once

#include "app/report/case/sheet.h"
#include "app/report/exchange.h"

enum { GIST_CHARACTERS = 70 };

/* The buffers hold others' text. */
typedef struct {
    const char *title, *verdict;
    tone tone;
    const char *notice; /* what is unusual about it, or NULL */
    buf time, asked, answered;
    bool is_event, is_erased;
} step_gist;

void step_gist_free(step_gist *g); /* the contents */

/* Each appends an excerpt, with an object's members as "name: value". `value` may be NULL. */
void gist_of_value(buf *out, const json_t *value);
void gist_of_speech(buf *out, const utterance *u);
