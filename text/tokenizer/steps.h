/* What happens to text before the model sees it. A normalizer or a pre-tokenizer is read into a
 * list of a few kinds of step, each of which rewrites a piece of text or splits it. */
#pragma once

#include <jansson.h>

#include "text/tokenizer/bert.h"
#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/pattern.h"

enum {
    STEPS_MAX = 16,
    STEP_MAX_TEXT = 16, /* bytes that a step looks for, or puts in */
    /* How many times longer a list can make text, prefixes aside. A charsmap is not counted: a list
     * has one at most, and what that makes has at most TOKENIZER_MAX_TEXT bytes. */
    STEPS_MAX_GROWTH = 6,
};

typedef enum {
    STEP_NFC,
    STEP_BERT,
    STEP_CHARSMAP,
    STEP_STRIP,      /* takes white space off the ends */
    STEP_PREFIX,     /* puts `text` in front */
    STEP_REPLACE,    /* puts `text` in the place of each `target`, or match of `pattern` */
    STEP_BYTE_LEVEL, /* writes each byte as its character in the byte-level alphabet */
    STEP_SPLIT,      /* into the matches of `pattern`, and the gaps between them */
} step_kind;

typedef struct {
    char at[STEP_MAX_TEXT];
    size_t n;
} step_text;

typedef struct {
    step_kind kind;
    step_text text, target;
    bool unless_present, only_at_start; /* of a prefix */
    pattern *pattern;
    bool drops_matches, drops_gaps; /* of a split */
    bool joins_matches;             /* likewise: each goes with the gap before it */
    bool strips_left, strips_right;
    bert_options bert;
    charsmap *charsmap;
} text_step;

/* All zeros leaves text as it is. Immutable once read. */
typedef struct {
    text_step at[STEPS_MAX];
    size_t n;
} step_list;

/* Each fills an empty list from that member of a tokenizer.json, which may be NULL. A normalizer
 * never splits. */
status steps_read_normalizer(const json_t *json, step_list *out, diag *err);
status steps_read_pre_tokenizer(const json_t *json, step_list *out, diag *err);
void steps_free(step_list *steps);

/* Receives pieces in order, none of them empty. A piece lasts until the call returns. */
typedef status piece_sink(void *context, piece p, diag *err);

/* One thread's passes through a list. Set the first three members, and zero the rest. */
typedef struct {
    const step_list *steps;
    piece_sink *sink;
    void *context;
    rewriting rewritten[STEPS_MAX];
} step_runner;

/* Takes `p` through the steps. Stops at the sink's first failure, and returns it. */
status steps_run(step_runner *r, piece p, diag *err);
void step_runner_free(step_runner *r);
