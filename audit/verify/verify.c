#include "audit/verify/verify.h"

#include "audit/verify/bundle.h"
#include "audit/verify/resume.h"

typedef struct {
    const char *path;
    buf note;
    log_checkpoint said;
    bool met; /* its log was among the sources */
} held_checkpoint;

typedef struct {
    trust_list trust;
    anchor_trust outsiders;
    VEC(held_checkpoint) held;
    VEC(source *) sources;
    json_t *resume; /* or NULL */
    keyring *keys;
    audit_report *report;
} audit;

static status read_inputs(audit *a, const verify_options *options, diag *err)
{
    TRY(keyring_open(options->keys, false, &a->keys, err));
    if (options->trust_file)
        TRY(trust_read(options->trust_file, &a->trust, err));
    TRY(anchor_trust_read(&options->anchors, &a->outsiders, err));
    for (outsider who = 0; who < N_OUTSIDERS; who++)
        a->report->coverage[who].is_asked = a->outsiders.is_asked[who];
    if (options->resume_file)
        TRY(resume_read(options->resume_file, &a->resume, err));
    for (size_t i = 0; i < options->n_checkpoints; i++) {
        vec_push(&a->held, (held_checkpoint){.path = options->checkpoint_files[i]});
        held_checkpoint *h = &a->held.at[i];
        TRY(checkpoint_read_file(h->path, &h->note, &h->said, err));
    }
    return OK;
}

/* `s` is how opening it went. */
static status take_source(audit *a, status s, source *src, diag *err)
{
    if (s == OK) {
        vec_push(&a->sources, src);
        if (!audit_report_take(a->report, CHECK_CONTENT, source_use_keys(src, a->keys, err), err))
            src->lacks_keys = true;
    }
    if (s != ERR_CHECK_FAILED)
        return s;
    audit_report_take(a->report, CHECK_COMPLETENESS, s, err);
    audit_report_skip_all(a->report, "not every record could be read");
    return OK;
}

static void report_faults(audit_report *v, const archive_reading *r)
{
    if (r->loss)
        audit_report_fail(v, CHECK_COMPLETENESS, "%s", r->loss);
    vec_foreach (char *const, fault, &r->faults)
        if (*fault != r->loss)
            audit_report_fail(v, CHECK_COMPLETENESS, "%s", *fault);
    if (!r->stores.n)
        audit_report_skip_all(v, "not every record could be read");
    if (r->unlocked)
        audit_report_leave_out(v,
                               "that the archive cannot be changed: some of its segments show no "
                               "lock in compliance mode, or one that has ended");
    if (r->uncovered)
        audit_report_leave_out(v, "the archive's last records, whose upload has not yet reached a "
                                  "checkpoint");
    for (size_t i = 0; i < MIN(r->absent_models.n, AUDIT_REPORT_MAX_FINDINGS); i++) {
        char *phrase = str_format("that the archive is enough for a replay: it lacks the model "
                                  "sha256:%s, which has not been uploaded",
                                  r->absent_models.at[i]);
        audit_report_leave_out(v, phrase);
        free(phrase);
    }
}

static status open_archive(audit *a, const char *url, diag *err)
{
    working_copy *copy;
    TRY(working_copy_open(url, &copy, err));
    const archive_reading *r = working_copy_reading(copy);
    report_faults(a->report, r);
    status s = OK;
    for (size_t i = 0; s == OK && i < r->stores.n; i++) {
        source *src;
        s = source_open_archived(copy, &r->stores.at[i], a->trust.n ? &a->trust : NULL, &src, err);
        s = take_source(a, s, src, err);
    }
    working_copy_close(copy);
    return s;
}

static status open_source(audit *a, const char *path, diag *err)
{
    if (is_archive_url(path))
        return open_archive(a, path, err);
    if (is_store(path) && has_bundled_records(path))
        return diag_set(err, ERR_BAD_INPUT,
                        "%s holds both a bundle's records and a store (" STORE_DATABASE
                        "), and a verdict on one would pass for the other's; move them apart",
                        path);
    if (a->resume && !is_store(path) && has_bundled_records(path))
        return diag_set(err, ERR_BAD_INPUT, "--resume goes with stores, and %s is a bundle", path);
    source *src;
    status s = source_open(path, a->trust.n ? &a->trust : NULL, &src, err);
    return take_source(a, s, src, err);
}

static status check_held(source *src, int64_t log, const held_checkpoint *h, diag *err)
{
    log_checkpoint said;
    const source_log *l = &src->logs.at[log];
    if (l->has_key && checkpoint_open(buf_span(&h->note), &l->identity, &said, err) != OK)
        return diag_prefix(err, "%s", h->path);
    if (source_check_extends(src, log, h->said.head, err) != OK)
        return diag_prefix(err, "%s", h->path);
    return OK;
}

static void check_log(audit *a, source *src, int64_t log)
{
    audit_report *v = a->report;
    const source_log *l = &src->logs.at[log];
    log_summary summary = {str_copy(src->path), l->identity, l->head,
                           .retired = l->trusted && l->trusted->retired,
                           .is_whole = !src->is_bundle};
    diag err;
    if (audit_report_take(v, CHECK_TRUSTED_KEY, source_check_key(src, log, &err), &err))
        audit_report_take(v, CHECK_TRUSTED_KEY, source_check_retirement(src, log, &err), &err);
    for (size_t i = 0; i < a->held.n; i++) {
        held_checkpoint *h = &a->held.at[i];
        if (strcmp(h->said.origin, l->identity.origin) != 0)
            continue;
        h->met = true;
        if (audit_report_take(v, CHECK_CONSISTENCY, check_held(src, log, h, &err), &err)) {
            summary.has_held = true;
            summary.held_size = MAX(summary.held_size, h->said.head.size);
            dating_add_held(src->dating, log, h->path, buf_span(&h->note), h->said.head.size);
        }
    }
    vec_push(&v->logs, summary);
}

/* Two copies of one log, such as a store and its backup, must tell one story. */
static void compare_copies(audit_report *v, source *store, const source *other)
{
    diag err;
    for (size_t i = 0; i < store->logs.n; i++)
        for (size_t j = 0; j < other->logs.n; j++) {
            const source_log *mine = &store->logs.at[i], *theirs = &other->logs.at[j];
            if (strcmp(mine->identity.origin, theirs->identity.origin) == 0 &&
                theirs->head.size <= mine->head.size &&
                source_check_extends(store, (int64_t)i, theirs->head, &err) != OK)
                audit_report_take(v, CHECK_CONSISTENCY,
                                  diag_prefix(&err, "%s and %s disagree", store->path, other->path),
                                  &err);
        }
}

static bool stores_have(const audit *a, const trusted_log *wanted)
{
    for (size_t i = 0; i < a->sources.n; i++) {
        const source *src = a->sources.at[i];
        for (size_t log = 0; !src->is_bundle && log < src->logs.n; log++)
            if (src->logs.at[log].trusted == wanted)
                return true;
    }
    return false;
}

static void check_nothing_is_hidden(audit *a, bool has_store)
{
    diag err;
    for (size_t i = 0; has_store && i < a->trust.n; i++)
        if (!a->trust.at[i].is_root && !stores_have(a, &a->trust.at[i]))
            audit_report_fail(a->report, CHECK_COMPLETENESS,
                              "the trust file lists the log %s, which is missing from these stores",
                              a->trust.at[i].identity.origin);
    for (size_t i = 0; i < a->held.n; i++)
        if (!a->held.at[i].met)
            audit_report_take(a->report, CHECK_CONSISTENCY,
                              diag_set(&err, has_store ? ERR_CHECK_FAILED : ERR_UNAVAILABLE,
                                       "%s is a checkpoint of the log %s, which is missing here",
                                       a->held.at[i].path, a->held.at[i].said.origin),
                              &err);
}

static void check_sources(audit *a, int n_threads)
{
    audit_report *v = a->report;
    pool *threads = pool_new(MAX(n_threads, 1));
    json_t *leaves = json_object();
    bool has_store = false;
    for (size_t i = 0; i < a->sources.n; i++) {
        source *src = a->sources.at[i];
        has_store |= !src->is_bundle;
        src->dating = dating_begin(&a->outsiders, src, a->resume, v);
        size_t log = 0;
        for (; log < src->logs.n; log++)
            check_log(a, src, (int64_t)log);
        for (size_t other = 0; !src->is_bundle && other < a->sources.n; other++)
            if (other != i)
                compare_copies(v, src, a->sources.at[other]);
        v->previous_ms = 0;
        if (src->is_bundle)
            scan_bundle(src, leaves, v);
        else
            scan_store(src, threads, a->resume, v);
        for (; log < src->logs.n; log++) /* a live store may have been rotated meanwhile */
            check_log(a, src, (int64_t)log);
        dating_end(src->dating);
        src->dating = NULL;
    }
    json_decref(leaves);
    pool_free(threads);
    check_nothing_is_hidden(a, has_store);
    if (a->trust.n == 0)
        audit_report_skip(v, CHECK_TRUSTED_KEY,
                          "no --trust file, so the store's own keys were used");
    if (a->held.n == 0 && v->unread.n == 0)
        audit_report_skip(v, CHECK_CONSISTENCY,
                          "no --checkpoint, so a cut tail or a rewritten log would not show");
}

status verify_logs(const char *const *paths, size_t n_paths, const verify_options *options,
                   audit_report **out, diag *err)
{
    audit a = {.report = audit_report_new()};
    status s = read_inputs(&a, options, err);
    for (size_t i = 0; s == OK && i < n_paths; i++)
        s = open_source(&a, paths[i], err);
    if (s == OK)
        check_sources(&a, options->threads);
    if (s == OK && a.resume && audit_report_status(a.report) == OK)
        s = resume_write(options->resume_file, a.resume, err);
    if (s != OK)
        audit_report_free(a.report);
    *out = s == OK ? a.report : NULL;
    for (size_t i = 0; i < a.sources.n; i++)
        source_free(a.sources.at[i]);
    for (size_t i = 0; i < a.held.n; i++)
        buf_free(&a.held.at[i].note);
    vec_free(&a.sources);
    vec_free(&a.held);
    keyring_free(a.keys);
    vec_free(&a.trust);
    anchor_trust_free(&a.outsiders);
    json_decref(a.resume);
    return s;
}
