/* What the writer's own files share. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "audit/store/group_commit.h"
#include "audit/store/policy_record.h"
#include "audit/store/requests.h"
#include "audit/store/writer.h"

struct audit_writer {
    appender *appender;
    group_commit *commits;
    uint64_t reserve_bytes;
    sem_t large_turn;

    /* For the committing thread alone. */
    policy_record policy;
    str_list abandoned; /* requests whose result could not be written */
    double last_recovery;
    double trusted_until; /* when a probe must next write; 0 after any failure */
    bool knows_room;      /* in this transaction */
    int64_t room;         /* free bytes above the reserve */

    pthread_mutex_t reading;
    sql *reader;
};

/* Parses the `fields` of a record, which may be empty. The caller owns *out, even on failure. */
status writer_parse_fields(span text, json_t **out, diag *err);

/* The index of the `policy` record of the file in force; NULL if there is no file. */
const uint64_t *writer_policy_file(void *writer);

/* Every task calls this as it settles: it forgets what was true only inside the transaction. */
void writer_settle(audit_writer *w, const diag *failure);
