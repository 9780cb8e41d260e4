/* The rules that a store's records must keep among themselves, applied in the order of writing:
 * one result for each admission, one content for each policy, no erasure under a hold, and an
 * unbroken chain of logs. Memory follows what is open, not what has been. */
#pragma once

#include "audit/verify/scan.h"

typedef struct {
    json_t *open; /* id to the position of its admission in `admissions` */
    VEC(struct open_admission) admissions;
    json_t *policies; /* id to digest */
    json_t *holds;    /* the ids under a hold */
    /* For each standing hold, the ids that it lists, and "" if its selector is there. */
    json_t *standing;
    json_t *closed; /* the origins that have a `close` record */
} history;

history history_new(void);
void history_free(history *h);

/* `content` is the state of the record's own openings. ERR_CHECK_FAILED if it breaks a rule. It may
 * take the record's contents, and leave it empty. */
MUST_CHECK status history_add(history *h, const source *src, record *r, content_state content,
                              audit_report *v, diag *err);

/* Call at the end. ERR_CHECK_FAILED if a request was left open in a closed log. */
MUST_CHECK status history_end(const history *h, audit_report *v, diag *err);

/* For a later verification: the place of an open admission; and all else that the rules need, which
 * the caller owns. history_restore takes that, once the admissions have been added again. */
record_place history_open_place(const history *h, const source *src, size_t which);
json_t *history_save(const history *h);
bool history_is_saved(const json_t *value);
void history_restore(history *h, const json_t *saved);
