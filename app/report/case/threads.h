/* The conversations of a case so far, so that each message is shown once.
 *
 * A client sends the whole conversation with each request, and nothing else ties two requests
 * together. So the conversations are kept as a tree of messages' digests, and a request is compared
 * with it. Two messages are the same if they differ only in the space around their text, in the
 * layout of their calls' JSON, or in reasoning that the later one leaves out. */
#pragma once

#include "app/report/exchange.h"

/* Messages that follow one another in a request, and where they were before. Steps count from 1. */
typedef struct {
    size_t first, n;     /* in the request, from 0 */
    size_t step;         /* which has them too; 0 if they are new */
    size_t first_there;  /* their place in that step, whose answer follows its last message */
    bool ends_in_answer; /* the last of them is that step's answer */
    size_t choice;       /* which one, from 1; 0 if it had only one */
} stretch;

typedef enum {
    HISTORY_KEPT,
    HISTORY_REPEATED,        /* the request has just the messages of `step` */
    HISTORY_BRANCHED,        /* `step` went on from the same answer in another way */
    HISTORY_ANSWER_CHANGED,  /* where the answer of `step` should be, there is another */
    HISTORY_ANSWER_LEFT_OUT, /* or there is none */
    HISTORY_REWRITTEN,       /* it has the answer of `step`, after other messages than led to it */
} history_kind;

typedef struct {
    VEC(stretch) stretches; /* they cover the request, in order; the caller frees them */
    history_kind kind;
    size_t step;
    size_t place; /* the message at which that shows */
} history;

typedef struct threads threads;

threads *threads_new(void);
void threads_free(threads *t);

/* Compares a step's messages with those of earlier steps, and then remembers them and its answers.
 * Memory is bounded: when it is full, the earlier steps are forgotten. */
history threads_add(threads *t, size_t step, const exchange *e);

/* The first step that had this value, which is `step` if it is new. */
size_t threads_first_with(threads *t, size_t step, const char *name, const json_t *value);
