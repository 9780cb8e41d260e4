/* What a server reads from the store that it writes. Any thread may call. */
#pragma once

#include "base/buf.h"
#include "base/diag.h"

typedef struct audit_lookup audit_lookup;

status audit_lookup_open(const char *folder, audit_lookup **out, diag *err);
/* Close it before the store's writer, which then tidies the write-ahead log. Accepts NULL. */
void audit_lookup_close(audit_lookup *l);

/* Appends the latest signed checkpoint of the log that takes new requests. */
status audit_latest_checkpoint(audit_lookup *l, buf *note, diag *err);

/* Appends the envelope of the receipt `id`, and sets *caller to a string that the caller frees, or
 * to NULL if there was none. ERR_BAD_INPUT if there is no such receipt, or none yet, or if it was
 * erased, since then nobody can tell whose it was. */
status audit_find_receipt(audit_lookup *l, const char *id, buf *envelope, char **caller, diag *err);

/* The bytes of content that audit_copy_receipt would read. */
size_t audit_copy_size(audit_lookup *l, const char *id);

/* Appends the receipt with its content, as a copy (docs/spec/audit-format.md). ERR_BAD_INPUT as
 * above. */
status audit_copy_receipt(audit_lookup *l, const char *id, buf *out, diag *err);
