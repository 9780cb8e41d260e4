/* Signed `replay` records: which receipts matched, and on which machine. Each record covers a
 * bounded number of results, and holds no content. One thread at a time may call. */
#pragma once

#include "replay/replay_result.h"

typedef struct attestation attestation;

/* `signing_key` may be NULL. `why` goes into every record, and must outlive the attestation. */
status attestation_open(const char *store, const char *signing_key, container_image container,
                        const char *why, attestation **out, diag *err);

/* Drops what has not been signed. Accepts NULL. */
void attestation_close(attestation *a);

/* Signs a record whenever one is full. */
status attestation_add(attestation *a, const replay_result *r, diag *err);

/* Signs the results added since the last record, if there are any. */
status attestation_sign(attestation *a, diag *err);
