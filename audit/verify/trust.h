/* The trust file: the logs that an auditor accepts, one JSON object a line.
 *
 *   {"origin": NAME, "vkey": VERIFIER_KEY, "until": CHECKPOINT}
 *   {"format": 2, "root": PUBLIC_KEY}
 *
 * A root stands for each log that it vouches for, and that has no line of its own.
 * `until` is there for a retired key, which is trusted only for the records up to it. */
#pragma once

#include "audit/log/checkpoint.h"
#include "audit/log/grant.h"
#include "base/mem.h"

enum { TRUST_FILE_MAX_BYTES = 16 << 20, TRUST_MAX_LOGS = 20000 };

typedef struct {
    log_identity identity;
    bool retired;
    tree_head until;
    bool is_root; /* then it has only this key */
    p256_public root;
} trusted_log;

typedef VEC(trusted_log) trust_list;

/* A log may be listed more than once, with the same key; its earliest `until` holds. Failure is
 * ERR_BAD_INPUT, naming the line, and leaves `out` empty. Release `out` with vec_free. */
status trust_read(const char *path, trust_list *out, diag *err);

const trusted_log *trust_find(const trust_list *trust, const char *origin); /* or NULL */

/* The log's own entry, or else that of a root that gave one of the grants; or NULL. *identity is
 * then the log with the key that the entry stands for. */
const trusted_log *trust_resolve(const trust_list *trust, const char *origin,
                                 const grant_list *grants, log_identity *identity);

/* ERR_CHECK_FAILED, with the reason, for a log that nothing resolves. */
status trust_refuse(const trust_list *trust, const char *origin, diag *err);

void trust_write_root(buf *out, const p256_public *root);

/* Appends one line. `until` is empty for a key in use. */
void trust_write_line(buf *out, const log_identity *identity, span until);
