#include "app/cli/lookout.h"

#include <poll.h>
#include <unistd.h>

#include "app/cli/wakeup.h"
#include "app/server/journal.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/json_write.h"

enum {
    LAST_WORDS_SECONDS = 2, /* that a stop which is due waits before it looks at the store */
    WRITING_SECONDS = 1,
    CLOSING_SECONDS = 5,
    LOOK_MS = 200,
    STDERR_WAIT_MS = 200,
};

static bool store_is_stuck(lookout *l)
{
    pthread_mutex_lock(&l->lock);
    bool stuck = l->closing_since > 0 ? clock_seconds() - l->closing_since > CLOSING_SECONDS
                                      : audit_busy_seconds(l->writer) > WRITING_SECONDS;
    pthread_mutex_unlock(&l->lock);
    return stuck;
}

/* A thread that is stuck in the kernel cannot be joined. */
static _Noreturn void leave(bool as_json)
{
    const char *message = "stopping without the store, which is locked or whose disk has stalled";
    buf line = as_json ? journal_line("error") : (buf){0};
    if (as_json)
        jw_text(&line, "message", message);
    else
        buf_printf(&line, "verbatim: %s", message);
    buf_add_text(&line, as_json ? "}\n" : "\n");
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, STDERR_WAIT_MS) > 0)
        write_all(STDERR_FILENO, buf_span(&line));
    _exit(status_exit_code(ERR_UNAVAILABLE));
}

static void look_out(void *self)
{
    lookout *l = self;
    if (!stop_was_asked())
        l->unasked_at = clock_seconds();
    else if (clock_seconds() - l->unasked_at > l->drain_seconds + LAST_WORDS_SECONDS &&
             store_is_stuck(l))
        leave(l->as_json);
}

status lookout_start(lookout *l, diag *err)
{
    pthread_mutex_init(&l->lock, NULL);
    l->unasked_at = clock_seconds();
    return ticker_start("lookout", LOOK_MS / 1e3, look_out, l, &l->ticker, err);
}

void lookout_note_closing(lookout *l)
{
    if (!l->ticker)
        return;
    pthread_mutex_lock(&l->lock);
    l->closing_since = clock_seconds();
    pthread_mutex_unlock(&l->lock);
}

void lookout_stop(lookout *l)
{
    ticker_close(l->ticker);
}
