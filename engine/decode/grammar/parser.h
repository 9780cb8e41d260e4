/* Follows a grammar byte by byte, as a deterministic automaton that is built as it is walked.
 *
 * A place is one of Earley's item sets, so left recursion and ambiguity cost polynomial work. An
 * item names its callers by their content and not by a position, so places with the same future
 * are usually the same place, and a step taken once is a table look-up afterwards. What a place
 * means, and the work charged for it, depend only on the bytes that lead to it. */
#pragma once

#include "engine/decode/grammar/form.h"
#include "engine/decode/grammar/intern.h"

/* A place with more items and moves than this is too ambiguous to follow. It may only rise. */
enum { PARSER_MAX_PLACE_WORK = 1 << 16 };

typedef uint32_t place_id;

enum { PLACE_DEAD, PLACE_UNKNOWN, PLACE_START };

/* A path through one rule. */
typedef struct {
    uint32_t state;
    uint32_t callers; /* the calls that were made where the rule began */
    uint32_t left;    /* counted edges that it may still take */
} parser_item;

/* A character of `set` leads to `item`, which can still reach acceptance. */
typedef struct {
    uint32_t set;
    parser_item item;
} parser_move;

typedef struct {
    place_id *next; /* for each byte; NULL until the place is opened */
    uint32_t first_move, n_moves;
    uint32_t work;
    uint64_t visit; /* for whoever walks the places */
    bool accepts;
    bool mid_char;  /* its moves are those that the character's first bytes have left possible */
    bool overflows; /* too ambiguous: every byte leads back here */
} place;

typedef struct rule_calls rule_calls;

typedef struct {
    const form *form;
    VEC(place) places;
    VEC(parser_move) moves;
    word_list open;       /* the places that are */
    size_t n_opened;      /* ever */
    intern_table keys;    /* of the places */
    intern_table callers; /* sorted lists of (rule, item to resume) */
    /* Scratch space. */
    intern_table items;
    rule_calls *rules;
    word_list calls, call_links, key;
} parser;

/* Borrows a decoded form. */
parser parser_for(const form *f);
void parser_free(parser *p); /* the contents */

/* The memory that names its places, and the memory of the open ones. */
size_t parser_name_bytes(const parser *p);
size_t parser_open_bytes(const parser *p);
/* Closes every place if they take too much memory. Their ids stay good. */
void parser_trim(parser *p);

/* Works out what may follow. The result lasts until the next call on `p`, and its `next` until
 * parser_trim. */
place *parser_open(parser *p, place_id id);
/* Where `byte` leads; PLACE_DEAD if no text of the language goes that way. */
place_id parser_step(parser *p, place_id from, uint8_t byte);

/* A place from which the same texts of up to `horizon` bytes go on as from `id`, with the limits
 * that they cannot reach taken away. slack[rule] is the greatest `need` in the rule, or FORM_NEVER
 * to keep its limit. */
place_id parser_unlimit(parser *p, place_id id, const uint32_t *slack, size_t horizon);
