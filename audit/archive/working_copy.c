#include "audit/archive/working_copy.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/env.h"
#include "base/file.h"
#include "base/note.h"
#include "base/number.h"

#define FOLDER_PREFIX "verbatim-archive-"

struct working_copy {
    char *url, *folder;
    int lock; /* the folder, with its flock; or -1 */
    archive_reading reading;
    pthread_t opener;
    size_t users;
    working_copy *next;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static working_copy *open_copies;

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

static status fill(working_copy *c, diag *err)
{
    /* Not /tmp, which is often memory. */
    const char *parent = env_text("TMPDIR") ? env_text("TMPDIR") : "/var/tmp";
    remove_leftovers(parent);
    path_text folder = path_format("%s/" FOLDER_PREFIX "%s", parent, random_name_new().text);
    if (mkdir(folder.text, 0700) != 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot read %s into %s, which TMPDIR can change",
                          c->url, parent);
    c->folder = str_copy(folder.text);
    if ((c->lock = open(c->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        flock(c->lock, LOCK_EX) != 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot lock %s", c->folder);
    return archive_download(c->url, c->folder, false, &c->reading, err);
}

static void discard(working_copy *c)
{
    diag ignored;
    if (c->folder)
        remove_tree(c->folder, &ignored);
    if (c->lock >= 0)
        close(c->lock);
    archive_reading_free(&c->reading);
    free(c->folder);
    free(c->url);
    free(c);
}

status working_copy_open(const char *url, working_copy **out, diag *err)
{
    working_copy *c;
    pthread_mutex_lock(&list_lock);
    for (c = open_copies; c && !(pthread_equal(c->opener, pthread_self()) && !strcmp(c->url, url));)
        c = c->next;
    if (c)
        c->users++;
    pthread_mutex_unlock(&list_lock);
    if ((*out = c))
        return OK;
    c = mem_new(1, sizeof *c);
    *c = (working_copy){str_copy(url), .lock = -1, .opener = pthread_self(), .users = 1};
    status s = fill(c, err);
    if (s != OK) {
        discard(c);
        return s;
    }
    pthread_mutex_lock(&list_lock);
    c->next = open_copies;
    *out = open_copies = c;
    pthread_mutex_unlock(&list_lock);
    return OK;
}

working_copy *working_copy_share(working_copy *c)
{
    pthread_mutex_lock(&list_lock);
    c->users++;
    pthread_mutex_unlock(&list_lock);
    return c;
}

void working_copy_close(working_copy *c)
{
    if (!c)
        return;
    pthread_mutex_lock(&list_lock);
    bool is_last = --c->users == 0;
    for (working_copy **link = &open_copies; is_last && *link; link = &(*link)->next)
        if (*link == c) {
            *link = c->next;
            break;
        }
    pthread_mutex_unlock(&list_lock);
    if (is_last)
        discard(c);
}

const archive_reading *working_copy_reading(const working_copy *c)
{
    return &c->reading;
}

status working_copy_open_whole(const char *url, working_copy **out, diag *err)
{
    TRY(working_copy_open(url, out, err));
    const archive_reading *r = &(*out)->reading;
    if (r->loss) {
        diag_set(err, ERR_CHECK_FAILED, "%s; `verbatim log restore` gives what is left", r->loss);
        working_copy_close(*out);
        *out = NULL;
        return ERR_CHECK_FAILED;
    }
    if (r->faults.n)
        note_printf("%s%s", r->faults.at[0],
                    r->faults.n > 1 ? ". `verbatim verify` names the other faults" : "");
    if (r->uncovered)
        note_printf("an upload to %s is unfinished, which leaves out its last %" PRIu64 " record%s",
                    url, r->uncovered, plural(r->uncovered));
    return OK;
}
