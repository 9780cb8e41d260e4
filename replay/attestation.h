/* Signed `replay` records: which receipts matched, and on which machine. Each record covers a
 * bounded number of results, and holds no content. One thread at a time may call. */
#pragma once

#include "audit/store/writer.h"
#include "replay/replay_result.h"

/* All zeros attests nothing, and so does one that has failed. */
typedef struct {
    audit_writer *writer;
    const char *why;
    diag failure;
    buf runtime; /* the manifest of the engine behind these results */
    buf results; /* the inside of a JSON array */
    replay_counts counts;
} attestation;

/* `signing_key` may be NULL. `why` goes into every record, and must outlive the attestation. */
status attestation_open(const char *store, const char *signing_key, container_image container,
                        const char *why, attestation *out, diag *err);

/* Drops what has not been signed. */
void attestation_close(attestation *a);

/* Signs a record whenever one is full. */
void attestation_add(attestation *a, const replay_result *r);

/* Signs the results added since the last record, if there are any. */
void attestation_sign(attestation *a);
