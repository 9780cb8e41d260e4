#include "audit/archive/temp_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <unistd.h>

#include "audit/store/folder.h"
#include "base/env.h"
#include "base/file.h"

#define FOLDER_PREFIX "verbatim-archive-"

struct temp_folder {
    path_text path;
    int lock; /* the folder, with its flock; or -1 */
};

/* ---- Signals ---- */

static void (*on_new_folder)(void);

/* A folder that finds no room here is left to the next command. */
static temp_folder *_Atomic watched[16];

/* As remove_tree, but with only the calls that a signal's handler may make. */
static void remove_at(int parent, const char *name)
{
    _Alignas(struct dirent64) char entries[2048];
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    for (ssize_t n; fd >= 0 && (n = getdents64(fd, entries, sizeof entries)) > 0;)
        for (ssize_t at = 0; at < n;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            if (entry->d_name[0] != '.')
                remove_at(fd, entry->d_name);
            at += entry->d_reclen;
        }
    if (fd >= 0)
        close(fd);
    unlinkat(parent, name, fd >= 0 ? AT_REMOVEDIR : 0);
}

void temp_folders_remove_all(void)
{
    for (size_t i = 0; i < COUNT_OF(watched); i++) {
        const temp_folder *f = atomic_exchange(&watched[i], NULL);
        if (f)
            remove_at(AT_FDCWD, f->path.text);
    }
}

void temp_folders_announce_to(void (*listener)(void))
{
    on_new_folder = listener;
}

static void watch(temp_folder *f)
{
    on_new_folder();
    for (size_t i = 0; i < COUNT_OF(watched); i++)
        if (atomic_compare_exchange_strong(&watched[i], &(temp_folder *){NULL}, f))
            return;
}

/* ---- Folders ---- */

/* Those of processes that were killed. One that is still empty may not be locked yet. */
static void remove_leftovers(const char *parent)
{
    str_list names = list_folder(parent);
    vec_foreach (char *, name, &names) {
        if (!span_starts_with(span_of(*name), span_of(FOLDER_PREFIX)) ||
            strlen(*name) != strlen(FOLDER_PREFIX) + sizeof(random_name) - 1)
            continue;
        path_text path = path_format("%s/%s", parent, *name);
        int fd = open(path.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        struct stat info;
        diag ignored;
        if (fd < 0)
            continue;
        if (fstat(fd, &info) == 0 && info.st_uid == geteuid() && !is_empty_folder(path.text) &&
            flock(fd, LOCK_EX | LOCK_NB) == 0)
            remove_tree(path.text, &ignored);
        close(fd);
    }
    str_list_free(&names);
}

status temp_folder_new(temp_folder **out, diag *err)
{
    /* Not /tmp, which is often memory. */
    const char *parent = env_text("TMPDIR") ? env_text("TMPDIR") : "/var/tmp";
    remove_leftovers(parent);
    path_text path = path_format("%s/" FOLDER_PREFIX "%s", parent, random_name_new().text);
    *out = NULL;
    if (mkdir(path.text, 0700) != 0)
        return diag_errno(err, ERR_UNAVAILABLE,
                          "cannot read an archive into %s, which TMPDIR can change", parent);
    temp_folder *f = mem_new(1, sizeof *f);
    *f = (temp_folder){path, open(path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (f->lock < 0 || flock(f->lock, LOCK_EX) != 0) {
        diag_errno(err, ERR_UNAVAILABLE, "cannot lock %s", path.text);
        temp_folder_free(f);
        return ERR_UNAVAILABLE;
    }
    if (on_new_folder)
        watch(f);
    *out = f;
    return OK;
}

void temp_folder_free(temp_folder *f)
{
    diag ignored;
    if (!f)
        return;
    remove_tree(f->path.text, &ignored);
    for (size_t i = 0; i < COUNT_OF(watched); i++)
        atomic_compare_exchange_strong(&watched[i], &(temp_folder *){f}, NULL);
    if (f->lock >= 0)
        close(f->lock);
    free(f);
}

const char *temp_folder_path(const temp_folder *f)
{
    return f->path.text;
}
