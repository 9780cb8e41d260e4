#include "audit/verify/timeline.h"

#include <inttypes.h>

#include "audit/anchor/witness.h"
#include "base/number.h"

status anchor_trust_read(const anchor_options *o, anchor_trust *out, diag *err)
{
    *out = (anchor_trust){
        .is_asked = {[BY_TIMESTAMP] = o->timestamp_ca != NULL, [BY_WITNESS] = o->witnesses != NULL},
        .max_delay_ms = o->max_delay_ms ? o->max_delay_ms : DEFAULT_ANCHOR_DELAY_SECONDS * 1000L,
        .since_ms = o->since_ms};
    if (o->timestamp_ca)
        TRY(authorities_read(o->timestamp_ca, &out->authorities, err));
    if (o->witnesses)
        TRY(quorum_read(o->witnesses, &out->witnesses, err));
    if (o->witnesses && quorum_is_none(out->witnesses))
        return diag_set(
            err, ERR_BAD_INPUT,
            "%s has `quorum none`, which any log meets; name a witness or a group there",
            o->witnesses);
    return OK;
}

void anchor_trust_free(anchor_trust *trust)
{
    authorities_free(trust->authorities);
    quorum_free(trust->witnesses);
}

void timeline_free(timeline *t)
{
    for (outsider who = 0; who < N_OUTSIDERS; who++)
        vec_free(&t->marks[who]);
    buf_free(&t->missing);
}

/* ---- Adding ---- */

static void add_mark(timeline *t, outsider who, time_mark mark, audit_report *v)
{
    vec_push(&t->marks[who], mark);
    v->coverage[who].anchors++;
}

static void add_stamp(timeline *t, const anchor_trust *trust, const char *name, const anchor *a,
                      audit_report *v)
{
    diag err;
    signing_time when;
    if (!trust->authorities)
        t->unchecked[BY_TIMESTAMP]++;
    else if (timestamp_verify(trust->authorities, buf_span(&a->stamp),
                              note_own_part(buf_span(&a->note)), &when, &err) == OK)
        add_mark(t, BY_TIMESTAMP, (time_mark){a->size, .when = when}, v);
    else
        audit_report_fail(v, CHECK_TIMESTAMP, "the timestamp on %s: %s", name, err.message);
}

static void add_cosignatures(timeline *t, const anchor_trust *trust, const char *name, span note,
                             time_mark mark, audit_report *v)
{
    diag err;
    cosignatures found;
    const quorum *q = trust->witnesses;
    if (cosignatures_read(q, note, &found, &err) != OK) {
        if (q)
            audit_report_fail(v, CHECK_WITNESS, "%s: %s", name, err.message);
        else if (v->anchor_notes.n < AUDIT_REPORT_MAX_FINDINGS)
            vec_push(&v->anchor_notes, str_format("On %s, %s", name, err.message));
    }
    *(q ? &t->strangers : &t->unchecked[BY_WITNESS]) += found.strangers;
    int64_t ms = q ? quorum_time(q, found.times) : NEVER_MS;
    if (ms != NEVER_MS) {
        mark.when = (signing_time){ms - 1000, ms};
        add_mark(t, BY_WITNESS, mark, v);
    } else if (q && (!mark.is_held || found.valid)) {
        t->short_of_quorum++;
        t->short_size = mark.size;
        buf_truncate(&t->missing, 0);
        cosignatures_name_missing(q, &found, &t->missing);
    }
}

void timeline_add_held(timeline *t, const anchor_trust *trust, const char *name, span note,
                       uint64_t size, audit_report *v)
{
    add_cosignatures(t, trust, name, note, (time_mark){size, .is_held = true}, v);
}

/* Whether it is a checkpoint of this very history. */
static status check_belongs(source *src, int64_t log, const anchor *a, diag *err)
{
    log_checkpoint said;
    span note = buf_span(&a->note);
    if (a->size > src->logs.at[log].head.size)
        TRY(src->methods->refresh(src, err));
    const source_log *l = &src->logs.at[log];
    if (l->has_key)
        TRY(checkpoint_open(note, &l->identity, &said, err));
    if (!checkpoint_parse(note, &said) || said.head.size != a->size ||
        strcmp(said.origin, l->identity.origin) != 0)
        return diag_set(err, ERR_CHECK_FAILED, "it is no checkpoint of that size and log");
    status s = source_check_extends(src, log, said.head, err);
    if (s == ERR_UNAVAILABLE && src->is_bundle)
        return diag_set(err, ERR_CHECK_FAILED,
                        "no proof ties it to the bundle's checkpoint: that is missing, or the "
                        "log was cut off");
    return s;
}

void timeline_add_anchors(timeline *t, const anchor_trust *trust, source *src, int64_t log,
                          const anchor_sizes *sizes, audit_report *v)
{
    anchor a = {0};
    const source_log *l = &src->logs.at[log];
    if (trust->witnesses && l->has_key && !quorum_admits(trust->witnesses, &l->identity))
        audit_report_fail(v, CHECK_WITNESS,
                          "the file of witnesses has `log` lines, but none for the key of %s",
                          l->identity.origin);
    for (size_t i = 0; i < sizes->n; i++) {
        diag err;
        char name[ORIGIN_MAX_BYTES + 64];
        snprintf(name, sizeof name, "the anchor of %" PRIu64 " record%s of %s", sizes->at[i],
                 plural(sizes->at[i]), src->logs.at[log].identity.origin);
        if (source_read_anchor(src, log, sizes->at[i], &a, &err) != OK ||
            check_belongs(src, log, &a, &err) != OK) {
            status s = diag_prefix(&err, "%s", name);
            audit_report_take(v, CHECK_CONSISTENCY, s, &err);
            for (outsider who = 0; who < N_OUTSIDERS; who++)
                if (trust->is_asked[who])
                    audit_report_take(v, check_of(who), s, &err);
            continue;
        }
        if (a.stamp.n)
            add_stamp(t, trust, name, &a, v);
        add_cosignatures(t, trust, name, buf_span(&a.note), (time_mark){.size = a.size}, v);
    }
    anchor_free(&a);
}

/* ---- Dating ---- */

static int by_size(const void *a, const void *b)
{
    const time_mark *x = a, *y = b;
    return (x->size > y->size) - (x->size < y->size);
}

static void seal_marks(time_mark *m, size_t n)
{
    qsort(m, n, sizeof *m, by_size);
    for (size_t i = n; i-- > 0;)
        m[i].by_ms = i + 1 < n ? MIN(m[i].when.by_ms, m[i + 1].by_ms) : m[i].when.by_ms;
    time_mark latest = {0};
    for (size_t i = 0; i < n; i++) {
        if (!m[i].is_held && m[i].when.from_ms > latest.when.from_ms)
            latest = m[i];
        m[i].after_ms = latest.when.from_ms;
        m[i].after_size = latest.size;
    }
}

void timeline_seal(timeline *t)
{
    for (outsider who = 0; who < N_OUTSIDERS; who++)
        if (t->marks[who].n)
            seal_marks(t->marks[who].at, t->marks[who].n);
}

status timeline_date(const timeline *t, outsider who, uint64_t index, int64_t stated_ms,
                     int64_t *by_ms, diag *err)
{
    const int64_t tolerance = ANCHOR_TOLERANCE_SECONDS * 1000L;
    const char *word = who == BY_TIMESTAMP ? "timestamp" : "cosigned checkpoint";
    const time_mark *m = t->marks[who].at;
    size_t first = 0; /* that holds the record */
    for (size_t end = t->marks[who].n; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (m[middle].size > index)
            end = middle;
        else
            first = middle + 1;
    }
    *by_ms = first < t->marks[who].n ? m[first].by_ms : NEVER_MS;
    if (first > 0 && m[first - 1].after_ms && stated_ms + tolerance < m[first - 1].after_ms)
        return diag_set(err, ERR_CHECK_FAILED,
                        "it is backdated: it says %s, but a %s of %s has the log at only %" PRIu64
                        " records",
                        time_format(stated_ms).text, word, time_format(m[first - 1].after_ms).text,
                        m[first - 1].after_size);
    if (stated_ms - tolerance > *by_ms)
        return diag_set(err, ERR_CHECK_FAILED,
                        "it is postdated: it says %s, but a %s of %s holds it already",
                        time_format(stated_ms).text, word, time_format(*by_ms).text);
    return OK;
}
