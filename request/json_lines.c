#include "request/json_lines.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "request/batch_line.h"
#include "request/json_extent.h"

enum { READ_BYTES = 1 << 16 };

struct json_lines {
    char *name;
    int fd;
    int read_errno;  /* a failure that has yet to be reported */
    size_t unbroken; /* bytes read since the last request ended */
    bool ended, begun, in_array;
    char ahead[READ_BYTES]; /* bytes `at` to `filled` are read but not taken */
    size_t at, filled;
    size_t line;
    int last; /* the byte taken last */

    buf text; /* the request in hand */
    bool too_long;
    batch_line unwrapped;
};

/* ---- Bytes ---- */

static void fill(json_lines *r)
{
    memmove(r->ahead, r->ahead + r->at, r->filled - r->at);
    r->filled -= r->at;
    r->at = 0;
    ssize_t n = read(r->fd, r->ahead + r->filled, READ_BYTES - r->filled);
    if (n > 0) {
        r->filled += (size_t)n;
        r->unbroken += (size_t)n;
        r->ended = r->unbroken > JSON_LINE_MAX_SKIPPED_BYTES;
    } else if (n == 0 || errno != EINTR) {
        r->ended = true;
        r->read_errno = n ? errno : 0;
    }
}

/* The byte `offset` places ahead; EOF past the input, or past what can be looked at. */
static int peek(json_lines *r, size_t offset)
{
    while (r->at + offset >= r->filled && offset < READ_BYTES && !r->ended)
        fill(r);
    return r->at + offset < r->filled ? (unsigned char)r->ahead[r->at + offset] : EOF;
}

static void skip(json_lines *r)
{
    int c = (unsigned char)r->ahead[r->at++];
    r->line += c == '\r' || (c == '\n' && r->last != '\r');
    r->last = c;
}

/* Takes n bytes that have been read. Only the last may end a line. */
static void take_bytes(json_lines *r, size_t n)
{
    size_t kept = MIN(n, JSON_LINE_MAX_BYTES - r->text.n);
    r->too_long |= kept < n;
    buf_add(&r->text, r->ahead + r->at, kept);
    r->at += n - 1;
    skip(r);
}

static void take(json_lines *r)
{
    take_bytes(r, 1);
}

static size_t past_spaces(json_lines *r, size_t offset)
{
    while (is_space(peek(r, offset)))
        offset++;
    return offset;
}

/* Byte-order marks count as blank, since joined files have them between requests. */
static void skip_blanks(json_lines *r)
{
    for (;;) {
        if (is_space(peek(r, 0)))
            skip(r);
        else if (peek(r, 0) == 0xef && peek(r, 1) == 0xbb && peek(r, 2) == 0xbf)
            r->at += 3;
        else
            return;
    }
}

/* ---- Taking one request's text ---- */

/* A list of anything but objects is a bad first line, not the file's layout. */
static bool opens_array(json_lines *r)
{
    if (peek(r, 0) != '[')
        return false;
    size_t first = past_spaces(r, 1);
    return peek(r, first) == '{' ||
           (peek(r, first) == ']' && peek(r, past_spaces(r, first + 1)) == EOF);
}

static void take_element(json_lines *r)
{
    nesting n = {0};
    for (int c; (c = peek(r, 0)) != EOF; take(r)) {
        if (ends_value(&n, c) && (c == ',' || c == ']')) {
            r->in_array = c == ',';
            skip(r);
            return;
        }
    }
}

static void take_rest_of_line(json_lines *r)
{
    while (!ends_line(peek(r, 0))) {
        size_t n = 1;
        while (r->at + n < r->filled && !ends_line((unsigned char)r->ahead[r->at + n]))
            n++;
        take_bytes(r, n);
    }
}

/* A brace alone on its line opens an indented object, which lasts while lines are indented. */
static void take_line(json_lines *r)
{
    take_rest_of_line(r);
    bool indented = span_is(trimmed(buf_span(&r->text)), "{");
    while (indented) {
        while (peek(r, 0) != EOF && ends_line(peek(r, 0)))
            take(r);
        int first = peek(r, 0);
        indented = is_space(first);
        if (indented || first == '}')
            take_rest_of_line(r);
    }
}

/* ---- Reading it ---- */

/* Reports, once, that reading ended for want of a request's end. */
static status check_not_endless(json_lines *r, diag *err)
{
    size_t unbroken = r->unbroken;
    r->unbroken = 0;
    if (unbroken <= JSON_LINE_MAX_SKIPPED_BYTES)
        return OK;
    r->at = r->filled;
    r->in_array = false;
    return diag_set(err, ERR_BAD_INPUT,
                    "a request has a limit of %d MiB, and none ends within %d MiB; the rest of "
                    "the input is not read",
                    JSON_LINE_MAX_BYTES >> 20, JSON_LINE_MAX_SKIPPED_BYTES >> 20);
}

static status interpret(json_lines *r, json_line *out, diag *err)
{
    TRY(check_not_endless(r, err));
    if (r->too_long)
        return diag_set(err, ERR_BAD_INPUT, "the request is longer than the limit of %d MiB",
                        JSON_LINE_MAX_BYTES >> 20);
    return batch_line_read(&r->unwrapped, buf_span(&r->text), out, err);
}

/* ---- The reader ---- */

status json_lines_open(const char *path, json_lines **out, diag *err)
{
    bool piped = strcmp(path, "-") == 0;
    if (!piped && is_folder(path))
        return diag_set(err, ERR_BAD_INPUT, "%s is a folder, not a file of requests", path);
    int fd = piped ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return diag_errno(err, ERR_BAD_INPUT, "cannot read %s", path);
    json_lines *r = *out = mem_new(1, sizeof *r);
    r->name = str_copy(piped ? "standard input" : path);
    r->fd = fd;
    r->line = 1;
    return OK;
}

void json_lines_close(json_lines *r)
{
    if (!r)
        return;
    close(r->fd);
    buf_free(&r->text);
    batch_line_clear(&r->unwrapped);
    free(r->name);
    free(r);
}

const char *json_lines_name(const json_lines *r)
{
    return r->name;
}

/* Moves to the next request's first byte, or to the end. */
static void find_request(json_lines *r)
{
    skip_blanks(r);
    if (!r->begun && opens_array(r)) {
        r->in_array = true;
        skip(r);
        skip_blanks(r);
    }
    r->begun = true;
    if (r->in_array && peek(r, 0) == ']') {
        r->in_array = false;
        skip(r);
        skip_blanks(r);
    }
}

/* Reports, once, an end that is not the input's proper one. */
static bool ended_badly(json_lines *r, diag *err)
{
    if (check_not_endless(r, err) != OK)
        return true;
    errno = r->read_errno;
    if (r->read_errno)
        diag_errno(err, ERR_UNAVAILABLE, "cannot read on");
    else if (r->in_array)
        diag_set(err, ERR_BAD_INPUT, "the array of requests is not closed; is the file cut short?");
    r->read_errno = 0;
    r->in_array = false;
    return err->code != OK;
}

bool json_lines_next(json_lines *r, json_line *out)
{
    buf_truncate(&r->text, 0);
    batch_line_clear(&r->unwrapped);
    r->too_long = false;

    find_request(r);
    *out = (json_line){.line = r->line, .body = span_of("")};
    if (peek(r, 0) == EOF)
        return ended_badly(r, &out->error);
    if (r->in_array)
        take_element(r);
    else
        take_line(r);
    if (interpret(r, out, &out->error) != OK && !out->body.n)
        batch_line_salvage(&r->unwrapped, buf_span(&r->text), out);
    return true;
}

int json_lines_waits_on(json_lines *r)
{
    for (;;) {
        while (r->at < r->filled && is_space(r->ahead[r->at]))
            skip(r);
        size_t n = r->filled - r->at;
        if (r->ended || n == READ_BYTES || memchr(r->ahead + r->at, '\n', n) ||
            memchr(r->ahead + r->at, '\r', n))
            return -1;
        if (poll(&(struct pollfd){.fd = r->fd, .events = POLLIN}, 1, 0) <= 0)
            return r->fd;
        fill(r);
    }
}
