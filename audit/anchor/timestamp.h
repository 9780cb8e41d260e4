/* RFC 3161 timestamps. A stamp is an authority's whole reply, in DER, for the SHA-256 of a message.
 */
#pragma once

#include "audit/anchor/party.h"
#include "base/must_check.h"

enum { AUTHORITIES_FILE_MAX_BYTES = 4 << 20 };

/* Appends a stamp that answers this very request and is signed by the certificate in it. Whose that
 * is, only an auditor decides. Failure is ERR_UNAVAILABLE. */
status timestamp_request(const char *url, span message, const atomic_bool *cancelled, buf *stamp,
                         diag *err);

/* The certificates that an auditor trusts: roots, intermediates, or authorities' own. */
typedef struct authorities authorities;

/* From PEM, or one in DER. Failure is ERR_BAD_INPUT. */
status authorities_read(const char *path, authorities **out, diag *err);
void authorities_free(authorities *trusted);

/* Gives when `message` was stamped. Certificates must have been valid then. Failure is
 * ERR_CHECK_FAILED. */
MUST_CHECK status timestamp_verify(const authorities *trusted, span stamp, span message,
                                   signing_time *when, diag *err);
