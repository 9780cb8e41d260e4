#include "audit/archive/download.h"

#include "audit/archive/listing.h"
#include "audit/archive/object.h"
#include "audit/archive/segment.h"
#include "audit/archive/unpack.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/json_read.h"
#include "base/workers.h"

/* Most segments are small, so waiting is most of the cost. */
enum { CONNECTIONS = 8, WINDOW_BYTES = 64 << 20 };

typedef struct {
    s3 *client;
    const listed_object *object;
    buf bytes;
    object_state state;
    diag failure;
} fetch;

typedef struct {
    archive_reading *out;
    fetch fetches[CONNECTIONS];
    listing segments;
    json_t *files_seen, *needs; /* of all its stores, as in `unpacked` */
} download;

void archive_reading_free(archive_reading *r)
{
    vec_foreach (archived_store, store, &r->stores) {
        free(store->url);
        free(store->folder);
        json_decref(store->files);
    }
    vec_free(&r->stores);
    str_list_free(&r->faults);
    str_list_free(&r->absent_models);
}

static void add_fault(archive_reading *r, const char *key, const char *what, bool loses_records)
{
    vec_push(&r->faults, str_format("%s %s", archive_url(&r->place, key).text, what));
    if (loses_records && !r->loss)
        r->loss = r->faults.at[r->faults.n - 1];
}

/* A later version with the same bytes is only an upload that was repeated. */
static status check_untouched(download *d, const listed_object *object, digest original, diag *err)
{
    bool differs = false;
    for (size_t i = 0; !differs && i + 1 < object->versions.n; i++) {
        const object_version *later = &object->versions.at[i];
        digest found = {0};
        if (later->size == original_version(object)->size)
            TRY(object_hash(d->fetches[0].client, object->key, later->id, -1, &found, err));
        differs = !digest_equal(found, original);
    }
    if (differs)
        add_fault(d->out, object->key, "was overwritten; its first version was read instead",
                  false);
    if (object->has_delete_marker)
        add_fault(d->out, object->key, "was deleted; its first version is still there", false);
    return OK;
}

/* ---- Segments ---- */

static void run_fetch(void *self)
{
    fetch *f = self;
    const object_version *version = original_version(f->object);
    f->failure.code = version->size > SEGMENT_MAX_BYTES
                          ? diag_set(&f->failure, ERR_CHECK_FAILED, "no segment is so large")
                          : object_get(f->client, f->object->key, version->id, version->size,
                                       &f->bytes, &f->state, &f->failure);
}

/* Fetches the store's segments from `first` on, as far as the window or the first gap. */
static status fetch_window(download *d, const char *store, uint64_t first, size_t *n, diag *err)
{
    workers *threads;
    uint64_t bytes = 0;
    TRY(workers_start("archive-reader", CONNECTIONS, CONNECTIONS, &threads, err));
    for (*n = 0; *n < CONNECTIONS && bytes < WINDOW_BYTES; ++*n) {
        fetch *f = &d->fetches[*n];
        buf_free(&f->bytes);
        f->object = listing_find(&d->segments, segment_key(store, first + *n).text);
        if (!original_version(f->object))
            break;
        bytes += MIN(original_version(f->object)->size, WINDOW_BYTES);
        workers_run(threads, *n, run_fetch, f);
    }
    workers_stop(threads);
    return OK;
}

/* ERR_CHECK_FAILED once it has noted a fault that ends the reading. */
static status take_segment(download *d, unpacker *u, const fetch *f, diag *err)
{
    if (f->failure.code == ERR_UNAVAILABLE)
        return (*err = f->failure).code;
    status s = f->failure.code != OK ? (*err = f->failure).code
                                     : unpack_segment(u, buf_span(&f->bytes), err);
    if (s == ERR_CHECK_FAILED) {
        diag_prefix(err, "is damaged or forged, and the store's records end before it");
        add_fault(d->out, f->object->key, err->message, true);
    } else if (s != OK) {
        diag_prefix(err, "%s", archive_url(&d->out->place, f->object->key).text);
    }
    TRY(s);
    d->out->unlocked += f->state.until < clock_unix_ms() / 1000 && !f->state.is_held;
    bool is_alone = f->object->versions.n == 1;
    return check_untouched(d, f->object, is_alone ? (digest){0} : sha256(buf_span(&f->bytes)), err);
}

static status read_segments(download *d, const char *store, uint64_t last, unpacker *u, diag *err)
{
    size_t n;
    for (uint64_t next = 1; next <= last; next += n) {
        TRY(fetch_window(d, store, next, &n, err));
        if (n == 0) {
            add_fault(d->out, segment_key(store, next).text,
                      "is missing: it was deleted for good, and the store's records end before it",
                      true);
            return ERR_CHECK_FAILED;
        }
        for (size_t i = 0; i < n; i++)
            TRY(take_segment(d, u, &d->fetches[i], err));
    }
    return OK;
}

/* ---- Models ---- */

static status check_files(download *d, json_t *files, diag *err)
{
    listing models = {0};
    status s = json_object_size(files)
                   ? list_objects(d->fetches[0].client, ARCHIVE_MODELS, NULL, &models, err)
                   : OK;
    const char *key;
    json_t *sha256_hex;
    json_object_foreach (files, key, sha256_hex) {
        const listed_object *object = listing_find(&models, key);
        digest wanted;
        if (s == OK && !original_version(object))
            add_fault(d->out, key, "is missing: it was deleted for good", false);
        else if (s == OK && digest_parse(json_span(sha256_hex), &wanted))
            s = check_untouched(d, object, wanted, err);
    }
    listing_free(&models);
    return s;
}

static void list_absent_models(download *d)
{
    const char *key;
    json_t *unused;
    json_object_foreach (d->files_seen, key, unused)
        json_object_deln(d->needs, key + strlen(ARCHIVE_MODELS), 2 * sizeof(digest));
    json_object_foreach (d->needs, key, unused)
        vec_push(&d->out->absent_models, str_copy(key));
}

/* ---- Stores ---- */

typedef struct {
    random_name name;
    uint64_t last; /* segment */
} listed_store;

typedef VEC(listed_store) listed_stores;

static void find_stores(const listing *segments, listed_stores *out)
{
    vec_foreach (const listed_object, object, &segments->objects) {
        listed_store found;
        if (!segment_key_parse(object->key, &found.name, &found.last))
            continue;
        if (out->n && strcmp(out->at[out->n - 1].name.text, found.name.text) == 0)
            out->n--;
        vec_push(out, found);
    }
}

static status read_store(download *d, const listed_store *listed, const char *folder, diag *err)
{
    unpacker *u;
    unpacked done;
    diag ending;
    TRY(make_folders(folder, 0700, err));
    TRY(unpack_begin(folder, listed->name.text, &u, err));
    status s = read_segments(d, listed->name.text, listed->last, u, err);
    status ended = unpack_end(u, &done, &ending);
    if (s == OK)
        d->out->uncovered += done.dropped;
    json_object_update_missing(d->files_seen, done.files);
    json_object_update(d->needs, done.needs);
    if (done.records)
        vec_push(
            &d->out->stores,
            (archived_store){str_copy(archive_store_url(&d->out->place, listed->name.text).text),
                             str_copy(folder), done.records, json_incref(done.files)});
    json_decref(done.files);
    json_decref(done.needs);
    if (s != OK && s != ERR_CHECK_FAILED)
        return s;
    return ended == OK ? OK : (*err = ending).code;
}

static status refuse_several(const archive_place *place, const listed_stores *stores, diag *err)
{
    buf names = {0};
    vec_foreach (const listed_store, store, stores)
        buf_printf(&names, "%s%s", names.n ? ", " : "", store->name.text);
    diag_set(err, ERR_BAD_INPUT, "the archive has %zu stores; name one, as %sNAME, of %s",
             stores->n, archive_url(place, ARCHIVE_STORES).text, names.at);
    buf_free(&names);
    return ERR_BAD_INPUT;
}

static status read_stores(download *d, const char *url, const char *folder, bool only_one,
                          listed_stores *stores, diag *err)
{
    archive_reading *out = d->out;
    for (size_t i = 0; i < CONNECTIONS; i++)
        TRY(s3_open(&out->place, NULL, &d->fetches[i].client, err));
    path_text start = path_format(ARCHIVE_STORES "%s%s", out->place.store.text,
                                  *out->place.store.text ? "/" : "");
    TRY(list_objects(d->fetches[0].client, start.text, NULL, &d->segments, err));
    find_stores(&d->segments, stores);
    if (stores->n == 0)
        return diag_set(err, ERR_BAD_INPUT, "there is no store in %s", url);
    if (only_one && stores->n > 1)
        return refuse_several(&out->place, stores, err);
    vec_foreach (const listed_store, store, stores)
        TRY(read_store(d, store,
                       only_one ? folder : path_format("%s/%s", folder, store->name.text).text,
                       err));
    if (!out->stores.n && !out->loss)
        return diag_set(err, ERR_UNAVAILABLE,
                        "%s has no checkpoint yet: its first upload has not ended", url);
    list_absent_models(d);
    return check_files(d, d->files_seen, err);
}

status archive_download(const char *url, const char *folder, bool only_one, archive_reading *out,
                        diag *err)
{
    *out = (archive_reading){0};
    TRY(archive_place_parse(url, &out->place, err));
    download *d = mem_new(1, sizeof *d);
    d->out = out;
    d->files_seen = json_object();
    d->needs = json_object();
    listed_stores stores = {0};
    status s = read_stores(d, url, folder, only_one, &stores, err);
    for (size_t i = 0; i < CONNECTIONS; i++) {
        s3_close(d->fetches[i].client);
        buf_free(&d->fetches[i].bytes);
    }
    vec_free(&stores);
    listing_free(&d->segments);
    json_decref(d->files_seen);
    json_decref(d->needs);
    free(d);
    return s;
}
