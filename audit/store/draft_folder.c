#include "audit/store/draft_folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/store/folder.h"
#include "base/file.h"
#include "base/mem.h"

status draft_folder_begin(const char *path, draft_folder *out, diag *err)
{
    if (!*path || (access(path, F_OK) == 0 && !is_empty_folder(path)))
        return diag_set(err, ERR_BAD_INPUT,
                        "\"%s\" exists already, or is no name; name a new folder", path);
    size_t n = strlen(path);
    while (n > 1 && path[n - 1] == '/')
        n--;
    out->final_path = mem_copy(path, n);
    out->path = str_format("%s.%s.partial", out->final_path, random_name_new().text);
    status s = make_folders(out->path, 0700, err);
    return s == OK ? OK : draft_folder_end(out, s, err);
}

/* One flush for all the files: a bundle can have very many. */
static bool publish(const draft_folder *draft)
{
    int fd = open(draft->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok =
        fd >= 0 && syncfs(fd) == 0 && rename(draft->path, draft->final_path) == 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return ok;
}

status draft_folder_end(draft_folder *draft, status s, diag *err)
{
    diag ignored;
    if (s == OK && !publish(draft))
        s = diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", draft->final_path);
    if (s != OK)
        remove_tree(draft->path, &ignored);
    free(draft->path);
    free(draft->final_path);
    return s;
}
