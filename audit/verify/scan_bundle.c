#include <inttypes.h>

#include "audit/verify/bundle.h"
#include "audit/verify/scan.h"
#include "base/json_read.h"

typedef struct {
    source *src;
    audit_report *report;
    json_t *used;       /* the paths of the proofs and openings that some record needs */
    json_t *unanswered; /* the ids of admissions whose result has not come yet */
    json_t *leaves;     /* from an origin and index to the digest of the record signed there */
    bool read_all;
} scan;

static void mark_used(scan *s, path_text path)
{
    json_object_set_nocheck(s->used, path.text, json_true());
}

static content_state check_openings(scan *s, record_place place, const record *r)
{
    content_state state = CONTENT_PRESENT;
    for (size_t i = 0; i < r->n_subjects; i++) {
        const subject *named = &r->subjects[i];
        diag err;
        buf bytes = {0};
        span content;
        mark_used(s, bundle_opening_path(bundle_folder_of(s->src, place.log), named->digest));
        status got = source_content(s->src, place, r, named, &bytes, &content, &err);
        if (!record_inherits(r, named)) /* or it was reported with its own record */
            take_at(s->report, CHECK_CONTENT, s->src, place, got, &err);
        state = MAX(state, got != OK    ? CONTENT_DAMAGED
                           : content.at ? CONTENT_PRESENT
                                        : CONTENT_ERASED);
        buf_free(&bytes);
    }
    return state;
}

/* The record that is pointed to is verified in its own turn. */
static status check_link(scan *s, record_place place, const record *r, const char *name,
                         record_kind kind, diag *err)
{
    buf envelope = {0};
    record other = {0};
    bool present = record_link(r, name, &place.index) &&
                   s->src->methods->envelope(s->src, place, &envelope, err) == OK;
    bool readable = present && record_read(buf_span(&envelope), NULL, &other, err) == OK;
    status got = OK;
    if (!present || (readable && other.kind != kind))
        got = diag_set(err, ERR_CHECK_FAILED, "its `%s` record is missing from the bundle",
                       record_kind_names[kind]);
    else if (readable && kind == RECORD_ADMITTED)
        got = record_check_result(r, &other, err);
    record_free(&other);
    buf_free(&envelope);
    return got;
}

static status check_links(scan *s, record_place place, const record *r, diag *err)
{
    TRY(record_check_place(r, s->src->logs.at[place.log].identity.origin, place.index, err));
    if (r->kind == RECORD_RESULT) {
        json_object_del(s->unanswered, r->id);
        return check_link(s, place, r, "admitted", RECORD_ADMITTED, err);
    }
    if (r->kind == RECORD_EVENT) {
        TRY(record_check_ending(r, err));
        return check_link(s, place, r, "start", RECORD_START, err);
    }
    if (r->kind != RECORD_ADMITTED)
        return OK;
    json_object_set(s->unanswered, r->id, json_true());
    if (json_object_get(r->predicate, "policy_file"))
        TRY(check_link(s, place, r, "policy_file", RECORD_POLICY, err));
    return check_link(s, place, r, "start", RECORD_START, err);
}

static status check_no_fork(scan *s, const record *r, span envelope, diag *err)
{
    char *place = str_format("%s %" PRIu64, r->origin, r->index);
    digest_text leaf = digest_hex(merkle_leaf(envelope));
    const char *earlier = json_member_text(s->leaves, place);
    if (!earlier)
        json_object_set_new(s->leaves, place, json_string(leaf.text));
    free(place);
    if (earlier && strcmp(earlier, leaf.text) != 0)
        return diag_set(err, ERR_CHECK_FAILED,
                        "another record was signed at the same index: the log was forked");
    return OK;
}

static void check_record(scan *s, record_place place)
{
    source *src = s->src;
    audit_report *v = s->report;
    const source_log *log = &src->logs.at[place.log];
    diag err;
    buf envelope = {0};
    record r = {0};
    mark_used(s,
              bundle_proof_path(bundle_folder_of(s->src, place.log), PROOF_INCLUSION, place.index));
    take_at(v, CHECK_TRUSTED_KEY, src, place, source_check_cut_off(src, place, &err), &err);
    status got = src->methods->envelope(src, place, &envelope, &err);
    if (got == OK)
        got = record_read(buf_span(&envelope), log->has_key ? &log->identity.key : NULL, &r, &err);
    if (take_at(v, CHECK_SIGNATURE, src, place, got, &err)) {
        audit_report_count(v, &r);
        dating_take(src->dating, place, &r);
        take_at(v, CHECK_CONSISTENCY, src, place, check_no_fork(s, &r, buf_span(&envelope), &err),
                &err);
        take_at(v, CHECK_COMPLETENESS, src, place, check_links(s, place, &r, &err), &err);
        content_state content = check_openings(s, place, &r);
        if (kind_is_step(r.kind))
            count_content(v, content);
    } else {
        s->read_all = false;
        audit_report_skip(v, CHECK_CONTENT, BEHIND_UNREADABLE_RECORD);
    }
    take_at(v, CHECK_INCLUSION, src, place,
            source_check_inclusion(src, place, buf_span(&envelope), &err), &err);
    record_free(&r);
    buf_free(&envelope);
}

static void check_leftovers(scan *s, int64_t log, const char *part, check c)
{
    path_text folder = path_format("%s/%s", bundle_folder_of(s->src, log), part);
    str_list names = list_folder(folder.text);
    for (size_t i = 0; i < names.n; i++) {
        path_text path = path_format("%s/%s", folder.text, names.at[i]);
        if (!json_object_get(s->used, path.text))
            audit_report_fail(s->report, c,
                              "%s belongs to no record: it was added, or its record is missing",
                              path.text);
    }
    str_list_free(&names);
}

void scan_bundle(source *src, json_t *leaves, audit_report *v)
{
    const bundle_files *files = src->self;
    scan s = {src, v, json_object(), json_object(), leaves, true};
    uint64_t steps_before = v->receipts + v->events;
    diag err;
    audit_report_skip(v, CHECK_COMPLETENESS, "a bundle cannot show that no receipt was left out");
    for (size_t log = 0; log < src->logs.n; log++)
        if (src->logs.at[log].has_key)
            audit_report_take(v, CHECK_SIGNATURE, source_check_checkpoint(src, (int64_t)log, &err),
                              &err);
        else
            audit_report_skip(v, CHECK_SIGNATURE, "there is no trusted key to check with");
    for (size_t i = 0; i < files->places.n; i++) {
        if (i && files->places.at[i].log != files->places.at[i - 1].log)
            v->previous_ms = 0; /* logs overlap in time around a rotation */
        check_record(&s, files->places.at[i]);
    }
    if (s.read_all) {
        const char *id;
        json_t *unused;
        json_object_foreach (s.unanswered, id, unused)
            audit_report_fail(v, CHECK_COMPLETENESS, "the result of %s is missing from the bundle",
                              id);
        if (v->receipts + v->events == steps_before)
            audit_report_fail(v, CHECK_COMPLETENESS, "%s has no receipt: they are missing",
                              src->path);
        for (size_t log = 0; log < src->logs.n; log++) {
            check_leftovers(&s, (int64_t)log, "proofs", CHECK_COMPLETENESS);
            check_leftovers(&s, (int64_t)log, "openings", CHECK_CONTENT);
        }
    }
    json_decref(s.used);
    json_decref(s.unanswered);
}
