/* What an index files a receipt or an event under, and what a filter looks up in it.
 *
 * A term is a 64-bit hash of one fact, such as "its policy is extract" or "its case is 4711".
 * Whatever a filter accepts, or finds ambiguous, has some term of each of the filter's clauses. The
 * converse does not hold, so the filter still has the last word. */
#pragma once

#include "audit/record/filter.h"
#include "base/mem.h"

/* Keys the terms that come from content. */
typedef struct {
    uint8_t bytes[16];
} term_key;

typedef VEC(uint64_t) term_list;

enum {
    /* In place of the terms of a record that cannot be read; and of those of a context that cannot
     * be read, or has more than TERMS_MAX_PER_CONTEXT. Each is in every clause that it may meet. */
    TERM_ANY_RECORD = 2,
    TERM_ANY_CONTEXT = 3,
    TERMS_MAX_PER_CONTEXT = 1024,
};

/* Such a term confirms a guess at the content, so it must be erased with it. */
static inline bool term_is_of_content(uint64_t term)
{
    return term & 1;
}

/* Both append, perhaps with repeats. A context from release 0.1.0 must have been lifted. */
void terms_of_predicate(const json_t *predicate, bool is_event, term_list *out);
void terms_of_context(const term_key *key, const json_t *context, term_list *out);

typedef VEC(term_list) term_clauses;

/* Those that usually narrow most come first. Times and ids give none. */
term_clauses clauses_of_filter(const term_key *key, const audit_filter *filter);
void term_clauses_free(term_clauses *clauses);
