/* The writing side of a store: a process's signed records, made durable in groups.
 *
 * Any thread may call. Records are written in the order of the calls, on a thread that the writer
 * owns. Several processes may write one store, and each follows a rotation of its log.
 *
 * Fail closed: nothing of an answer may leave before its `admitted` is durable, and its end may not
 * leave before its `result` is.
 *
 * `fields` is always the text of a JSON object, whose members go into the record's predicate. They
 * can never be erased, so they hold no content and no free text. The writer adds `origin`, `index`
 * and `time` to every predicate, and `id`, `start`, `policy_file`, `admitted`, `admitted_time` and
 * `status` where they apply: leave those out. All arguments are copied before a call returns. */
#pragma once

#include "audit/keys/key_options.h"
#include "audit/record/opening.h"
#include "audit/store/presence.h"
#include "base/diag.h"

typedef struct audit_writer audit_writer;
typedef struct audit_request audit_request;

enum { AUDIT_WRITER_CACHE_BYTES = 16 << 20 }; /* the most that SQLite keeps for a writer */

typedef struct {
    const char *folder;      /* created, with a log and its key, on first use */
    const char *signing_key; /* a PEM file; NULL for the key that the store made or remembers */
    const char *root_key;    /* the URI of a key that is to vouch for the log; or NULL */
    span manifest;           /* the `manifest` opening of its `start` record, if it runs no model */
    /* Those that it runs, which expiry then keeps. Each has a `start` record of its own, to which
     * the requests with its model.digest point. Any other record points to the first. */
    const audit_model *models;
    size_t n_models;
    uint64_t reserve_bytes;  /* free space below which nothing is admitted; 0 for the default */
    const key_options *keys; /* or NULL. A store that has no content key gets this one */
    bool only_bound_keys; /* unless this is set: the keys may then be those of other stores too */
} audit_options;

/* Opens the store, writes `interrupted` for the open requests of dead processes, and makes a
 * `start` record durable. */
status audit_writer_open(const audit_options *options, audit_writer **out, diag *err);

/* Writes what is queued, and stops. Every request must have been finished. Accepts NULL. */
void audit_writer_close(audit_writer *w);

/* What a callback learns. All of it is borrowed for the call. */
typedef struct {
    const diag *failure; /* NULL if the record is durable; otherwise the rest is empty */
    const char *id;
    span envelope; /* the signed record: for a result, the receipt */
    salt request_salt, output_salt;
    span checkpoint; /* an earlier one of its log, for its grants */
} audit_written;

/* Appends `id`, `receipt`, `salts` and any `grants` to a response's open `audit` object. */
void audit_write_proof(buf *out, const audit_written *written);

/* Called exactly once, on the writer's thread, so it must be quick. It may queue more records, but
 * must not call a function here that waits. */
typedef void audit_done(void *context, const audit_written *written);

/* One record with more content than this is queued at a time, and the caller of another waits. So
 * a small record never has a line of large ones before it. */
enum { AUDIT_LARGE_BYTES = 4 << 20 };

/* Queues an `admitted` record. It fails when the disk is down to its reserve.
 *
 * `fields` is the provenance, and is repeated in the result, even in one written after a crash:
 *   model.digest ("sha256:HEX"), policy.id, policy.digest, mode ("invariant" or "fast"),
 *   arithmetic, container.{digest,source}, cuda.{runtime,driver}, and anything else.
 * Lists and selections read the first five.
 *
 * The openings are `request`, `context` and `job`. Of their contents this layer reads only these
 * members of `context`, which is a JSON object: the string "caller", the references that
 * record/filter.h names, and the object "metadata". Each may be absent or null.
 *
 * Pass the returned request to audit_finish exactly once, even if admission fails. */
audit_request *audit_admit(audit_writer *w, span fields, const opening *openings, size_t n_openings,
                           audit_done *done, void *context);

/* The receipt's id, known at once. It lasts until audit_finish is called. */
const char *audit_request_id(const audit_request *request);

/* Queues the `result`, and takes the request over. There is no need to wait for the admission: if
 * that fails, so does this. `ending` is "completed", "cancelled" or "failed". `fields` adds to the
 * provenance, and may be empty. The openings are `output` and `trace`; the admission's are
 * subjects of the receipt too. `done` may be NULL, here and above. */
void audit_finish(audit_writer *w, audit_request *request, const char *ending, span fields,
                  const opening *openings, size_t n_openings, audit_done *done, void *context);

/* Queues an `event` record, whose openings are `request` and `context`. It fails as an admission
 * does. The context is as for a request, and has the string "event_type" too. */
void audit_record_event(audit_writer *w, span request, span event_context, audit_done *done,
                        void *context);

/* Finds out whether a request would be admitted now: the store is in its place and not locked, its
 * key is at hand, and the disk is above its reserve and takes writes. It appends nothing, and
 * tries a write only after a failure, or if `thorough` and none was tried in the last second. */
void audit_probe(audit_writer *w, bool thorough, audit_done *done, void *context);

/* For how many seconds the transaction that is under way has run, beyond what its size explains; 0
 * if there is none. No timeout
 * can end a write to a disk that has stalled, so a caller with a deadline must look here. */
double audit_busy_seconds(const audit_writer *w);

/* The calls below wait until they are done. */

typedef struct {
    const char *id; /* name@version */
    digest content;
} audit_policy;

/* Records that `file`, which defines these policies, is now in force, with who and `why`. Appends
 * nothing if it is the log's latest policy file already. ERR_BAD_INPUT if the store knows one of
 * the ids with another content. */
status audit_record_policies(audit_writer *w, span file, const audit_policy *policies, size_t n,
                             const char *why, diag *err);

/* Appends a `replay` record, with who and `why`, and one opening `report` that is never erased. */
status audit_record_replay(audit_writer *w, span fields, span report, const char *why, diag *err);
