#include "audit/verify/dating.h"

#include <inttypes.h>

#include "audit/verify/resume.h"
#include "base/clock.h"
#include "base/number.h"

/* Receipts and events, under one kind of outsider. */
typedef struct {
    uint64_t covered, uncovered;
    uint64_t older, overdue; /* late, but from before anchoring began; or late even by that */
    int64_t oldest_uncovered_ms, worst_delay_ms;
    char worst_id[RECEIPT_ID_MAX_BYTES + 1];
} tally;

struct dating {
    const anchor_trust *trust;
    source *src;
    audit_report *report;
    VEC(timeline) logs;
    bool is_sealed, is_resumed;
    tally tallies[N_OUTSIDERS];
    int64_t until_ms; /* what has no anchor may have been written as late as this */
};

static void add_log(dating *d, record_place from)
{
    audit_report *v = d->report;
    diag err;
    anchor_sizes sizes = {0};
    timeline t = {0};
    audit_report_take(v, CHECK_COMPLETENESS, source_list_anchors(d->src, from, &sizes, &err), &err);
    timeline_add_anchors(&t, d->trust, d->src, from.log, &sizes, v);
    vec_free(&sizes);
    /* Whoever hands over a bundle may have had its own checkpoint cosigned. */
    const source_log *l = &d->src->logs.at[from.log];
    char *name = str_format("the checkpoint of %s", l->identity.origin);
    timeline_add_held(&t, d->trust, name, buf_span(&l->note), l->head.size, v);
    free(name);
    vec_push(&d->logs, t);
}

dating *dating_begin(const anchor_trust *trust, source *src, const json_t *resume, audit_report *v)
{
    verified_store earlier;
    resume_get(src->is_bundle ? NULL : resume, src->path, &earlier);
    dating *d = mem_new(1, sizeof *d);
    *d = (dating){trust, src, v, .is_resumed = earlier.logs.n > 0};
    /* A backup can get no more anchors, so only its own last record's time counts. */
    d->until_ms = src->is_bundle || src->is_live || src->copy ? clock_unix_ms() : 0;
    for (size_t log = 0, n = src->logs.n; log < n; log++)
        add_log(d, (record_place){(int64_t)log,
                                  log < earlier.logs.n ? earlier.logs.at[log].head.size : 0});
    verified_store_free(&earlier);
    return d;
}

void dating_add_held(dating *d, int64_t log, const char *path, span note, uint64_t size)
{
    if (!d->is_sealed && (size_t)log < d->logs.n)
        timeline_add_held(&d->logs.at[log], d->trust, path, note, size, d->report);
}

static bool has_anchor(const dating *d, outsider who)
{
    vec_foreach (const timeline, t, &d->logs)
        if (t->marks[who].n)
            return true;
    return false;
}

static void seal(dating *d)
{
    if (d->is_sealed)
        return;
    d->is_sealed = true;
    vec_foreach (timeline, t, &d->logs)
        timeline_seal(t);
    for (outsider who = 0; who < N_OUTSIDERS; who++)
        d->tallies[who].oldest_uncovered_ms = NEVER_MS;
}

/* Whether the delay is more than the auditor allows. */
static bool note_overdue(dating *d, outsider who, const record *r, int64_t stated_ms, int64_t by_ms)
{
    tally *t = &d->tallies[who];
    if (by_ms == NEVER_MS || by_ms - MAX(stated_ms, d->trust->since_ms) <= d->trust->max_delay_ms)
        return false;
    if (by_ms - stated_ms > t->worst_delay_ms) {
        snprintf(t->worst_id, sizeof t->worst_id, "%s", r->id);
        t->worst_delay_ms = by_ms - stated_ms;
    }
    return true;
}

static void count_step(dating *d, outsider who, const record *r, int64_t stated_ms, int64_t by_ms)
{
    tally *t = &d->tallies[who];
    coverage *c = &d->report->coverage[who];
    if (by_ms == NEVER_MS) {
        t->uncovered++;
        t->oldest_uncovered_ms = MIN(t->oldest_uncovered_ms, MAX(stated_ms, d->trust->since_ms));
        return;
    }
    t->covered++;
    c->longest_delay_ms = MAX(c->longest_delay_ms, by_ms - stated_ms);
    if (note_overdue(d, who, r, stated_ms, by_ms))
        t->overdue++;
    else
        t->older += by_ms - stated_ms > d->trust->max_delay_ms;
}

void dating_take(dating *d, record_place place, const record *r)
{
    static const timeline none; /* of a log that began during the scan */
    if (!d->trust->is_asked[BY_TIMESTAMP] && !d->trust->is_asked[BY_WITNESS])
        return;
    seal(d);
    int64_t stated_ms = 0; /* a time that cannot be read is thus older than every anchor */
    time_parse(r->time, &stated_ms);
    d->until_ms = MAX(d->until_ms, stated_ms);
    const timeline *t = (size_t)place.log < d->logs.n ? &d->logs.at[place.log] : &none;
    dated_step step = {0};
    for (outsider who = 0; who < N_OUTSIDERS; who++) {
        diag err;
        if (!d->trust->is_asked[who])
            continue;
        status s = timeline_date(t, who, place.index, stated_ms, &step.by_ms[who], &err);
        audit_report_take(d->report, check_of(who), source_blame(d->src, place, s, &err), &err);
        if (kind_is_step(r->kind))
            count_step(d, who, r, stated_ms, step.by_ms[who]);
        else if (r->kind == RECORD_ADMITTED) /* which says when a receipt's request came */
            note_overdue(d, who, r, stated_ms, step.by_ms[who]);
    }
    if (!kind_is_step(r->kind) || d->report->dated.n == AUDIT_REPORT_MAX_DATED)
        return;
    snprintf(step.id, sizeof step.id, "%s", r->id);
    snprintf(step.time.text, sizeof step.time.text, "%s", r->time);
    vec_push(&d->report->dated, step);
}

/* ---- Conclusions ---- */

static void note(const dating *d, char *sentence)
{
    vec_push(&d->report->anchor_notes, sentence);
}

static void note_signatures(const dating *d)
{
    uint64_t stamps = 0, cosigned = 0, strangers = 0;
    vec_foreach (const timeline, t, &d->logs) {
        stamps += t->unchecked[BY_TIMESTAMP];
        cosigned += t->unchecked[BY_WITNESS];
        strangers += t->strangers;
    }
    if (stamps)
        note(d, str_format("Without --timestamp-ca, %" PRIu64 " timestamp%s went unchecked", stamps,
                           plural(stamps)));
    if (cosigned)
        note(d, str_format("Without --witnesses, %" PRIu64 " cosignature%s went unchecked",
                           cosigned, plural(cosigned)));
    if (strangers)
        note(d, str_format("The file of witnesses has no key for %" PRIu64
                           " cosignature%s, which counted for nothing",
                           strangers, plural(strangers)));
}

/* With no quorum anywhere that is a failure, and otherwise it may be an outage. */
static void name_missing_witnesses(const dating *d, bool has_quorum)
{
    for (size_t log = 0; log < d->logs.n; log++) {
        const timeline *t = &d->logs.at[log];
        if (!t->short_of_quorum)
            continue;
        char *sentence = str_format(
            "%" PRIu64 " checkpoint%s of %s fell short of the quorum: on that of %" PRIu64
            " records, the cosignature of %s is missing",
            t->short_of_quorum, plural(t->short_of_quorum), d->src->logs.at[log].identity.origin,
            t->short_size, buf_span(&t->missing).at);
        if (has_quorum) {
            note(d, sentence);
        } else {
            audit_report_fail(d->report, CHECK_WITNESS, "%s", sentence);
            free(sentence);
        }
    }
}

/* These may have been written, or rewritten, at any time up to their anchor or their export. */
static status check_delays(const dating *d, outsider who, diag *err)
{
    const tally *t = &d->tallies[who];
    if (t->worst_delay_ms)
        return diag_set(
            err, ERR_UNAVAILABLE,
            "in %s, %s got a %s only %s after its stated time, the longest delay: "
            "that was an outage, anchors were dropped, or the log was rewritten, and backdating "
            "would not show. --max-anchor-delay allows %s%s",
            d->src->path, t->worst_id, outsider_proofs[who], duration_text(t->worst_delay_ms).text,
            duration_text(d->trust->max_delay_ms).text,
            d->trust->since_ms ? ""
                               : "; if you know that anchoring began later, give --anchored-since");
    if (t->uncovered && d->until_ms - t->oldest_uncovered_ms > d->trust->max_delay_ms)
        return diag_set(err, ERR_UNAVAILABLE,
                        "in %s, a receipt or event has no %s after %s, and may have been written "
                        "at any time since: that is an outage, anchors were dropped, or it was "
                        "exported before its anchor. --max-anchor-delay allows %s",
                        d->src->path, outsider_proofs[who],
                        duration_text(d->until_ms - t->oldest_uncovered_ms).text,
                        duration_text(d->trust->max_delay_ms).text);
    if (t->uncovered && !t->covered && !d->is_resumed)
        return diag_set(err, ERR_UNAVAILABLE,
                        "no %s covers any receipt or event in %s yet; ask for it again after the "
                        "log's next anchor",
                        outsider_proofs[who], d->src->path);
    return OK;
}

static void conclude(const dating *d, outsider who)
{
    const tally *t = &d->tallies[who];
    coverage *c = &d->report->coverage[who];
    diag err;
    c->covered += t->covered;
    c->uncovered += t->uncovered;
    c->late += t->older + t->overdue;
    if (who == BY_WITNESS)
        name_missing_witnesses(d, has_anchor(d, who));
    if (has_anchor(d, who))
        audit_report_take(d->report, check_of(who), check_delays(d, who, &err), &err);
    else
        audit_report_fail(
            d->report, check_of(who),
            "%s has no checkpoint with a valid %s: it was never anchored, its anchors "
            "are missing, or it was rewritten",
            d->src->path, outsider_proofs[who]);
    if (t->older)
        note(d, str_format("In %s, %" PRIu64
                           " %s got a %s only long after the stated time, as if from "
                           "before anchoring began, at %s. A rewritten log looks the same",
                           d->src->path, t->older,
                           t->older == 1 ? "receipt or event" : "receipts or events",
                           outsider_proofs[who], time_format(d->trust->since_ms).text));
}

void dating_end(dating *d)
{
    seal(d);
    note_signatures(d);
    for (outsider who = 0; who < N_OUTSIDERS; who++)
        if (d->trust->is_asked[who])
            conclude(d, who);
    vec_foreach (timeline, t, &d->logs)
        timeline_free(t);
    vec_free(&d->logs);
    free(d);
}
