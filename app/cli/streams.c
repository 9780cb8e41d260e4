#include "app/cli/streams.h"

#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/terminal.h"
#include "base/utf8.h"

typedef struct {
    int fd;
    char held[4]; /* the start of a character, or a carriage return, that the last write ended in */
    size_t n_held;
} guarded_stream;

static ssize_t write_guarded(void *self, const char *bytes, size_t n)
{
    guarded_stream *g = self;
    buf all = {0}, whole = {0}, shown = {0};
    buf_add(&all, g->held, g->n_held);
    buf_add(&all, bytes, n);
    bool ends_in_return = n && bytes[n - 1] == '\r';
    size_t taken = utf8_add_lossy(&whole, (span){all.at, all.n - ends_in_return}, ends_in_return);
    g->n_held = all.n - taken;
    memcpy(g->held, all.at + taken, g->n_held);
    terminal_text(&shown, buf_span(&whole), true);
    bool written = write_all(g->fd, buf_span(&shown));
    buf_free(&all);
    buf_free(&whole);
    buf_free(&shown);
    return written ? (ssize_t)n : 0;
}

static void guard(FILE **stream, guarded_stream *g, int buffering)
{
    FILE *guarded = fopencookie(g, "w", (cookie_io_functions_t){.write = write_guarded});
    if (!guarded)
        abort();
    setvbuf(guarded, NULL, buffering, 0);
    *stream = guarded;
}

void guard_streams(void)
{
    static guarded_stream out = {.fd = STDOUT_FILENO}, errors = {.fd = STDERR_FILENO};
    if (isatty(STDOUT_FILENO))
        guard(&stdout, &out, _IOLBF);
    guard(&stderr, &errors, _IONBF);
}
