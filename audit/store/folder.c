#include "audit/store/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <sys/file.h>
#include <unistd.h>

#include "audit/store/file_system.h"
#include "audit/store/store.h"
#include "base/clock.h"
#include "base/file.h"

static const char *const own_files[] = {STORE_DATABASE, STORE_DATABASE "-wal",
                                        STORE_DATABASE "-shm", "write.lock"};

random_name random_name_new(void)
{
    random_name name;
    uint8_t bytes[sizeof name.text / 2];
    if (sodium_init() < 0)
        abort();
    randombytes_buf(bytes, sizeof bytes);
    sodium_bin2hex(name.text, sizeof name.text, bytes, sizeof bytes);
    return name;
}

status store_folder_open(const char *path, store_folder *out, diag *err)
{
    /* The library's host may change its working folder. */
    *out = (store_folder){path_absolute(path), .lock = -1};
    TRY(make_folders(path, 0700, err));
    TRY(refuse_network_file_system(path, "store", err));
    /* A folder that is in other use keeps its permissions. The files are private in any case. */
    if (is_empty_folder(path))
        chmod(path, 0700);
    path_text lock = path_format("%s/write.lock", path);
    out->lock = open(lock.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return out->lock < 0 ? diag_errno(err, ERR_UNAVAILABLE, "cannot open %s", lock.text) : OK;
}

void store_folder_close(store_folder *f)
{
    if (f->lock >= 0)
        close(f->lock);
    free(f->path);
}

/* flock has no timeout. A busy writer lets go only for moments, so the tries stay close. */
status store_folder_lock(store_folder *f, diag *err)
{
    enum { PAUSE_MICROSECONDS = 200 };
    for (double start = clock_seconds(); flock(f->lock, LOCK_EX | LOCK_NB) != 0;) {
        if (errno != EWOULDBLOCK && errno != EINTR)
            return diag_errno(err, ERR_UNAVAILABLE, "cannot lock the store %s", f->path);
        if (clock_seconds() - start > STORE_PATIENCE_SECONDS)
            return diag_set(err, ERR_UNAVAILABLE,
                            "the store %s is locked: another process has held its write.lock for "
                            "%d seconds, and may be stopped",
                            f->path, STORE_PATIENCE_SECONDS);
        usleep(PAUSE_MICROSECONDS);
    }
    return OK;
}

void store_folder_unlock(store_folder *f)
{
    flock(f->lock, LOCK_UN);
}

static path_text own_path(const store_folder *f, size_t file)
{
    return path_format("%s/%s", f->path, own_files[file]);
}

status store_folder_note_files(store_folder *f, diag *err)
{
    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        TRY(open_file_note(own_path(f, i).text, "store", &f->own[i], err));
    return OK;
}

status store_folder_check_files(const store_folder *f, diag *err)
{
    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        TRY(open_file_check(own_path(f, i).text, "store", &f->own[i], err));
    return OK;
}

/* With its links resolved as far as it exists, and a final slash. The caller frees it. */
static char *resolved_folder(const char *path)
{
    char *known = path_absolute(path), *rest = str_copy(""), *real;
    while (!(real = realpath(known, NULL))) {
        char *slash = strrchr(known, '/');
        if (!slash)
            break;
        char *longer = slash[1] ? str_format("%s%s", slash, rest) : str_copy(rest);
        free(rest);
        rest = longer;
        slash[slash == known] = '\0';
    }
    char *whole = str_format("%s%s/", !real ? known : strcmp(real, "/") == 0 ? "" : real, rest);
    free(real);
    free(rest);
    free(known);
    return whole;
}

bool folders_overlap(const char *one, const char *other)
{
    char *a = resolved_folder(one), *b = resolved_folder(other);
    bool overlap = strncmp(a, b, MIN(strlen(a), strlen(b))) == 0;
    free(a);
    free(b);
    return overlap;
}
