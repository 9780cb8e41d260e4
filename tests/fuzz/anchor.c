/* What outsiders write: files of witnesses, cosignatures and stamps. */
#include "audit/anchor/timestamp.h"
#include "audit/anchor/witness.h"
#include "tests/fuzz/forger.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/peer.h"

static status prove_nothing(void *user, uint64_t old_size, hash_list *proof, diag *err)
{
    (void)user, (void)old_size, (void)proof, (void)err;
    return OK;
}

/* Only a line that counts is taken from a witness's answer. */
static void ask_first_witness(const quorum *q, span note)
{
    witness w = *quorum_witness(q, 0);
    witness_request request = {forger_identity(), note, .size = 6, .prove = prove_nothing};
    buf both = {0};
    cosignatures found;
    w.url = PEER_URL;
    buf_add_span(&both, note_own_part(note));
    if (sometimes(accepted(witness_ask(&w, &request, &both, &err)))) {
        accepted(cosignatures_read(q, buf_span(&both), &found, &err));
        require(found.valid > 0);
    }
    buf_free(&both);
}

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
    if (quorum_count(q) && found.valid)
        ask_first_witness(q, note);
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

/* Parts: a file of witnesses, a checkpoint, certificates, a witness's answers as in peer.h, and an
 * empty one. All the rest is a stamp. */
void fuzz_anchor(span input)
{
    span file = next_part(&input), note = next_part(&input), certificates = next_part(&input);
    peer_add_parts(&input);
    read_cosignatures(file, note);
    read_stamp(certificates, input, note);
}
