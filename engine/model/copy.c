#include "engine/model/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/note.h"
#include "engine/model/folder.h"

#define PARTIAL ".draft"

enum {
    SPARE_BYTES = 64 << 20, /* for a store on the same disk */
    /* A checked file gets this time of change, 2000-01-01, which any later write replaces. */
    CHECKED_AT = 946684800,
};

typedef struct {
    model_folder from, to;
    int to_fd;
    copy_options options;
    uint64_t bytes_left;
} copying;

static const struct timespec checked[2] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = CHECKED_AT}};

static uint64_t size_in(const model_folder *f, const char *name)
{
    struct stat info = {0};
    char *path = str_format("%s/%s", f->path, name);
    stat(path, &info);
    free(path);
    return (uint64_t)info.st_size;
}

static bool is_intact(copying *c, const char *name)
{
    struct stat info;
    diag differs;
    if (fstatat(c->to_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode) ||
        info.st_nlink > 1)
        return false;
    if (!c->options.distrusts && info.st_mtime == CHECKED_AT &&
        (uint64_t)info.st_size == size_in(&c->from, name))
        return true;
    if (folder_hash(&c->to, name, &differs) != OK)
        return false;
    utimensat(c->to_fd, name, checked, 0);
    return true;
}

static status check_room(const copying *c, diag *err)
{
    struct statvfs disk;
    if (fstatvfs(c->to_fd, &disk) != 0 || disk.f_blocks == 0)
        return OK;
    uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize, needed = c->bytes_left + SPARE_BYTES;
    if (room >= needed)
        return OK;
    return diag_set(err, ERR_UNAVAILABLE, "%s needs %.0f MB, and its disk has %.0f MB free",
                    c->to.path, (double)needed / 1e6, (double)room / 1e6);
}

static status fill(copying *c, const char *name, int partial, diag *err)
{
    int fd;
    uint64_t size;
    TRY(folder_open(&c->from, name, &fd, &size, err));
    status s = OK;
    if (ioctl(partial, FICLONE, fd) == 0)
        s = folder_hash_open(&c->from, name, partial, (uint64_t)lseek(partial, 0, SEEK_END), -1,
                             err);
    else if ((s = check_room(c, err)) == OK)
        s = folder_hash_open(&c->from, name, fd, size, partial, err);
    close(fd);
    return s;
}

/* Gives the partial file its name, which may lie in a folder of its own. */
static bool put_in_place(const copying *c, const char *name)
{
    const char *last = last_name(name);
    char *inner = last == name ? str_copy(".") : mem_copy(name, (size_t)(last - name - 1));
    mkdirat(c->to_fd, inner, 0777);
    int fd = openat(c->to_fd, inner, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    free(inner);
    if (fd < 0)
        return false;
    bool placed =
        !renameat(c->to_fd, PARTIAL, fd, last) && !fsync(fd) && (last == name || !fsync(c->to_fd));
    close(fd);
    return placed;
}

static status copy_file(copying *c, const char *name, diag *err)
{
    int fd = openat(c->to_fd, PARTIAL, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, MODE_SHARED);
    if (fd < 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot write %s/" PARTIAL, c->to.path);
    status s = fill(c, name, fd, err);
    futimens(fd, checked);
    if (s == OK && (fsync(fd) || !put_in_place(c, name)))
        s = diag_errno(err, ERR_UNAVAILABLE, "cannot write %s/%s", c->to.path, name);
    if (s != OK)
        unlinkat(c->to_fd, PARTIAL, 0);
    close(fd);
    return s;
}

/* Processes that start together make one copy between them, and a killed one leaves no partial
 * file. */
static status take_turn(const copying *c, int *lock, diag *err)
{
    *lock = openat(c->to_fd, ".lock", O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, MODE_SHARED);
    if (*lock >= 0 && flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        note_printf("waiting for another process, which is copying the model to %s", c->to.path);
    if (*lock < 0 || flock(*lock, LOCK_EX) != 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot lock %s", c->to.path);
    unlinkat(c->to_fd, PARTIAL, 0);
    return OK;
}

static status copy_missing(copying *c, const model_files *files, int *lock, diag *err)
{
    for (size_t i = 0; i < files->n; i++) {
        if (is_intact(c, files->at[i].name))
            continue;
        if (*lock < 0 && c->options.is_shared) {
            TRY(take_turn(c, lock, err));
            i--;
            continue;
        }
        c->bytes_left = 0;
        for (size_t later = i; later < files->n; later++)
            if (later == i || size_in(&c->to, files->at[later].name) == 0)
                c->bytes_left += size_in(&c->from, files->at[later].name);
        TRY(copy_file(c, files->at[i].name, err));
    }
    return OK;
}

status model_copy(const char *from, const model_files *files, const char *to, copy_options options,
                  diag *err)
{
    model_files list = *files;
    copying c = {{from, &list, true, options.progress},
                 {to, &list, true, options.progress},
                 .options = options};
    TRY(make_folders(to, 0777, err));
    if ((c.to_fd = open(to, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot open %s", to);
    int lock = -1;
    status s = copy_missing(&c, files, &lock, err);
    if (lock >= 0)
        close(lock);
    close(c.to_fd);
    return s;
}
