/* What outsiders write: files of witnesses, cosignatures and stamps. */
#include "audit/anchor/timestamp.h"
#include "audit/anchor/witness.h"
#include "tests/fuzz/fuzz.h"

/* More cosignatures never make a quorum later, and none makes one only if the file asks for none.
 */
static void read_cosignatures(span file, span note)
{
    quorum *q;
    cosignatures found;
    if (!sometimes(accepted(quorum_parse(file, "the file", &q, &err))))
        return;
    sometimes(!accepted(cosignatures_read(q, note, &found, &err)));
    sometimes(found.valid > 0);
    int64_t ms = quorum_time(q, found.times);
    require(found.valid > 0 || ms == (quorum_is_none(q) ? 0 : NEVER_MS));
    for (size_t i = 0; i < quorum_count(q); i++) {
        found.times[i] = 1;
        require(quorum_time(q, found.times) <= ms);
        ms = quorum_time(q, found.times);
    }
    require(ms <= 1);
    quorum_free(q);
}

static void read_stamp(span certificates, span stamp, span note)
{
    authorities *trusted;
    signing_time when;
    if (!sometimes(accepted(authorities_read(scratch_file("ca", certificates), &trusted, &err))))
        return;
    bool holds =
        sometimes(accepted(timestamp_verify(trusted, stamp, note_own_part(note), &when, &err)));
    require(holds == (when.by_ms != NEVER_MS) && when.from_ms < when.by_ms);
    require(!accepted(timestamp_verify(trusted, stamp, span_of("another message"), &when, &err)));
    authorities_free(trusted);
}

/* A file of witnesses, a checkpoint, certificates, and in all the rest, a stamp. */
void fuzz_anchor(span input)
{
    span file = next_part(&input), note = next_part(&input), certificates = next_part(&input);
    read_cosignatures(file, note);
    read_stamp(certificates, input, note);
}
