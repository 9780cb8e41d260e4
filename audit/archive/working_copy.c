#include "audit/archive/working_copy.h"

#include <inttypes.h>
#include <pthread.h>

#include "audit/archive/temp_folder.h"
#include "base/note.h"
#include "base/number.h"

struct working_copy {
    char *url;
    temp_folder *folder;
    archive_reading reading;
    pthread_t opener;
    size_t users;
    working_copy *next;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static working_copy *open_copies;

static status fill(working_copy *c, diag *err)
{
    TRY(temp_folder_new(&c->folder, err));
    return archive_download(c->url, temp_folder_path(c->folder), false, &c->reading, err);
}

static void discard(working_copy *c)
{
    temp_folder_free(c->folder);
    archive_reading_free(&c->reading);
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
    *c = (working_copy){str_copy(url), .opener = pthread_self(), .users = 1};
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
