/* What a summary says in words, alike on a terminal and on the page. */
#pragma once

#include "app/report/table.h"
#include "base/json_read.h"

/* Appends "12 of 200 answers would change", and how many requests would be refused. */
void word_headline(buf *out, const json_t *summary);

/* Sentences on what the differences show, and what they do not. The caller frees the list. */
str_list word_claims(const json_t *summary);

/* Each is a table that the caller clears: what was changed and compared, as pairs; and the steps
 * that were skipped. */
table word_setting(const json_t *summary);
table word_skipped(const json_t *summary);

/* The groups of one of the summary's `by`, with its `others` last if that has any step. The caller
 * owns the array. */
json_t *groups_of(const json_t *breakdown);

/* Adds a cell of others' text, which may hold any bytes, and empties `text`. */
void add_text_cell(table *t, buf *text);
