/* What a bucket gives a reader: segments, and lists of versions. */
#include "app/cli/command.h"
#include "audit/archive/listing.h"
#include "audit/archive/segment.h"
#include "audit/archive/unpack.h"
#include "audit/store/store.h"
#include "tests/fuzz/fuzz.h"

/* An entry that reads is written again as the same bytes. */
static void rewrite_entries(span entries)
{
    buf again = {0};
    span rest = entries;
    for (segment_entry e; rest.n && accepted(segment_next(&rest, &e, &err));)
        segment_add(&again, &e);
    require(span_starts_with(entries, buf_span(&again)));
    buf_free(&again);
}

/* They get a header and a checksum, so that the code behind those is reached. A store has either
 * all of a segment or none, and is then read as an auditor reads it. */
static void unpack_entries(const char *name, span entries)
{
    buf segment = {0};
    unpacker *u;
    unpacked done;
    sql *db;
    const char *folder = scratch_folder("store");
    segment_begin(&segment, name, 1);
    buf_add_span(&segment, entries);
    segment_end(&segment);
    require_ok(unpack_begin(folder, name, &u, &err));
    bool is_taken = accepted(unpack_segment(u, buf_span(&segment), &err));
    require_ok(unpack_end(u, &done, &err));
    sometimes(done.records > 0);
    require(is_taken || done.records == 0);
    require_ok(store_open_to_read(folder, &db, &err));
    require((uint64_t)sql_int(db, "SELECT count(*) FROM records", "") == done.records);
    sql_close(db);
    if (done.records) {
        RUN(verify_command, folder, "--threads", "1");
        RUN(log_command, "list", folder, "--where", "case=4711");
    }
    const char *key;
    json_t *sha256_hex;
    json_object_foreach (done.files, key, sha256_hex)
        require(!strstr(key, "/../"));
    json_decref(done.files);
    json_decref(done.needs);
    buf_free(&segment);
}

static void read_page(span page)
{
    listing l = {0};
    listing_add_page(&l, page, "p/");
    listing_add_page(&l, page, "p/");
    listing_end(&l);
    sometimes(l.objects.n > 1);
    vec_foreach (const listed_object, object, &l.objects) {
        random_name store;
        uint64_t number;
        require(listing_find(&l, object->key) == object);
        if (sometimes(segment_key_parse(object->key, &store, &number)))
            require(strcmp(segment_key(store.text, number).text, object->key) == 0);
    }
    listing_free(&l);
}

/* A store's name, and in all the rest, a segment's entries or a page of a listing. */
void fuzz_archive(span input)
{
    span name = next_part(&input), entries;
    if (span_starts_with(input, span_of("<"))) {
        read_page(input);
        return;
    }
    (void)accepted(segment_open(input, "", 1, &entries, &err));
    rewrite_entries(input);
    unpack_entries(temporary(mem_copy(name.at, MIN(name.n, sizeof(random_name) - 1))), input);
}
