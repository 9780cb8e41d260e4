#include "app/cli/stuck_store.h"

#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

enum { WRITING_SECONDS = 1, CLOSING_SECONDS = 5, STDERR_WAIT_MS = 200 };

const char stuck_store_message[] =
    "stopping without the store, which is locked or whose disk has stalled";

void vigil_note_closing(store_vigil *v)
{
    pthread_mutex_lock(&v->lock);
    v->closing_since = clock_seconds();
    pthread_mutex_unlock(&v->lock);
}

bool vigil_finds_store_stuck(store_vigil *v)
{
    pthread_mutex_lock(&v->lock);
    bool stuck = v->closing_since > 0 ? clock_seconds() - v->closing_since > CLOSING_SECONDS
                                      : audit_busy_seconds(v->writer) > WRITING_SECONDS;
    pthread_mutex_unlock(&v->lock);
    return stuck;
}

/* A thread that is stuck in the kernel cannot be joined. */
void leave_stuck_store(span line)
{
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, STDERR_WAIT_MS) > 0)
        write_all(STDERR_FILENO, line);
    _exit(status_exit_code(ERR_UNAVAILABLE));
}
