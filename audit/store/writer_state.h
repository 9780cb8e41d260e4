/* What the files of a writer share. None of them calls another. */
#pragma once

#include "audit/store/commit_queue.h"
#include "audit/store/policy_record.h"
#include "audit/store/writer.h"

struct audit_writer {
    appender *appender;
    commit_queue *queue;
    uint64_t reserve_bytes;

    /* For the queue's thread alone, as the appender is. */
    policy_record policy;
    str_list abandoned; /* requests whose result could not be written */
    double last_recovery;
    double trusted_until; /* when a probe must next write; 0 after any failure */
    bool knows_room;      /* in this transaction */
    int64_t room;         /* free bytes above the reserve */
};
