#include "tests/audit/faulty_disk.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/random.h"

/* A write or truncation that no sync has covered yet. */
typedef struct {
    char *path; /* NULL once it is synced */
    int64_t offset, old_size;
    char *old_bytes, *new_bytes;
    size_t n_old, n_new;
} change;

typedef struct {
    const sqlite3_file *file;
    char *path;
} open_file;

static struct {
    disk_fault fault;
    int64_t at, count;
    sqlite3_vfs vfs, *real_vfs;
    const sqlite3_io_methods *real;
    VEC(open_file) files;
    VEC(change) changes;
} disk;

static const char *path_of(const sqlite3_file *file)
{
    size_t i = disk.files.n - 1;
    while (disk.files.at[i].file != file)
        i--;
    return disk.files.at[i].path;
}

static void put(const change *c, const char *bytes, size_t n, bool restores_size)
{
    int fd = c->path ? open(c->path, O_WRONLY) : -1;
    if (fd >= 0 && (pwrite(fd, bytes, n, c->offset) != (ssize_t)n ||
                    (restores_size && ftruncate(fd, c->old_size) != 0)))
        abort();
    close(fd);
}

static void lose_power(void)
{
    rng random = {(uint64_t)disk.at};
    for (size_t i = disk.changes.n; i-- > 0;)
        put(&disk.changes.at[i], disk.changes.at[i].old_bytes, disk.changes.at[i].n_old, true);
    for (size_t i = 0; disk.fault == FAULT_TORN_WRITES && i < disk.changes.n; i++)
        if (rng_next(&random) & 1)
            put(&disk.changes.at[i], disk.changes.at[i].new_bytes, disk.changes.at[i].n_new, false);
    _exit(EXIT_POWER_LOST);
}

static int next_operation(bool needs_space)
{
    if (++disk.count < disk.at)
        return SQLITE_OK;
    if (disk.fault == FAULT_ERROR_ONCE)
        return disk.count == disk.at ? SQLITE_IOERR : SQLITE_OK;
    if (disk.fault == FAULT_DISK_FULL)
        return needs_space ? SQLITE_FULL : SQLITE_OK;
    lose_power();
    return SQLITE_OK;
}

/* `bytes` is NULL for a truncation, which takes all from `offset` on. */
static void remember(sqlite3_file *file, const void *bytes, size_t n, int64_t offset)
{
    sqlite3_int64 size;
    disk.real->xFileSize(file, &size);
    size_t after = (size_t)MAX(size - offset, 0);
    change c = {str_copy(path_of(file)), offset, size, .n_old = bytes ? MIN(n, after) : after,
                .n_new = n};
    c.old_bytes = mem_new(c.n_old + 1, 1);
    c.new_bytes = mem_copy(bytes ? bytes : "", n);
    disk.real->xRead(file, c.old_bytes, (int)c.n_old, offset);
    vec_push(&disk.changes, c);
}

static void make_durable(const char *path)
{
    for (size_t i = 0; i < disk.changes.n; i++) {
        change *c = &disk.changes.at[i];
        if (c->path && strcmp(c->path, path) == 0) {
            free(c->path);
            c->path = NULL;
        }
    }
}

static int faulty_write(sqlite3_file *file, const void *bytes, int n, sqlite3_int64 offset)
{
    int code = next_operation(true);
    if (code != SQLITE_OK)
        return code;
    remember(file, bytes, (size_t)n, offset);
    return disk.real->xWrite(file, bytes, n, offset);
}

static int faulty_truncate(sqlite3_file *file, sqlite3_int64 size)
{
    int code = next_operation(false);
    if (code != SQLITE_OK)
        return code;
    remember(file, NULL, 0, size);
    return disk.real->xTruncate(file, size);
}

static int faulty_sync(sqlite3_file *file, int flags)
{
    (void)flags;
    int code = next_operation(false);
    if (code == SQLITE_OK)
        make_durable(path_of(file));
    return code;
}

static int faulty_delete(sqlite3_vfs *vfs, const char *path, int sync_folder)
{
    (void)vfs, (void)sync_folder;
    make_durable(path);
    return disk.real_vfs->xDelete(disk.real_vfs, path, 0);
}

/* SQLite's kinds of file lock and close differently, but all read and write alike. */
static int faulty_open(sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags, int *out)
{
    (void)vfs;
    int code = disk.real_vfs->xOpen(disk.real_vfs, path, file, flags, out);
    if (code != SQLITE_OK || !path)
        return code;
    disk.real = file->pMethods;
    sqlite3_io_methods *methods = mem_copy(disk.real, sizeof *methods);
    methods->xWrite = faulty_write;
    methods->xTruncate = faulty_truncate;
    methods->xSync = faulty_sync;
    vec_push(&disk.files, (open_file){file, str_copy(path)});
    file->pMethods = methods;
    return code;
}

void faulty_disk_install(disk_fault fault, int64_t at_operation)
{
    disk.fault = fault;
    disk.at = at_operation;
    disk.real_vfs = sqlite3_vfs_find(NULL);
    disk.vfs = *disk.real_vfs;
    disk.vfs.zName = "faulty";
    disk.vfs.xOpen = faulty_open;
    disk.vfs.xDelete = faulty_delete;
    sqlite3_vfs_register(&disk.vfs, 1);
}

int64_t faulty_disk_operations(void)
{
    return disk.count;
}
