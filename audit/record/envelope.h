/* DSSE envelopes. An envelope's bytes are a leaf of the log, so only one spelling is accepted:
 *
 *   {"payload":B64,"payloadType":TYPE,"signatures":[{"keyid":ID,"sig":B64}]} */
#pragma once

#include "audit/record/key.h"

enum { ENVELOPE_MAX_BYTES = 65535 };

/* Appends DSSE's pre-authentication encoding: the bytes that are signed. */
void envelope_signed_bytes(buf *out, const char *type, span payload);

void envelope_write(buf *out, span payload, const signing_key *key);

/* The name of the key that claims to have signed; empty if this is no envelope. */
span envelope_key_id(span envelope);

/* Appends the payload, once `key` is shown to have signed it. With a NULL key, nothing is verified.
 * Failure is ERR_CHECK_FAILED. */
MUST_CHECK status envelope_open(span envelope, const public_key *key, buf *payload, diag *err);
