/* Writing a bundle: receipts, with every record, opening and proof that checking them needs. */
#pragma once

#include "audit/verify/reader.h"

typedef struct bundle_writer bundle_writer;

/* Borrows the reader. */
bundle_writer *bundle_writer_new(audit_reader *reader);
void bundle_writer_free(bundle_writer *b);

/* Verifies the receipt as audit_load does, and adds it. The caller frees *receipt. */
MUST_CHECK status bundle_add(bundle_writer *b, audit_place place, audit_receipt **receipt,
                             diag *err);

/* Asks for a consistency proof from the checkpoint in this file, once the receipts are added. */
status bundle_prove_from(bundle_writer *b, const char *checkpoint_file, diag *err);

/* Writes the bundle into a folder that exists and is empty. Nothing is flushed. */
status bundle_write(bundle_writer *b, const char *folder, diag *err);
