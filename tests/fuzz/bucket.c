/* What an S3 server answers, to a writer and to a reader of an archive. */
#include "audit/archive/download.h"
#include "audit/archive/listing.h"
#include "audit/archive/object.h"
#include "base/file.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/peer.h"

#define URL "s3://evidence/p"

/* It is only parsed. A place is written again as a URL that names it. */
static void read_url(span text)
{
    archive_place place, again;
    if (!sometimes(
            accepted(archive_place_parse(temporary(mem_copy(text.at, text.n)), &place, &err))))
        return;
    require_ok(
        archive_place_parse(archive_store_url(&place, "0123456789abcdef").text, &again, &err));
    require(strcmp(place.bucket, again.bucket) == 0 && strcmp(place.prefix, again.prefix) == 0);
}

static void use_an_object(s3 *client)
{
    int64_t seconds;
    object_state state;
    digest found;
    listing folders = {0};
    if (sometimes(accepted(bucket_check(client, false, &seconds, &err))))
        require(seconds >= 0 && seconds <= (int64_t)36525 * 86400);
    accepted(object_put(client, "put", span_of("bytes"), 1, &state, &err));
    sometimes(*state.version);
    accepted(object_look(client, "look", state.version, &(object_state){0}, &err));
    sometimes(accepted(object_retain(client, "retain", "1", 1, &err)));
    sometimes(accepted(object_hash(client, "hash", "1", -1, &found, &err)));
    accepted(list_folders(client, "folders/", &folders, &err));
    sometimes(folders.folders.n > 0);
    listing_free(&folders);
}

/* Parts: an archive's URL, and then the server's answers, as in peer.h. The version `sound` of any
 * object is a good first segment. */
void fuzz_bucket(span input)
{
    setenv("AWS_ENDPOINT_URL_S3", PEER_URL, 1);
    setenv("AWS_ACCESS_KEY_ID", "none", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "none", 1);
    read_url(next_part(&input));
    peer_add_parts(&input);
    buf sound = {0};
    buf_add_text(&sound, "200 versionId=sound\n\n");
    require_ok(file_read(prepared("segment"), 1 << 20, &sound, &err));
    peer_add(buf_span(&sound));

    archive_place place;
    s3 *client;
    require_ok(archive_place_parse(URL, &place, &err));
    require_ok(s3_open(&place, NULL, &client, &err));
    use_an_object(client);
    s3_close(client);

    archive_reading reading;
    accepted(archive_download(URL, scratch_folder("stores"), false, &reading, &err));
    sometimes(reading.stores.n > 0);
    sometimes(reading.faults.n > 0);
    archive_reading_free(&reading);
    buf_free(&sound);
}
