#include "audit/archive/unpack.h"

#include <stdio.h>

#include "audit/archive/segment.h"
#include "audit/store/anchors.h"
#include "audit/store/binding.h"
#include "base/clock.h"
#include "base/json_read.h"

struct unpacker {
    sql *db;
    random_name store;
    uint64_t segments, records, covered;
    int64_t last_opening;
    VEC(frontier) trees;       /* one for each log */
    size_t logs_closed;        /* so far, in this segment */
    json_t *selectors;         /* from each standing hold's name to the row of its selector */
    json_t *files, *new_files; /* the second are this segment's */
    json_t *needs;             /* from each model's digest to how many stored jobs need it */
};

status unpack_begin(const char *folder, const char *store, unpacker **out, diag *err)
{
    sql *db;
    TRY(store_open_to_write(folder, &db, err));
    sql_script(db, "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY");
    sql_run(db, "INSERT INTO seal VALUES (?)", "t", time_format(clock_unix_ms()).text);
    sql_run(db, "BEGIN", "");
    unpacker *u = *out = mem_new(1, sizeof *u);
    *u = (unpacker){db, .selectors = json_object(), .files = json_object(),
                    .new_files = json_object(), .needs = json_object()};
    snprintf(u->store.text, sizeof u->store.text, "%s", store);
    return OK;
}

static status refuse(diag *err, const char *why)
{
    return diag_set(err, ERR_CHECK_FAILED, "%s", why);
}

/* ---- Records ---- */

static void count_need(unpacker *u, const record *admitted, json_int_t change)
{
    model_parts parts = model_parts_of(admitted->predicate);
    digest model;
    for (size_t i = 0; i < parts.n; i++) {
        if (!digest_parse(json_span(json_member(parts.at[i], "digest")), &model))
            continue;
        digest_text hex = digest_hex(model);
        json_int_t jobs = json_integer_value(json_object_get(u->needs, hex.text)) + change;
        if (jobs > 0)
            json_object_set_new(u->needs, hex.text, json_integer(jobs));
        else
            json_object_del(u->needs, hex.text);
    }
}

static void forget_need(unpacker *u, record_place admission)
{
    buf job = {0}, envelope = {0};
    record admitted;
    diag damaged; /* it was read once already */
    if (store_opening_as_stored(u->db, admission, "job", &job) &&
        store_envelope(u->db, admission, &envelope) &&
        record_read(buf_span(&envelope), NULL, &admitted, &damaged) == OK) {
        count_need(u, &admitted, -1);
        record_free(&admitted);
    }
    buf_free(&job);
    buf_free(&envelope);
}

static void erase(unpacker *u, const char *id, record_place erasure)
{
    record_place result;
    sql_run(u->db, "INSERT OR IGNORE INTO erased VALUES (?, ?, ?)", "tii", id, erasure.log,
            erasure.index);
    if (!store_find_receipt(u->db, id, &result))
        return;
    record_place admission = store_admission_of(u->db, result);
    forget_need(u, admission);
    store_empty_openings(u->db, admission, NULL);
    store_empty_openings(u->db, result, NULL);
}

static void remember_policy_file(sql *db, record_place place)
{
    buf bytes = {0};
    span content;
    json_t *digests = NULL, *label;
    const char *id;
    diag damaged; /* which `verify` reports */
    if (store_opening_as_stored(db, place, "policy_digests", &bytes) &&
        opening_content(buf_span(&bytes), "policy_digests", &content))
        json_parse(content, 0, &digests, &damaged);
    json_object_foreach (digests, id, label)
        store_remember_policy(db, id, json_span(label).at);
    json_decref(digests);
    buf_free(&bytes);
}

static void follow_standing_hold(unpacker *u, record_place place, const record *r)
{
    const char *name = predicate_text(r->predicate, "hold", NULL);
    const json_t *placed = json_object_get(u->selectors, name);
    if (json_member_is(r->predicate, "action", "place"))
        json_object_set_new(u->selectors, name,
                            json_pack("[II]", (json_int_t)place.log, (json_int_t)place.index));
    else if (placed && json_member_is(r->predicate, "action", "release"))
        store_empty_openings(
            u->db,
            (record_place){json_integer_value(json_array_get(placed, 0)),
                           (uint64_t)json_integer_value(json_array_get(placed, 1))},
            "selector");
}

/* What its writer did to the store's other tables. */
static void follow_record(unpacker *u, record_place place, const record *r)
{
    size_t i;
    const json_t *id;
    bool releases = json_member_is(r->predicate, "action", "release");
    json_array_foreach (json_member(r->predicate, "receipts"), i, id)
        if (r->kind == RECORD_ERASURE)
            erase(u, json_span(id).at, place);
        else if (r->kind == RECORD_HOLD)
            store_set_hold(u->db, json_span(id).at, !releases);
    if (r->kind == RECORD_STANDING_HOLD)
        follow_standing_hold(u, place, r);
    if (r->kind == RECORD_POLICY)
        remember_policy_file(u->db, place);
    if (r->kind == RECORD_ADMITTED)
        store_remember_policy(u->db, predicate_text(r->predicate, "policy", "id"),
                              predicate_text(r->predicate, "policy", "digest"));
}

static status add_opening(unpacker *u, span name, span bytes, diag *err)
{
    char text[OPENING_MAX_NAME + 1];
    if (name.n >= sizeof text)
        return refuse(err, "it has an opening that no record can name");
    snprintf(text, sizeof text, "%.*s", (int)name.n, name.at);
    if (opening_is_erasable(text) && !content_is_encrypted(bytes))
        return refuse(err, "it has content that is not encrypted");
    sql_run(u->db, "INSERT INTO openings VALUES (?, ?, ?)", "itb", ++u->last_opening, text, bytes);
    return OK;
}

static status add_record(unpacker *u, const segment_entry *e, diag *err)
{
    int64_t log = number_of_field(e->at[0]), first_opening = u->last_opening + 1;
    if ((uint64_t)log > u->trees.n)
        return refuse(err, "it has a record of a log that is missing");
    if ((uint64_t)log == u->trees.n)
        vec_push(&u->trees, (frontier){0});
    for (size_t i = 2; i < e->n; i += 2)
        TRY(add_opening(u, e->at[i], e->at[i + 1], err));
    record r;
    TRY(record_read(e->at[1], NULL, &r, err));
    record_row row = {{log, u->trees.at[log].size},
                      r.kind,
                      *r.id ? r.id : NULL,
                      0,
                      r.time,
                      first_opening,
                      u->last_opening,
                      e->at[1]};
    record_link(&r, "admitted", &row.admitted);
    store_add_record(u->db, &row, &u->trees.at[log]);
    follow_record(u, row.place, &r);
    if (entry_opening(e, span_of("job")))
        count_need(u, &r, 1);
    record_free(&r);
    u->records++;
    return OK;
}

/* ---- The rest ---- */

/* Anyone who may write can add a segment, so a later one only adds to what an anchor had. */
static status add_anchor(unpacker *u, const segment_entry *e, diag *err)
{
    int64_t log = number_of_field(e->at[0]);
    anchor had = {0},
           now = {.size = (uint64_t)number_of_field(e->at[1]),
                  .witnessed = (witness_level)(number_of_field(e->at[2]) & WITNESSED_ALL)};
    if ((uint64_t)log >= u->trees.n || now.size > INT64_MAX)
        return refuse(err, "it has an anchor of a log that is missing");
    if (!store_anchor_from(u->db, log, now.size, &had) || had.size != now.size)
        anchor_free(&had);
    buf_add_span(&now.note,
                 span_starts_with(e->at[3], buf_span(&had.note)) ? e->at[3] : buf_span(&had.note));
    buf_add_span(&now.stamp, had.stamp.n ? buf_span(&had.stamp) : e->at[4]);
    store_put_anchor(u->db, log, &now);
    anchor_free(&had);
    anchor_free(&now);
    return OK;
}

static status add_file(unpacker *u, const segment_entry *e, diag *err)
{
    digest sum;
    if (!is_model_key(e->at[0]) || !digest_parse(e->at[1], &sum))
        return refuse(err, "it lists a file that no model has");
    json_object_setn_new_nocheck(u->new_files, e->at[0].at, e->at[0].n,
                                 json_string(digest_hex(sum).text));
    return OK;
}

/* Nothing signs a model's list, but it must give the digest that its folder is named by. */
static status accept_files(unpacker *u, diag *err)
{
    const size_t hex_at = strlen(ARCHIVE_MODELS), name_at = hex_at + 2 * sizeof(digest) + 1;
    buf lines = {0};
    bool is_true = true;
    for (void *at = json_object_iter(u->new_files); is_true && at;) {
        const char *key = json_object_iter_key(at);
        buf_printf(&lines, "%s  %s\n", json_string_value(json_object_iter_value(at)),
                   key + name_at);
        at = json_object_iter_next(u->new_files, at);
        if (at && strncmp(key, json_object_iter_key(at), name_at) == 0)
            continue;
        is_true = span_starts_with(span_of(key + hex_at),
                                   span_of(digest_hex(sha256(buf_span(&lines))).text));
        buf_truncate(&lines, 0);
    }
    buf_free(&lines);
    if (!is_true)
        return refuse(err, "its list of a model's files does not give that model's digest");
    json_object_update(u->files, u->new_files);
    json_object_clear(u->new_files);
    return OK;
}

static status add_log(unpacker *u, const segment_entry *e, diag *err)
{
    int64_t log = (int64_t)u->logs_closed++;
    log_identity identity;
    log_checkpoint said;
    random_name name;
    if ((size_t)log >= u->trees.n || !identity_parse(e->at[0], &identity))
        return refuse(err, "it names a log that has no records, or no key");
    if (log == 0 &&
        (!archive_store_name(identity.origin, &name) || strcmp(name.text, u->store.text) != 0))
        return refuse(err, "it has the log of another store");
    if (sql_int(u->db, "SELECT vkey != CAST(? AS TEXT) FROM logs WHERE log = ?", "bi", e->at[0],
                log))
        return refuse(err, "it gives a log another key than earlier segments do");
    TRY(checkpoint_open(e->at[1], &identity, &said, err));
    tree_head found = frontier_head(&u->trees.at[log]);
    if (said.head.size != found.size || !digest_equal(said.head.root, found.root))
        return diag_set(err, ERR_CHECK_FAILED,
                        "its checkpoint of %s does not sign the records that lead up to it: the "
                        "log was cut, forked or rewritten",
                        identity.origin);
    sql_run(u->db, "REPLACE INTO logs VALUES (?, CAST(? AS TEXT), '', ?, NULL, ?)", "ibbi", log,
            e->at[0], e->at[1], (int64_t)(number_of_field(e->at[2]) != 0));
    return OK;
}

#define COPY_FIELD(to, field)                                                                      \
    snprintf(to, sizeof(to), "%.*s", (int)MIN((field).n, sizeof(to)), (field).at)

static status add_keys(unpacker *u, const segment_entry *e, diag *err)
{
    store_binding had, b = {.step = {number_of_field(e->at[3]), number_of_field(e->at[4]), 0}};
    COPY_FIELD(b.table.text, e->at[0]);
    COPY_FIELD(b.content_key.text, e->at[1]);
    COPY_FIELD(b.folder.text, e->at[2]);
    if (!u->trees.n || u->logs_closed != u->trees.n)
        return refuse(err, "it lacks the checkpoint of a log");
    if (!is_key_table_name(b.table.text) ||
        (binding_read(u->db, &had) && strcmp(had.table.text, b.table.text) != 0))
        return refuse(err, "it names no key table, or another than earlier segments do");
    sql_run(u->db, "DELETE FROM binding", "");
    binding_insert(u->db, &b);
    return OK;
}

static status add_entry(unpacker *u, const segment_entry *e, diag *err)
{
    switch (e->kind) {
    case ENTRY_RECORD:
        return add_record(u, e, err);
    case ENTRY_ANCHOR:
        return add_anchor(u, e, err);
    case ENTRY_FILE:
        return add_file(u, e, err);
    case ENTRY_LOG:
        return add_log(u, e, err);
    default:
        return add_keys(u, e, err);
    }
}

status unpack_segment(unpacker *u, span bytes, diag *err)
{
    span entries;
    segment_entry e = {0};
    TRY(segment_open(bytes, u->store.text, ++u->segments, &entries, err));
    while (entries.n) {
        entry_kind before = e.kind;
        TRY(segment_next(&entries, &e, err));
        if (before == ENTRY_KEYS || (u->logs_closed && e.kind != ENTRY_LOG && e.kind != ENTRY_KEYS))
            return refuse(err, "it has an entry after its checkpoints");
        TRY(sql_check(u->db, add_entry(u, &e, err), err));
    }
    if (e.kind != ENTRY_KEYS)
        return u->logs_closed || json_object_size(u->new_files)
                   ? refuse(err, "it ends before its checkpoints do")
                   : OK;
    TRY(accept_files(u, err));
    u->logs_closed = 0;
    sql_script(u->db, "COMMIT; BEGIN");
    TRY(sql_check(u->db, OK, err));
    u->covered = u->records;
    return OK;
}

status unpack_end(unpacker *u, unpacked *out, diag *err)
{
    diag told; /* unpack_segment has returned any failure */
    sql_finish(u->db, diag_set(&told, ERR_UNAVAILABLE, "no checkpoint covers the rest"), &told);
    sql_script(u->db, "PRAGMA journal_mode = DELETE");
    status s = sql_finish(u->db, OK, err);
    *out = (unpacked){u->covered, u->records - u->covered, u->files, u->needs};
    sql_close(u->db);
    vec_free(&u->trees);
    json_decref(u->selectors);
    json_decref(u->new_files);
    free(u);
    return s;
}
