/* One past request on its way through a "what if": read from its receipt, run again here or on a
 * server, and made into a row of the report. */
#pragma once

#include "app/eval/whatif/change.h"
#include "app/report/exchange.h"
#include "audit/verify/reader.h"
#include "engine/job/trace_encoding.h"

/* The member of metadata that marks a request which was sent for the receipt that it names. */
#define COPY_MARK "whatif"

/* Why a step is neither changed nor unchanged. */
typedef enum {
    SKIP_NONE,
    SKIP_ERASED,
    SKIP_CANCELLED,
    SKIP_FAILED,
    SKIP_INTERRUPTED,
    SKIP_EVENT,
    SKIP_COPY,
    SKIP_UNTOUCHED,
    SKIP_NO_FIELD,
    SKIP_REFUSED,
    SKIP_UNCHECKED,
    SKIP_UNVERIFIED,
    SKIPS,
} skip_reason;

/* What else than the change may have made a difference. */
enum {
    CAVEAT_FAST,
    CAVEAT_ARITHMETIC,
    CAVEAT_FRONT_END,
    CAVEAT_MISMATCH,
    CAVEAT_SERVER,
    CAVEAT_DATE,
    CAVEATS,
};

typedef struct {
    const char *name;    /* in reports */
    const char *meaning; /* a clause */
} term;

extern const term skip_terms[SKIPS], caveat_terms[CAVEATS];

/* The first token at which the new answer leaves the recorded one. */
typedef struct {
    bool found;
    size_t choice_index, position;
    float margin; /* the best logit's lead over the next there; NaN if it is not known */
} departure;

/* It owns its members. */
typedef struct {
    char *id;               /* NULL for a record too damaged to have one */
    audit_receipt *receipt; /* NULL unless it verified */
    skip_reason skipped;
    char *why; /* what the reason's meaning does not say, or NULL */

    /* These are whole unless it is skipped. */
    exchange then;
    job job;
    trace trace;
    json_t *request;            /* as change_request gives it */
    const api_dialect *dialect; /* which reads that */

    /* From whoever runs it. */
    buf output;   /* in the form of a receipt's */
    char *policy; /* the id of the one that it ran under, or NULL */
    departure left;
    bool caveats[CAVEATS];
    bool is_replay; /* the same model, arithmetic and job, which must give the same answer */
} whatif_step;

/* Called often, with how many of a batch's steps have ended or were skipped. */
typedef struct {
    void (*tell)(void *user, size_t done);
    void *user;
} batch_watcher;

/* The first takes the receipt over. */
whatif_step *step_new(audit_receipt *receipt, const whatif_change *change);
whatif_step *step_unverified(const char *id, const diag *why);
void step_free(whatif_step *s);

/* ERR_BAD_INPUT counts as refused, and the rest as unchecked. */
void step_fail(whatif_step *s, const diag *why);

/* The policy that `file`, which may be NULL, gives the step as `caller`'s. The caller releases it.
 */
status step_choose_policy(const whatif_step *s, const policy_file *file, const char *caller,
                          policy **out, diag *err);

/* Takes a new token's bytes off the start of the recorded text, and says whether they were there.
 * Tokenizers disagree on a space that opens an answer, so that does not count. */
bool text_follows(span *recorded, span token, bool is_first);
