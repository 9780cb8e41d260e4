#include "audit/verify/reader_state.h"
#include "base/json_read.h"

static status add_sources(audit_reader *reader, const char *path, const trust_list *trust,
                          diag *err)
{
    source *src;
    working_copy *copy;
    if (!is_archive_url(path)) {
        TRY(source_open(path, trust, &src, err));
        vec_push(&reader->sources, src);
        return OK;
    }
    TRY(working_copy_open_whole(path, &copy, err));
    status s = OK;
    vec_foreach (const archived_store, store, &working_copy_reading(copy)->stores)
        if (s == OK && (s = source_open_archived(copy, store, trust, &src, err)) == OK)
            vec_push(&reader->sources, src);
    working_copy_close(copy);
    return s;
}

status audit_reader_open(const char *const *paths, size_t n_paths, const char *trust_file,
                         audit_reader **out, diag *err)
{
    audit_reader *reader = mem_new(1, sizeof *reader);
    status s = trust_file ? trust_read(trust_file, &reader->trust, err) : OK;
    for (size_t i = 0; s == OK && i < n_paths; i++)
        s = add_sources(reader, paths[i], trust_file ? &reader->trust : NULL, err);
    if (s != OK)
        audit_reader_free(reader);
    *out = s == OK ? reader : NULL;
    return s;
}

status audit_reader_use_keys(audit_reader *reader, const key_options *keys, diag *err)
{
    TRY(keyring_open(keys, false, &reader->keys, err));
    for (size_t i = 0; i < reader->sources.n; i++)
        TRY(source_use_keys(reader->sources.at[i], reader->keys, err));
    return OK;
}

void audit_reader_free(audit_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < reader->sources.n; i++)
        source_free(reader->sources.at[i]);
    vec_free(&reader->sources);
    vec_free(&reader->trust);
    keyring_free(reader->keys);
    free(reader);
}

static const struct {
    const char *name, *text;
} obstacles[] = {
    [RECEIPT_REPLAYABLE] = {"", ""},
    [RECEIPT_ERASED] = {"erased", "its content was erased, so it can no longer be replayed"},
    [RECEIPT_INTERRUPTED] = {"interrupted",
                             "it was interrupted before its result, so there is nothing to replay"},
    [RECEIPT_FAST_MODE] = {"fast", "it ran in fast mode, so it cannot be replayed exactly"},
    [RECEIPT_EVENT] = {"event",
                       "it is an event, its caller's own statement, so there is nothing to replay"},
};

const char *receipt_obstacle_name(receipt_obstacle obstacle)
{
    return obstacles[obstacle].name;
}

const char *receipt_obstacle_text(receipt_obstacle obstacle)
{
    return obstacles[obstacle].text;
}

typedef struct {
    audit_receipt receipt; /* first, so that each leads to the other */
    char *source;
    buf envelope;
    record result, admitted, start;
    VEC(buf) openings;
} loaded_receipt;

static status read_elsewhere(source *src, record_place place, record *out, diag *err)
{
    buf envelope = {0};
    status s = source_read_verified(src, place, &envelope, out, err);
    buf_free(&envelope);
    return s;
}

static status read_linked(source *src, record_place from, const record *r, record_kind kind,
                          record *out, diag *err)
{
    const char *name = record_kind_names[kind];
    record_place place = {.log = from.log};
    bool linked = record_link(r, name, &place.index);
    if (linked)
        TRY(read_elsewhere(src, place, out, err));
    if (!linked || out->kind != kind)
        return source_blame(
            src, from, diag_set(err, ERR_CHECK_FAILED, "it points to no `%s` record", name), err);
    return OK;
}

static span *slot_for(audit_receipt *r, const char *name)
{
    const struct {
        const char *name;
        span *slot;
    } slots[] = {{"request", &r->request}, {"context", &r->context}, {"job", &r->job},
                 {"trace", &r->trace},     {"output", &r->output},   {"manifest", &r->manifest}};
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        if (strcmp(slots[i].name, name) == 0)
            return slots[i].slot;
    return NULL;
}

static status read_contents(source *src, record_place place, const record *r, loaded_receipt *l,
                            diag *err)
{
    for (size_t i = 0; i < r->n_subjects; i++) {
        span content, *slot = slot_for(&l->receipt, r->subjects[i].name);
        vec_push(&l->openings, (buf){0});
        buf *bytes = &l->openings.at[l->openings.n - 1];
        status s = source_content(src, place, r, &r->subjects[i], bytes, &content, err);
        TRY(source_blame(src, place, s, err));
        if (!content.at)
            l->receipt.obstacle = RECEIPT_ERASED;
        else if (slot)
            *slot = content;
    }
    return OK;
}

static const record *admission_of(const loaded_receipt *l)
{
    return l->result.kind == RECORD_EVENT ? &l->result : &l->admitted;
}

static status load(source *src, record_place place, loaded_receipt *l, diag *err)
{
    TRY(source_read_verified(src, place, &l->envelope, &l->result, err));
    if (l->result.kind != RECORD_EVENT) {
        TRY(read_linked(src, place, &l->result, RECORD_ADMITTED, &l->admitted, err));
        TRY(source_blame(src, place, record_check_result(&l->result, &l->admitted, err), err));
    } else {
        TRY(source_blame(src, place, record_check_ending(&l->result, err), err));
    }
    const record *first = admission_of(l);
    TRY(read_linked(src, (record_place){place.log, first->index}, first, RECORD_START, &l->start,
                    err));
    TRY(read_contents(src, (record_place){place.log, l->start.index}, &l->start, l, err));
    TRY(read_contents(src, place, &l->result, l, err));
    if (l->receipt.obstacle != RECEIPT_ERASED || src->erased_later)
        return OK;
    record erasure;
    status s = read_elsewhere(src, src->erasure_place, &erasure, err);
    record_free(&erasure);
    return s;
}

static void describe(loaded_receipt *l)
{
    audit_receipt *r = &l->receipt;
    r->id = l->result.id;
    r->status = predicate_text(l->result.predicate, "status", NULL);
    r->source = l->source;
    r->envelope = buf_span(&l->envelope);
    r->predicate = l->result.predicate;
    r->admitted = admission_of(l)->predicate;
    r->is_event = l->result.kind == RECORD_EVENT;
    r->start = l->start.predicate;
    if (r->obstacle == RECEIPT_ERASED)
        return;
    if (r->is_event)
        r->obstacle = RECEIPT_EVENT;
    else if (strcmp(r->status, "interrupted") == 0)
        r->obstacle = RECEIPT_INTERRUPTED;
    else if (json_member_is(r->predicate, "mode", "fast"))
        r->obstacle = RECEIPT_FAST_MODE;
}

status audit_load(audit_reader *reader, audit_place place, audit_receipt **out, diag *err)
{
    source *src = reader->sources.at[place.source];
    loaded_receipt *l = mem_new(1, sizeof *l);
    audit_receipt *r = &l->receipt;
    r->request = r->context = r->job = r->trace = r->output = r->manifest = span_of("");
    l->source = str_copy(src->path);
    status s = load(src, place_in_source(place), l, err);
    if (s == OK)
        describe(l);
    else
        audit_receipt_free(r);
    *out = s == OK ? r : NULL;
    return s;
}

void audit_receipt_free(audit_receipt *receipt)
{
    loaded_receipt *l = (loaded_receipt *)receipt;
    if (!l)
        return;
    for (size_t i = 0; i < l->openings.n; i++)
        buf_free(&l->openings.at[i]);
    vec_free(&l->openings);
    record_free(&l->result);
    record_free(&l->admitted);
    record_free(&l->start);
    buf_free(&l->envelope);
    free(l->source);
    free(l);
}
