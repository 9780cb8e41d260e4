/* The case file: a page around the steps of a story. */
#pragma once

#include "app/report/case/story.h"

typedef struct {
    const char *title;
    table notes; /* the account of what was selected */
    VEC(step_gist) steps;
    size_t failed, unchecked; /* the steps that did not verify, and that could not be */
    uint64_t unsearched;      /* erased receipts that a selection by reference may have missed */

    bool was_replayed;
    size_t matched, mismatched;
    diag replay_ending;
} case_page;

void case_page_free(case_page *p); /* the contents */

/* The story's sheet holds the steps. */
void case_page_write(const case_page *p, const story *s, buf *out);
