#include "audit/store/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sodium.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"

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

static bool is_remote(const char *path)
{
    static const uint32_t remote[] = {NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, 0xff534d42 /* CIFS */,
                                      0xfe534d42 /* SMB2 */};
    struct statfs disk = {0};
    statfs(path, &disk);
    for (size_t i = 0; i < COUNT_OF(remote); i++)
        if ((uint32_t)disk.f_type == remote[i])
            return true;
    return false;
}

status store_folder_open(const char *path, store_folder *out, diag *err)
{
    *out = (store_folder){str_copy(path), -1, -1, random_name_new()};
    TRY(make_folders(path, 0700, err));
    if (is_remote(path))
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is on a network file system (NFS or SMB), whose locks cannot keep a "
                        "store whole; put the store on a local disk",
                        path);
    /* A folder that is in other use keeps its permissions. The files are private in any case. */
    if (is_empty_folder(path))
        chmod(path, 0700);
    char *absolute = realpath(path, NULL); /* the library's host may change its working folder */
    if (absolute) {
        free(out->path);
        out->path = absolute;
    }
    char *lock = str_format("%s/write.lock", path);
    out->lock = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    status s = out->lock < 0 ? diag_errno(err, ERR_UNAVAILABLE, "cannot open %s", lock) : OK;
    free(lock);
    return s;
}

static char *presence_path(const store_folder *f, const char *owner)
{
    return str_format("%s/live/%s", f->path, owner);
}

void store_folder_close(store_folder *f)
{
    if (f->presence >= 0) {
        char *path = presence_path(f, f->owner.text);
        unlink(path);
        free(path);
        close(f->presence);
    }
    if (f->lock >= 0)
        close(f->lock);
    free(f->path);
}

status store_folder_lock(store_folder *f, diag *err)
{
    while (flock(f->lock, LOCK_EX) != 0)
        if (errno != EINTR)
            return diag_errno(err, ERR_UNAVAILABLE, "cannot lock the store %s", f->path);
    return OK;
}

void store_folder_unlock(store_folder *f)
{
    flock(f->lock, LOCK_UN);
}

status store_folder_announce(store_folder *f, diag *err)
{
    char *live = presence_path(f, ""), *path = presence_path(f, f->owner.text);
    status s = make_folders(live, 0700, err);
    if (s == OK && ((f->presence = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0 ||
                    flock(f->presence, LOCK_EX | LOCK_NB) != 0))
        s = diag_errno(err, ERR_UNAVAILABLE, "cannot create and lock %s", path);
    free(live);
    free(path);
    return s;
}

void store_folder_sweep(const store_folder *f)
{
    char *path = presence_path(f, "");
    DIR *live = opendir(path);
    free(path);
    if (!live)
        return;
    for (const struct dirent *entry; (entry = readdir(live));) {
        int fd = openat(dirfd(live), entry->d_name, O_RDWR | O_CLOEXEC);
        if (fd < 0)
            continue;
        if (flock(fd, LOCK_EX | LOCK_NB) == 0)
            unlinkat(dirfd(live), entry->d_name, 0);
        close(fd);
    }
    closedir(live);
}

bool store_folder_has_owner(const store_folder *f, const char *owner)
{
    char *path = presence_path(f, owner);
    bool gone = access(path, F_OK) != 0 && errno == ENOENT;
    free(path);
    return !gone;
}

uint64_t store_folder_free_bytes(const store_folder *f)
{
    struct statfs disk;
    if (statfs(f->path, &disk) != 0)
        return 0;
    /* A file system that gives no size at all has no limit that it knows of. */
    return disk.f_blocks ? (uint64_t)disk.f_bavail * (uint64_t)disk.f_bsize : UINT64_MAX;
}
