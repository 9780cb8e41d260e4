#include "audit/verify/existence.h"

#include "audit/verify/reader_state.h"
#include "audit/verify/timeline.h"
#include "base/json_read.h"

struct dater {
    anchor_trust trust;
    audit_reader *reader;
    uint64_t dated, uncovered, late, covered[N_OUTSIDERS];

    /* The anchors that were verified last, which the next receipt is likely to share. */
    audit_place place;
    anchor_sizes sizes;
    timeline timeline;
    diag failure;
    bool has_timeline;
};

status dater_open(const anchor_options *o, audit_reader *reader, dater **out, diag *err)
{
    *out = NULL;
    if (!o->timestamp_ca && !o->witnesses)
        return OK;
    dater *d = mem_new(1, sizeof *d);
    d->reader = reader;
    status s = anchor_trust_read(o, &d->trust, err);
    if (s == OK)
        *out = d;
    else
        dater_free(d);
    return s;
}

void dater_free(dater *d)
{
    if (!d)
        return;
    anchor_trust_free(&d->trust);
    vec_free(&d->sizes);
    timeline_free(&d->timeline);
    free(d);
}

static void verify_anchors(dater *d, source *src)
{
    audit_report *v = audit_report_new();
    timeline_free(&d->timeline);
    d->timeline = (timeline){0};
    timeline_add_anchors(&d->timeline, &d->trust, src, d->place.log, &d->sizes, v);
    timeline_seal(&d->timeline);
    d->has_timeline = true;
    d->failure.code = OK;
    if (v->findings.n)
        diag_set(&d->failure, audit_report_status(v), "%s", v->findings.at[0].message);
    audit_report_free(v);
}

static status load_timeline(dater *d, audit_place place, uint64_t admitted, diag *err)
{
    source *src = d->reader->sources.at[place.source];
    bool is_same_log =
        d->has_timeline && d->place.source == place.source && d->place.log == place.log;
    anchor_sizes sizes = {0};
    if (is_same_log && src->is_bundle)
        return (*err = d->failure).code;
    status s = source_anchors_around(src, place_in_source(place), &sizes, err);
    if (s == OK)
        s = source_anchors_around(src, (record_place){place.log, admitted}, &sizes, err);
    anchor_sizes_tidy(&sizes);
    if (s == OK && (!is_same_log || sizes.n != d->sizes.n ||
                    (sizes.n && memcmp(sizes.at, d->sizes.at, sizes.n * sizeof *sizes.at) != 0))) {
        d->place = place;
        d->sizes.n = 0;
        vec_append(&d->sizes, sizes.at, sizes.n);
        verify_anchors(d, src);
    }
    vec_free(&sizes);
    return s == OK ? (*err = d->failure).code : s;
}

static status date_record(const dater *d, outsider who, audit_place place, const json_t *predicate,
                          existence *out, diag *err)
{
    int64_t stated_ms = 0;
    time_parse(predicate_text(predicate, "time", NULL), &stated_ms);
    status s = timeline_date(&d->timeline, who, place.index, stated_ms, &out->by_ms[who], err);
    int64_t delay = out->by_ms[who] == NEVER_MS ? 0 : out->by_ms[who] - stated_ms;
    if (delay > d->trust.max_delay_ms)
        out->delay_ms[who] = MAX(out->delay_ms[who], delay);
    return source_blame(d->reader->sources.at[place.source], place_in_source(place), s, err);
}

status dater_date(dater *d, audit_place place, const audit_receipt *r, existence *out, diag *err)
{
    audit_place admitted = place;
    json_decimal(json_member(r->admitted, "index"), &admitted.index);
    TRY(load_timeline(d, place, admitted.index, err));
    *out = (existence){0};
    bool is_uncovered = false, is_late = false;
    for (outsider who = 0; who < N_OUTSIDERS; who++) {
        if (!(out->is_asked[who] = d->trust.is_asked[who]))
            continue;
        TRY(date_record(d, who, admitted, r->admitted, out, err));
        TRY(date_record(d, who, place, r->predicate, out, err));
        d->covered[who] += out->by_ms[who] != NEVER_MS;
        is_uncovered |= out->by_ms[who] == NEVER_MS;
        is_late |= out->delay_ms[who] > 0;
    }
    d->dated++;
    d->uncovered += is_uncovered;
    d->late += is_late;
    return OK;
}

uint64_t dater_uncovered(const dater *d)
{
    return d->uncovered;
}

uint64_t dater_late(const dater *d)
{
    return d->late;
}

status dater_conclude(const dater *d, diag *err)
{
    for (outsider who = 0; who < N_OUTSIDERS; who++)
        if (d->trust.is_asked[who] && d->dated && !d->covered[who])
            return diag_set(err, ERR_UNAVAILABLE,
                            "no %s covers any of these steps; `verbatim verify` says more",
                            outsider_proofs[who]);
    return OK;
}
