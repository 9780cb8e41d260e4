/* What replaying showed: of one receipt, and of all. Plain values, which own their members. */
#pragma once

#include "audit/verify/reader.h"
#include "replay/difference.h"
#include "service/manifest.h"

typedef enum { VERDICT_UNCHECKED, VERDICT_PASS, VERDICT_FAIL } verdict_value;

typedef struct {
    verdict_value value;
    buf why; /* empty for a pass, and where another verdict's reason covers this one */
} replay_verdict;

enum {
    ON_RECORD,  /* signatures, log and openings, and whether this release can read them */
    ON_BITS,    /* the job gives these tokens, logits and ends */
    ON_TEXT,    /* the tokens give this text, these logprobs and this message */
    ON_REQUEST, /* the request gives this job */
    VERDICTS,
};

typedef enum {
    REPLAY_MATCHED,
    REPLAY_MISMATCHED,
    REPLAY_UNCHECKED, /* it should replay, but not here: no model, say, or another release */
    REPLAY_EXEMPT,    /* it says itself that it cannot: erased, interrupted, fast or an event */
} replay_standing;

typedef struct {
    char *id;               /* NULL for a record too damaged to have one */
    audit_receipt *receipt; /* NULL unless it verified */
    replay_verdict verdicts[VERDICTS];
    difference first_diff;
    buf recorded_prompt, requested_prompt; /* decoded around where they differ, if they do */
    provenance_changes provenance;
    span runtime;  /* the manifest of the engine that replayed it, borrowed; or empty */
    size_t tokens; /* output tokens that were recomputed; the inputs', where the model pools */
    bool is_swept; /* its engine went block by block */
} replay_result;

void replay_result_free(replay_result *r); /* the contents */

/* Sets a verdict that is not a pass, and its reason. */
void replay_verdict_set(replay_verdict *v, verdict_value value, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

extern const char *const replay_verdict_subjects[VERDICTS];
extern const char *const replay_verdict_names[VERDICT_FAIL + 1];

/* Empty if it matched. */
span replay_first_reason(const replay_result *r);

replay_standing replay_standing_of(const replay_result *r);

/* "matched", "mismatched", "unchecked", "erased", "interrupted", "fast" or "event". */
const char *replay_standing_name(const replay_result *r);

/* Appends members to an open JSON object: the id, the standing and the verdicts. No content. */
void replay_verdicts_write(buf *out, const replay_result *r);

typedef struct {
    size_t results, matched, mismatched;
    size_t cancelled, failed;                    /* of those that matched, as far as they went */
    size_t unchecked, erased, interrupted, fast; /* skipped */
    size_t events; /* none of those, since they have nothing to replay */
    size_t tokens;
} replay_counts;

void replay_count(replay_counts *counts, const replay_result *r);
size_t replay_skipped(const replay_counts *counts);

/* Appends members to an open JSON object. */
void replay_counts_write(buf *out, const replay_counts *counts);

/* What is known once every result is in. */
typedef struct {
    replay_counts counts;
    size_t expected;     /* results, as the selection stood at the start */
    replay_verdict log;  /* of the whole stores or bundles, where they were verified */
    uint64_t unsearched; /* erased receipts that a selection by reference may have missed */
    bool only_events;    /* in the whole selection, as it stood at the start */
    bool sampled;
    uint64_t seed;
    json_t *shard; /* from shard_describe, or NULL */
} replay_summary;

/* Appends the next piece of the JSON report (docs/reference/replay.md): the result that `s` counted
 * last, or the report's end. */
void replay_report_add(buf *out, const replay_summary *s, const replay_result *r);
void replay_report_end(buf *out, const replay_summary *s);
