#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"

path_text path_format(const char *format, ...)
{
    path_text path;
    va_list args;
    va_start(args, format);
    vsnprintf(path.text, sizeof path.text, format, args);
    va_end(args);
    return path;
}

/* Unlike a buf's own growth, this can fail, and never asks for more than `most` bytes and a NUL. */
static bool make_room(buf *b, size_t more, size_t most)
{
    if (b->n + more < b->capacity)
        return true;
    size_t capacity = MIN(MAX(b->n + more, 2 * b->capacity), most) + 1;
    char *grown = realloc(b->at, capacity);
    if (grown)
        *b = (buf){grown, b->n, capacity};
    return grown != NULL;
}

status file_read_open(int fd, const char *path, size_t limit, buf *out, diag *err)
{
    struct stat info;
    size_t most = out->n + limit;
    bool too_long = fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && (size_t)info.st_size > limit;
    while (!too_long) {
        char piece[1 << 16];
        ssize_t got = read(fd, piece, sizeof piece);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return diag_errno(err, ERR_BAD_INPUT, "cannot read %s", path);
        if (out->n + (size_t)got > most)
            break;
        if (!make_room(out, (size_t)got, most))
            return diag_errno(err, ERR_UNAVAILABLE, "cannot read %s", path);
        buf_add(out, piece, (size_t)got);
        if (got == 0)
            return OK;
    }
    return diag_set(err, ERR_BAD_INPUT, "%s is larger than the limit of %zu bytes", path, limit);
}

status file_read(const char *path, size_t limit, buf *out, diag *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return diag_errno(err, ERR_BAD_INPUT, "cannot open %s", path);
    status s = file_read_open(fd, path, limit, out, err);
    close(fd);
    return s;
}

status file_read_text(const char *path, size_t limit, buf *out, diag *err)
{
    TRY(file_read(path, limit, out, err));
    return utf8_check(path, buf_span(out), err);
}

bool write_all(int fd, span bytes)
{
    for (size_t done = 0; done < bytes.n;) {
        ssize_t wrote = write(fd, bytes.at + done, bytes.n - done);
        if (wrote < 0 && errno != EINTR)
            return false;
        done += wrote < 0 ? 0 : (size_t)wrote;
    }
    return true;
}

bool sync_parent(const char *path)
{
    char *copy = str_copy(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(copy);
    if (fd < 0)
        return false;
    bool ok = fsync(fd) == 0;
    close(fd);
    return ok;
}

/* Only root can give a file away, and not every file system has modes, so neither must succeed. */
static void take_after(int fd, const struct stat *old)
{
    (void)!fchown(fd, old->st_uid, old->st_gid);
    fchmod(fd, old->st_mode & 0777);
}

static status write_and_rename(const char *path, span bytes, mode_t mode, const struct stat *old,
                               diag *err)
{
    char *partial = str_format("%s.%d.tmp", path, (int)gettid());
    int fd = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, mode);
    if (fd >= 0 && old)
        take_after(fd, old);
    bool ok = fd >= 0 && write_all(fd, bytes) && fsync(fd) == 0 && rename(partial, path) == 0 &&
              sync_parent(path);
    status s = ok ? OK : diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", path);
    if (fd >= 0)
        close(fd);
    if (!ok)
        unlink(partial);
    free(partial);
    return s;
}

status file_write(const char *path, span bytes, mode_t mode, diag *err)
{
    return write_and_rename(path, bytes, mode, NULL, err);
}

status file_replace(const char *path, span bytes, diag *err)
{
    struct stat old;
    char *real = realpath(path, NULL);
    status s = real && stat(real, &old) == 0
                   ? write_and_rename(real, bytes, old.st_mode & 0777, &old, err)
                   : file_write(path, bytes, 0666, err);
    free(real);
    return s;
}

mode_t mode_like(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return MODE_SHARED;
    return MODE_PRIVATE | (info.st_mode & S_IRGRP ? 0060 : 0) | (info.st_mode & S_IROTH ? 0006 : 0);
}

status file_overwrite(const char *path, span bytes, mode_t mode, diag *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    struct stat info;
    mode_t withheld = MODE_SHARED & ~mode;
    if (fd >= 0 && fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && info.st_mode & withheld)
        fchmod(fd, info.st_mode & ~withheld);
    bool ok = fd >= 0 && write_all(fd, bytes);
    if (fd >= 0)
        ok &= close(fd) == 0;
    return ok ? OK : diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", path);
}

status make_folders(const char *path, mode_t mode, diag *err)
{
    if (is_folder(path))
        return OK;
    char *copy = str_copy(path);
    const char *parent = dirname(copy);
    status s = strcmp(parent, path) == 0 ? OK : make_folders(parent, mode, err);
    free(copy);
    if (s == OK && mkdir(path, mode) != 0 && !(errno == EEXIST && is_folder(path)))
        return diag_errno(err, ERR_UNAVAILABLE, "cannot create the folder %s", path);
    return s;
}

status make_folders_for(const char *path, mode_t mode, diag *err)
{
    path_text copy = path_format("%s", path);
    return make_folders(dirname(copy.text), mode, err);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

status remove_tree(const char *path, diag *err)
{
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0 && errno != ENOENT)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot remove %s", path);
    return OK;
}

bool is_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool is_empty_folder(const char *path)
{
    size_t entries = 0;
    DIR *folder = opendir(path);
    while (folder && entries <= 2 && readdir(folder))
        entries++;
    if (folder)
        closedir(folder);
    return folder && entries <= 2;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

str_list list_folder(const char *path)
{
    str_list names = {0};
    struct dirent **entries = NULL;
    int n = scandir(path, &entries, is_visible, versionsort);
    for (int i = 0; i < n; i++) {
        vec_push(&names, str_copy(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return names;
}

span skip_byte_order_mark(span text)
{
    return span_starts_with(text, span_of("\xef\xbb\xbf")) ? (span){text.at + 3, text.n - 3} : text;
}

char *path_absolute(const char *path)
{
    char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);
    char *whole = here ? str_format("%s/%s", here, path) : str_copy(path);
    free(here);
    return whole;
}
