/* A dishonest operator, who signs whatever an input says. The key is trusted, so that fuzzing
 * reaches what lies behind signatures, proofs and digests. */
#pragma once

#include "audit/log/checkpoint.h"

const signing_key *forger_key(void);
const log_identity *forger_identity(void);

/* Writes a trust file that has this log, and returns its path. */
const char *forger_trust_file(void);

/* Writes a bundle, and returns its path. The parts of `input` are, in any order:
 *
 *   {...}          the next record's statement; it is given the log's origin, and each of its
 *                  subjects the digest of the latest opening of that name
 *   NAME\nCONTENT  an opening
 *   !NBYTES        damage: the Nth file written so far gets BYTES, or is removed if there are none
 */
const char *forge_bundle(span input);
