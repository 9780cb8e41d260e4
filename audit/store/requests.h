/* The life of a request in the log: one `admitted`, then exactly one `result`, in the same log.
 * A call that takes an appender is inside its transaction. */
#pragma once

#include "audit/store/appender.h"

/* What a result repeats of its `admitted` record. */
typedef struct {
    char id[RECEIPT_ID_MAX_BYTES + 1];
    buf provenance;    /* JSON members; the owner frees it */
    digest_text model; /* its model.digest, until it is admitted */
    record_place place;
    time_text time;
    subject subjects[RECORD_MAX_SUBJECTS];
    size_t n_subjects;
    term_list terms; /* of its receipt, or none if they are not known; the owner frees them */
} admission;

/* Reads the fields that a caller gives a record: a JSON object with none of the log's own members,
 * or nothing. The caller owns *out, even on failure. */
status fields_parse(span text, json_t **out, diag *err);

/* Appends those members of `object` that are provenance, and that `except` does not have. */
void members_add_provenance(buf *out, json_t *object, const json_t *except);

/* What one of a request's records adds. All of it is borrowed. */
typedef struct {
    const char *ending; /* for a result, as are `fields`, which are JSON members */
    span fields;
    const salted_opening *openings;
    size_t n_openings;
} request_part;

/* Fills in the place and time of `request`. `policy_file` is the index of this process's `policy`
 * record, or NULL. */
status request_admit(appender *a, admission *request, const uint64_t *policy_file,
                     request_part part, signed_record *out, diag *err);
status request_finish(appender *a, const admission *request, request_part part, signed_record *out,
                      diag *err);

bool request_is_open(appender *a, const char *id);

/* Writes `interrupted` for the request, if it is open. */
status request_interrupt(appender *a, const char *id, diag *err);

/* Writes `interrupted` for every open request whose process is dead. */
status requests_recover(appender *a, diag *err);
