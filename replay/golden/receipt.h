/* The answer that a receipt signs, in a golden file's form. It needs no model. */
#pragma once

#include "audit/verify/reader.h"
#include "engine/job/trace_encoding.h"
#include "replay/golden/check.h"
#include "request/context.h"

/* A receipt's openings, decoded. It owns its members. */
typedef struct {
    json_t *request, *manifest;
    request_context context;
    job job;
    trace trace;
} receipt_contents;

/* ERR_BAD_INPUT unless it is a whole answer that can be replayed. `out` starts as zeros. Call
 * receipt_contents_free whatever this returns. */
status receipt_contents_read(const audit_receipt *receipt, receipt_contents *out, diag *err);
void receipt_contents_free(receipt_contents *c); /* the contents */

/* Adds all but the pin of its request to `answer`. */
status answer_add_receipt(json_t *answer, const audit_receipt *receipt, const receipt_contents *c,
                          diag *err);

/* Answers each item with the receipt that the file `ids_path` names for its case, and computes
 * nothing. That file is a JSON object of receipts' ids, by custom_id. An item whose receipt is
 * missing, or answers another request, is left unchecked. `trust_file` may be NULL. */
status golden_run_receipts(golden_check *c, const char *ids_path, const char *store,
                           const key_options *keys, const char *trust_file, diag *err);
