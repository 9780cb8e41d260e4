#include "audit/store/presence.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "audit/store/file_system.h"
#include "audit/store/folder.h"
#include "base/file.h"
#include "base/hash.h"

enum { KERNEL_DIGITS = 16, MOST_BYTES = 64 << 10 };

static path_text path_of(const char *folder, const char *name)
{
    return path_format("%s/live/%s", folder, name);
}

/* Processes share locks and memory exactly if they share a running kernel. */
static digest_text this_kernel(void)
{
    buf id = {0};
    diag ignored;
    file_read("/proc/sys/kernel/random/boot_id", MOST_BYTES, &id, &ignored);
    digest_text name = digest_hex(sha256(buf_span(&id)));
    name.text[KERNEL_DIGITS] = '\0';
    buf_free(&id);
    return name;
}

static bool is_elsewhere(const char *folder, const char *name)
{
    const char *dash = strchr(name, '-');
    return dash && file_system_of(folder).reach != REACH_LOCAL &&
           strcmp(dash + 1, this_kernel().text) != 0;
}

status presence_check_host(const char *folder, diag *err)
{
    str_list names = list_folder(path_of(folder, "").text);
    status s = OK;
    for (size_t i = 0; s == OK && i < names.n; i++)
        if (is_elsewhere(folder, names.at[i]))
            s = diag_set(err, ERR_UNAVAILABLE,
                         "another host is writing the store %s, which a second one would corrupt; "
                         "if that process has died, or this host has restarted since, delete "
                         "live/%s there",
                         folder, names.at[i]);
    str_list_free(&names);
    return s;
}

status presence_announce(const char *folder, const audit_model *models, size_t n, presence *out,
                         diag *err)
{
    snprintf(out->name, sizeof out->name, "%s-%.16s", random_name_new().text, this_kernel().text);
    TRY(make_folders(path_of(folder, "").text, 0700, err));
    out->path = str_copy(path_of(folder, out->name).text);
    bool is_made = (out->fd = open(out->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) >= 0 &&
                   flock(out->fd, LOCK_EX | LOCK_NB) == 0;
    for (size_t i = 0; is_made && i < n; i++)
        is_made = write_all(out->fd, span_of(models[i].base ? models[i].base : models[i].digest)) &&
                  (!models[i].adapter || write_all(out->fd, span_of(models[i].adapter)));
    if (!is_made)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot create and lock %s", out->path);
    return presence_check_host(folder, err);
}

void presence_withdraw(presence *p)
{
    if (p->path && p->fd >= 0) {
        unlink(p->path);
        close(p->fd);
    }
    free(p->path);
    p->path = NULL;
}

void presence_sweep(const char *folder)
{
    str_list names = list_folder(path_of(folder, "").text);
    for (size_t i = 0; i < names.n; i++) {
        path_text path = path_of(folder, names.at[i]);
        int fd = open(path.text, O_RDWR | O_CLOEXEC);
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && !is_elsewhere(folder, names.at[i]))
            unlink(path.text);
        if (fd >= 0)
            close(fd);
    }
    str_list_free(&names);
}

bool presence_exists(const char *folder, const char *name)
{
    return access(path_of(folder, name).text, F_OK) == 0 || errno != ENOENT;
}

bool presence_runs_model(const char *folder, const char *model)
{
    str_list names = list_folder(path_of(folder, "").text);
    bool runs = false;
    for (size_t i = 0; !runs && i < names.n; i++) {
        buf models = {0};
        diag why;
        runs = file_read(path_of(folder, names.at[i]).text, MOST_BYTES, &models, &why) == OK
                   ? strstr(buf_span(&models).at, model) != NULL
                   : presence_exists(folder, names.at[i]);
        buf_free(&models);
    }
    str_list_free(&names);
    return runs;
}

bool presence_is_alone(const char *folder, const char *name)
{
    presence_sweep(folder);
    str_list names = list_folder(path_format("%s/live", folder).text);
    bool alone = names.n == 1 && strcmp(names.at[0], name) == 0;
    str_list_free(&names);
    return alone;
}
