/* What one verification leaves for the next, so that it need read only later records. The file is
 * the auditor's own, and is believed (docs/spec/audit-format.md#a-resume-file). */
#pragma once

#include "audit/verify/history.h"

enum { RESUME_FORMAT = 1, RESUME_MAX_BYTES = 256 << 20 };

typedef struct {
    log_identity identity;
    tree_head head;
} verified_log;

/* How far one store was verified. All zeros is not at all. */
typedef struct {
    time_text since, when; /* the last verification that read it all, and the last of any kind */
    time_text last_record_time;
    int64_t last, runs; /* the `seq` of its last record, and the runs of its search index */
    VEC(verified_log) logs;
    VEC(record_place) open; /* the admissions that had no result */
    json_t *history;        /* as history_save gives it */
} verified_store;

void verified_store_free(verified_store *s); /* the contents */

/* The stores of a resume file, by their real paths. A file that does not exist has none, and one
 * that is no resume file is ERR_BAD_INPUT. The caller owns *stores. */
status resume_read(const char *path, json_t **stores, diag *err);
status resume_write(const char *path, json_t *stores, diag *err);

/* Leaves `out` all zeros if the store is not there. */
void resume_get(const json_t *stores, const char *store, verified_store *out);
void resume_put(json_t *stores, const char *store, const verified_store *s);
