/* The trust file: the logs that an auditor accepts, one JSON object a line.
 *
 *   {"origin": NAME, "vkey": VERIFIER_KEY, "until": CHECKPOINT}
 *
 * `until` is there for a retired key, which is trusted only for the records up to it. */
#pragma once

#include "audit/log/checkpoint.h"
#include "base/mem.h"

enum { TRUST_FILE_MAX_BYTES = 16 << 20, TRUST_MAX_LOGS = 20000 };

typedef struct {
    log_identity identity;
    bool retired;
    tree_head until;
} trusted_log;

typedef VEC(trusted_log) trust_list;

/* A log may be listed more than once, with the same key; its earliest `until` holds. Failure is
 * ERR_BAD_INPUT, naming the line, and leaves `out` empty. Release `out` with vec_free. */
status trust_read(const char *path, trust_list *out, diag *err);

const trusted_log *trust_find(const trust_list *trust, const char *origin); /* or NULL */

/* Appends one line. `until` is empty for a key in use. */
void trust_write_line(buf *out, const log_identity *identity, span until);
