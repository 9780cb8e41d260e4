/* Which receipts and events: the one reading of selectors, for searches and for standing holds.
 *
 * A condition is KEY=VALUE. Those with one key are alternatives, and each key must be met. Text
 * that is canonically equal in Unicode is equal. A key is
 *
 *   request.NAME    one of the request's own references: user, safety_identifier, request_id,
 *                   custom_id, prompt_version or trace_id
 *   metadata.PATH   a member of its metadata; dots lead into objects, and an array stands for each
 *                   of its elements too
 *   NAME            the first, if it is such a name, and otherwise the second; but trace_id is
 *                   either, since callers put theirs in metadata too */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/diag.h"

/* All zeros selects every receipt and event; each part that is set must hold. Borrowed. */
typedef struct {
    const char *const *ids;
    size_t n_ids;
    int64_t since_ms, until_ms; /* since <= the receipt's time < until; 0 for no bound */
    const char *policy;         /* a name, or name@version */
    const char *model; /* a name, or the start of a digest: of the model, its base or its adapter */
    const char *status, *caller;
    const char *kind;         /* "receipt" or "event". An event has no policy, model or status */
    const char *event_type;   /* which only an event has */
    const char *const *where; /* conditions; a key alone is met by any value */
    size_t n_where;
} audit_filter;

/* False if it can select none of them. */
bool filter_takes_receipts(const audit_filter *f);
bool filter_takes_events(const audit_filter *f);

/* Whether it reads the `context` opening, which an erased receipt no longer has. */
bool filter_has_references(const audit_filter *f);

/* The parts that the predicate decides. The ids are the caller's to look up. */
bool filter_accepts_predicate(const audit_filter *f, const json_t *predicate, bool is_event);

/* The digest there that the filter's `model` begins; or NULL. */
const char *filter_matched_digest(const audit_filter *f, const json_t *predicate);

/* Whether it ran under an adapter, on the base that the filter's `model` names. */
bool filter_names_base(const audit_filter *f, const json_t *predicate);

typedef enum {
    FILTER_MISSES,
    /* It would match if a bare NAME meant the member of metadata, and it has no such reference. */
    FILTER_AMBIGUOUS,
    FILTER_MATCHES,
} filter_match;

/* The other parts. With FILTER_AMBIGUOUS, *name is that NAME. */
filter_match filter_match_context(const audit_filter *f, const json_t *context, const char **name);

/* A context from release 0.1.0 lacks two references, which only its request has. If the first says
 * so, call the second with the content of that opening before matching. */
bool filter_needs_request(const audit_filter *f, const json_t *context);
void context_lift(json_t *context, span request);
bool context_needs_lifting(const json_t *context); /* for some filter */

/* Appends bytes that the `context` opening of every match holds; perhaps none. */
void filter_hint(const audit_filter *f, buf *out);

/* A flat object of a context's references but prompt_version, and of its metadata, under the keys
 * that select them. The caller owns it. */
json_t *context_references(const json_t *context);
