#include "service/status_board.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "audit/store/folder.h"
#include "base/file.h"
#include "base/json_read.h"
#include "base/mem.h"

enum { STATUS_MAX_BYTES = 1 << 20 };

struct status_board {
    char *folder;
    int lock;
};

/* Returns the descriptor that holds the lock, or -1. */
static int lock_folder(const char *folder, int how)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && flock(fd, how) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

/* A server posts only once it has its lock, so a status with no lock is a dead server's. */
static void visit(const char *folder, bool sweep, json_t *living)
{
    json_t *posted;
    diag ignored;
    if (json_parse_file(path_format("%s/status.json", folder).text, STATUS_MAX_BYTES, 0, &posted,
                        &ignored) != OK)
        return;
    int lock = lock_folder(folder, LOCK_SH | LOCK_NB);
    if (lock < 0) {
        json_array_append(living, posted);
    } else {
        if (sweep)
            remove_tree(folder, &ignored);
        close(lock);
    }
    json_decref(posted);
}

static json_t *read_board(const char *store, bool sweep)
{
    json_t *living = json_array();
    str_list names = list_folder(path_format("%s/serving", store).text);
    for (size_t i = 0; i < names.n; i++)
        visit(path_format("%s/serving/%s", store, names.at[i]).text, sweep, living);
    str_list_free(&names);
    return living;
}

json_t *status_board_read(const char *store)
{
    return read_board(store, false);
}

status status_board_open(const char *store, status_board **out, diag *err)
{
    json_decref(read_board(store, true));
    status_board *b = mem_new(1, sizeof *b);
    *b = (status_board){str_format("%s/serving/%s", store, random_name_new().text), -1};
    status s = make_folders(b->folder, 0700, err);
    if (s == OK && (b->lock = lock_folder(b->folder, LOCK_EX)) < 0)
        s = diag_errno(err, ERR_UNAVAILABLE, "cannot lock %s", b->folder);
    if (s != OK)
        status_board_close(b);
    *out = s == OK ? b : NULL;
    return s;
}

void status_board_close(status_board *b)
{
    if (!b)
        return;
    diag ignored; /* the next server sweeps it */
    remove_tree(b->folder, &ignored);
    if (b->lock >= 0)
        close(b->lock);
    free(b->folder);
    free(b);
}

status status_board_post(status_board *b, span object, diag *err)
{
    return file_write(path_format("%s/status.json", b->folder).text, object, 0600, err);
}
