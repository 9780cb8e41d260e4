/* Follows one choice's text, to say when a job's text budget forces a token. This is frozen; see
 * "From tokens to a choice" in docs/spec/arithmetic.md. */
#pragma once

#include "engine/job/job.h"

typedef struct {
    const text_budget *rule;
    buf text;
    VEC(size_t) ends;            /* of each token's text */
    size_t opened_at, closed_at; /* the tokens up to and with each tag, or SIZE_MAX */
} budget_watch;

/* Borrows `rule`, which may be no budget. */
budget_watch budget_watch_for(const text_budget *rule);
void budget_watch_free(budget_watch *w); /* the contents */

/* Takes the text of the next token, where there is a budget. */
void budget_watch_push(budget_watch *w, span text);
/* Keeps the first `length` tokens. */
void budget_watch_truncate(budget_watch *w, size_t length);

/* The token that must follow `output`, the tokens taken so far; or -1. */
int32_t budget_watch_forced(const budget_watch *w, const token_list *output);
