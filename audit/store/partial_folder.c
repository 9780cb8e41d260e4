#include "audit/store/partial_folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/store/folder.h"
#include "base/file.h"
#include "base/mem.h"

status partial_folder_begin(const char *path, partial_folder *out, diag *err)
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
    return s == OK ? OK : partial_folder_end(out, s, err);
}

/* One flush for all the files: a bundle can have very many. */
static bool publish(const partial_folder *partial)
{
    int fd = open(partial->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = fd >= 0 && syncfs(fd) == 0 && rename(partial->path, partial->final_path) == 0 &&
              fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return ok;
}

status partial_folder_end(partial_folder *partial, status s, diag *err)
{
    diag ignored;
    if (s == OK && !publish(partial))
        s = diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", partial->final_path);
    if (s != OK)
        remove_tree(partial->path, &ignored);
    free(partial->path);
    free(partial->final_path);
    return s;
}
