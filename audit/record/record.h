/* Records: in-toto statements about openings, as docs/spec/audit-format.md defines them. */
#pragma once

#include <jansson.h>

#include "audit/record/key.h"
#include "audit/record/opening.h"

typedef enum {
    RECORD_START,
    RECORD_ADMITTED,
    RECORD_RESULT,
    RECORD_POLICY,
    RECORD_REPLAY,
    RECORD_ERASURE,
    RECORD_HOLD,
    RECORD_CLOSE,
    RECORD_STANDING_HOLD,
    RECORD_EVENT,
    RECORD_KINDS,
} record_kind;

extern const char *const record_kind_names[RECORD_KINDS];

/* A step of a decision: a receipt, or an event. Users select, export, hold and erase these. */
static inline bool kind_is_step(record_kind kind)
{
    return kind == RECORD_RESULT || kind == RECORD_EVENT;
}

#define EVENT_PREFIX "event-" /* of an event's id, and of no other */
bool is_event_id(const char *id);

enum { RECORD_MAX_SUBJECTS = 8, RECEIPT_ID_MAX_BYTES = 63 };

/* All zeros is empty. */
typedef struct {
    record_kind kind;
    subject subjects[RECORD_MAX_SUBJECTS];
    size_t n_subjects;
    json_t *predicate; /* owned */

    /* From the predicate. `id` is "" unless the record is of a request, or an event. */
    const char *origin, *time, *id;
    uint64_t index;
} record;

/* Appends a statement up to its predicate. That follows as a JSON object, and then a closing brace.
 */
void statement_begin(buf *out, record_kind kind, const subject *subjects, size_t n_subjects);

/* Verifies the envelope, unless `key` is NULL, and then reads the bytes that were verified. A kind
 * or version that this release does not know is ERR_UNAVAILABLE; anything else wrong is
 * ERR_CHECK_FAILED. On failure `out` is empty. */
MUST_CHECK status record_read(span envelope, const public_key *key, record *out, diag *err);
void record_free(record *r); /* the contents */

/* The predicate's string `name`, or the string `inner` inside it; "" if there is none. */
const char *predicate_text(const json_t *predicate, const char *name, const char *inner);

/* The folders that a model is made of, from a predicate or a manifest: its `model`, or else that
 * one's `base` and `adapter`. */
typedef struct {
    const json_t *at[2];
    size_t n;
} model_parts;

model_parts model_parts_of(const json_t *predicate);

/* All that a search may know its model by: the `model`, and then any `base` and `adapter`. */
enum { MODEL_MAX_ALIASES = 3 };
size_t model_aliases(const json_t *predicate, const json_t *out[static MODEL_MAX_ALIASES]);

/* The `digest` of the adapter there; "" if there is none. */
const char *predicate_adapter(const json_t *predicate);

/* Reads the index of the record that the predicate's member `name` points to. */
bool record_link(const record *r, const char *name, uint64_t *index);

const subject *record_subject(const record *r, const char *name); /* or NULL */

/* Whether the opening belongs to the `admitted` record, and `r` only repeats its digest. */
bool record_inherits(const record *r, const subject *s);

/* Whether a member of an `admitted` predicate is provenance, which its result must repeat. */
bool is_provenance(const char *name);

/* ERR_CHECK_FAILED unless the record says that it is number `index` of the log `origin`. */
MUST_CHECK status record_check_place(const record *r, const char *origin, uint64_t index,
                                     diag *err);

/* ERR_CHECK_FAILED if an `interrupted` result or an event, which no replay checks, vouches for an
 * answer. */
MUST_CHECK status record_check_ending(const record *result, diag *err);

/* That too, and that `result` ends `admitted`, and repeats its subjects and provenance. */
MUST_CHECK status record_check_result(const record *result, const record *admitted, diag *err);

/* Finds the content in `bytes`. ERR_CHECK_FAILED unless they are the subject's opening. */
MUST_CHECK status subject_open(const subject *s, span bytes, span *content, diag *err);
