#include "audit/archive/fetch_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "audit/archive/listing.h"
#include "audit/archive/object.h"
#include "base/file.h"

static bool has_digest(const char *path, digest wanted)
{
    FILE *file = is_file(path) ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    sha256_stream *stream = sha256_begin();
    char block[1 << 16];
    for (size_t n; (n = fread(block, 1, sizeof block, file)) > 0;)
        sha256_add(stream, block, n);
    fclose(file);
    return digest_equal(sha256_end(stream), wanted);
}

static status fetch_version(s3 *client, const char *key, const char *version, digest wanted,
                            const char *path, diag *err)
{
    digest found;
    path_text partial = path_format("%s.partial", path);
    int fd = open(partial.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, MODE_PRIVATE);
    if (fd < 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", partial.text);
    status s = object_hash(client, key, version, fd, &found, err);
    if (s == OK && !digest_equal(found, wanted))
        s = diag_set(err, ERR_UNAVAILABLE, "%s is not the file of that model",
                     archive_url(s3_place(client), key).text);
    if ((close(fd) != 0 || (s == OK && rename(partial.text, path) != 0)) && s == OK)
        s = diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", path);
    if (s != OK)
        unlink(partial.text);
    return s;
}

static status fetch(const archive_place *place, const char *key, digest wanted, const char *path,
                    diag *err)
{
    s3 *client;
    listing found = {0};
    TRY(s3_open(place, NULL, &client, err));
    status s = list_objects(client, key, NULL, &found, err);
    const object_version *original = original_version(listing_find(&found, key));
    if (s == OK)
        s = original
                ? fetch_version(client, key, original->id, wanted, path, err)
                : diag_set(err, ERR_UNAVAILABLE, "there is no %s", archive_url(place, key).text);
    listing_free(&found);
    s3_close(client);
    return s;
}

status archive_fetch_file(const archive_place *place, const char *key, digest wanted,
                          const char *models, diag *err)
{
    if (!is_model_key(span_of(key)))
        return diag_set(err, ERR_UNAVAILABLE, "no archive can have the file %s", key);
    path_text path = path_format("%s/%s", models, key + strlen(ARCHIVE_MODELS));
    TRY(make_folders_for(path.text, 0700, err));
    int turn = open(models, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (turn >= 0)
        flock(turn, LOCK_EX); /* without it, a clash shows as a wrong digest when it is loaded */
    status s = has_digest(path.text, wanted) ? OK : fetch(place, key, wanted, path.text, err);
    if (turn >= 0)
        close(turn);
    return s;
}
