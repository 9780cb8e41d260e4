/* C2SP's text formats: signed notes, checkpoints, and the proofs that lead to one. */
#pragma once

#include "audit/log/merkle.h"
#include "audit/record/key.h"

enum { NOTE_MAX_BYTES = 1 << 16 };

/* Appends `text`, which ends in a newline, with its signature. */
void note_sign(buf *note, span text, const log_identity *identity, const signing_key *key);

/* Appends one more signature's line. */
void note_add_signature(buf *note, const char *name, span hinted);

/* False if it is no note. `signatures` are its lines after the empty one. */
bool note_split(span note, span *text, span *signatures);

/* The text with its first signature, which is the log's own. Empty if it is no note. */
span note_own_part(span note);

typedef struct {
    span line, name; /* the first with its newline */
    buf bytes;       /* the key's hint, and then the signature */
} signature_line;

/* Takes the next line off `signatures`, passing over any that is malformed. `out` starts as zeros,
 * and its bytes are freed when this returns false, so go on until then. */
bool note_next_signature(span *signatures, signature_line *out);

typedef enum { NOTE_SIGNED, NOTE_OTHER_KEY, NOTE_FORGED } note_signature;

/* Signatures by other keys, such as a witness's, are passed over. */
MUST_CHECK note_signature note_verify(span note, const log_identity *identity);

typedef struct {
    char origin[ORIGIN_MAX_BYTES + 1];
    tree_head head;
} log_checkpoint;

void checkpoint_sign(buf *note, tree_head head, const log_identity *identity,
                     const signing_key *key);

/* Reads what the note says, and verifies nothing. */
bool checkpoint_parse(span note, log_checkpoint *out);

/* ERR_CHECK_FAILED unless the note is a checkpoint of this log, signed with its key. */
MUST_CHECK status checkpoint_open(span note, const log_identity *identity, log_checkpoint *out,
                                  diag *err);

/* Appends the note in a file that a person saved, with its line ends as they were signed.
 * ERR_BAD_INPUT if it is no checkpoint. */
status checkpoint_read_file(const char *path, buf *note, log_checkpoint *out, diag *err);

typedef enum {
    PROOF_INCLUSION,   /* c2sp.org/tlog-proof; its number is the leaf's index */
    PROOF_CONSISTENCY, /* as in c2sp.org/tlog-witness; its number is the old size */
} proof_kind;

void proof_write(buf *out, proof_kind kind, uint64_t number, const hash_list *proof, span note);

/* False unless `text` is what proof_write gives for this kind, number and note, but for the
 * signatures that follow the log's own. */
MUST_CHECK bool proof_parse(span text, proof_kind kind, uint64_t number, span note,
                            hash_list *proof);
