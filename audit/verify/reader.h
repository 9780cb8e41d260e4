/* Receipts from stores and bundles, behind one interface: select them, then load each, verified.
 *
 * Events come among the receipts, in the same types, with `is_event` set. An event has an id, a
 * time, a `request` ({"type", "data", ...}, as it was sent) and a `context`; all else is empty.
 *
 * A reader appends nothing, holds no transaction between calls, and works beside running writers.
 * One thread at a time may use a reader and its selections. */
#pragma once

#include "audit/keys/key_options.h"
#include "audit/record/filter.h"
#include "base/hash.h"

typedef struct audit_reader audit_reader;

/* Each path is a store or a bundle. With no `trust_file` (NULL), a store is checked against the
 * keys that it names itself, and a bundle can be listed but not loaded. */
status audit_reader_open(const char *const *paths, size_t n_paths, const char *trust_file,
                         audit_reader **out, diag *err);
/* Call it once, before selecting. ERR_UNAVAILABLE, naming what is missing, if some store's content
 * is encrypted and these are not its keys. */
status audit_reader_use_keys(audit_reader *reader, const key_options *keys, diag *err);
void audit_reader_free(audit_reader *reader);

/* Where a receipt lies. A plain value, which lasts as long as its reader. */
typedef struct {
    uint32_t source, log;
    uint64_t index;
} audit_place;

/* A receipt as a list shows it: read, but not verified. Strings are never NULL. */
typedef struct {
    audit_place place;
    const char *id, *time, *status, *policy, *model_digest, *mode, *arithmetic;
    const char *caller, *prompt_version; /* "" if there is none, or it was erased */
    const json_t *references;            /* as context_references gives them */
    const json_t *predicate;
    bool erased, is_event;
    const char *event_type; /* "" for a receipt, or if it was erased */
} audit_listing;

typedef struct audit_selection audit_selection;

/* The filter must outlive the selection. */
audit_selection *audit_select(audit_reader *reader, const audit_filter *filter);
void audit_selection_free(audit_selection *selection);

/* Sets *out to the next receipt, which lasts until the next call, or to NULL at the end. The order
 * is that of the filter's ids, or else of the paths and then of writing. After the end, a later
 * call goes on with receipts written since. An id that is nowhere, or a filter that a receipt
 * shows to be ambiguous, is ERR_BAD_INPUT, and a record that cannot be read is ERR_CHECK_FAILED;
 * the next call carries on past each. */
status audit_selection_next(audit_selection *selection, const audit_listing **out, diag *err);

/* So far: the erased receipts in the filter's time, which a filter with references cannot search.
 */
uint64_t audit_selection_unsearched(const audit_selection *selection);

/* Whether audit_selection_draw can be used: it cannot for ids, or in a bundle. */
bool audit_selection_can_draw(const audit_selection *selection);

/* Narrows a selection that has not begun to `count` of its receipts, each as likely as any other,
 * and whatever records it met that cannot be read. It reads about that many, if the selection has
 * several times more. The same seed draws the same ones, however much else is written meanwhile.
 * ERR_BAD_INPUT as above. */
status audit_selection_draw(audit_selection *selection, uint64_t seed, uint64_t count, diag *err);

/* Starts it again, with the same draw. */
void audit_selection_rewind(audit_selection *selection);

/* Why a sound receipt cannot be replayed. */
typedef enum {
    RECEIPT_REPLAYABLE,
    RECEIPT_ERASED,
    RECEIPT_INTERRUPTED,
    RECEIPT_FAST_MODE,
    RECEIPT_EVENT, /* unless it was erased */
} receipt_obstacle;

/* "erased", "interrupted", "fast" or "event"; and a sentence that says why it cannot be replayed.
 */
const char *receipt_obstacle_name(receipt_obstacle obstacle);
const char *receipt_obstacle_text(receipt_obstacle obstacle);

/* A verified receipt. It owns all that it points to, and may move to another thread. */
typedef struct {
    const char *id, *status;
    const char *source; /* the path of its store or bundle; a bundle may have model/ in it */
    span envelope;
    /* The predicates of its three records. An event is its own `admitted`. */
    const json_t *predicate, *admitted, *start;
    /* Contents, without label and salt. Empty where erased or never written. */
    span request, context, job, trace, output, manifest;
    receipt_obstacle obstacle;
    bool is_event;
} audit_receipt;

/* Checks the signatures of the receipt and of its `admitted` and `start` records, the trust in
 * their key, their inclusion in the log, the links between them, and every opening.
 * ERR_CHECK_FAILED names what was tampered with; ERR_UNAVAILABLE means that it could not be checked
 * (a bundle with no trust file, or a record of a later version). */
MUST_CHECK status audit_load(audit_reader *reader, audit_place place, audit_receipt **out,
                             diag *err);
void audit_receipt_free(audit_receipt *receipt);
