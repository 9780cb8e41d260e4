#include "app/server/journal.h"

#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "base/terminal.h"
#include "base/workers.h"

enum { MOST_WAITING_BYTES = 4 << 20, PATIENCE_MS = 1000 };

struct journal {
    workers *writer;
    atomic_size_t waiting_bytes;
    atomic_uint_least64_t dropped;
    atomic_bool closing;
    bool gave_up; /* the writer's own */
};

typedef struct {
    journal *journal;
    buf text;
} entry;

status journal_open(journal **out, diag *err)
{
    *out = mem_new(1, sizeof **out);
    return workers_start("journal", 1, 1, &(*out)->writer, err);
}

void journal_close(journal *j)
{
    if (!j)
        return;
    j->closing = true;
    workers_stop(j->writer);
    free(j);
}

/* A pipe that is ready takes PIPE_BUF bytes without blocking. */
static bool write_patiently(journal *j, span text)
{
    while (text.n && !j->gave_up) {
        if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, PATIENCE_MS) <= 0) {
            j->gave_up = j->closing;
            continue;
        }
        size_t n = MIN(text.n, PIPE_BUF);
        if (!write_all(STDERR_FILENO, (span){text.at, n}))
            break;
        text = (span){text.at + n, text.n - n};
    }
    return text.n == 0;
}

static void write_entry(void *self)
{
    entry *e = self;
    buf shown = {0}; /* people read logs on terminals */
    terminal_text(&shown, buf_span(&e->text), true);
    e->journal->dropped += !write_patiently(e->journal, buf_span(&shown));
    buf_free(&shown);
    e->journal->waiting_bytes -= e->text.n;
    buf_free(&e->text);
    free(e);
}

buf journal_line(const char *event)
{
    buf line = {0};
    jw_object(&line, NULL);
    jw_text(&line, "time", time_format(clock_unix_ms()).text);
    jw_text(&line, "event", event);
    return line;
}

void journal_write(journal *j, buf *line)
{
    if (j->waiting_bytes > MOST_WAITING_BYTES) {
        j->dropped++;
        buf_free(line);
        return;
    }
    buf_add_text(line, "}\n");
    j->waiting_bytes += line->n;
    entry *e = mem_new(1, sizeof *e);
    *e = (entry){j, *line};
    *line = (buf){0};
    workers_run(j->writer, 0, write_entry, e);
}

void journal_note(journal *j, const char *event, const char *message)
{
    buf line = journal_line(event);
    jw_text(&line, "message", message);
    journal_write(j, &line);
}

uint64_t journal_dropped(journal *j)
{
    return j->dropped;
}
