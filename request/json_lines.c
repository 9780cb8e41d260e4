#include "request/json_lines.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "request/body.h"
#include "request/dialect/dialect.h"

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
    buf body; /* what its json_line points to outside that text */
    json_t *parsed, *custom_id;
};

#define SPACES " \t\r\n"

static bool is_space(int c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static bool ends_line(int c)
{
    return c == '\r' || c == '\n' || c == EOF;
}

/* Where a JSON value ends is found from its bytes alone, since the text may not parse. */
typedef struct {
    int depth;
    bool quoted, escaped;
} nesting;

/* Feeds one byte. True if it lies outside the value, and separates it from what follows. */
static bool ends_value(nesting *n, int c)
{
    if (n->quoted) {
        /* No string spans lines, so an unclosed one spoils only its own. */
        n->quoted = !ends_line(c) && (n->escaped || c != '"');
        n->escaped = n->quoted && !n->escaped && c == '\\';
        return false;
    }
    if (n->depth == 0 && (c == ',' || c == ':' || c == ']' || c == '}'))
        return true;
    n->quoted = c == '"';
    n->depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    return false;
}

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
    bool indented = span_is(span_trim(buf_span(&r->text), SPACES), "{");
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

/* Cuts a key or a value, and the separator after it, from the inside of an object. One with no
 * separator may have been cut short, so it counts as empty. */
static span cut_value(span *rest)
{
    nesting n = {0};
    size_t length = 0;
    while (length < rest->n && !ends_value(&n, rest->at[length]))
        length++;
    if (length == rest->n)
        return *rest = span_of("");
    span value = span_trim((span){rest->at, length}, SPACES);
    *rest = (span){rest->at + length + 1, rest->n - length - 1};
    return value;
}

/* The body's own bytes: the member "body" of a Batch line, else every member but "custom_id".
 * Returns the text of that one. */
static span extract_body(json_lines *r, json_t *object, bool wrapped)
{
    span rest = span_trim(buf_span(&r->text), SPACES), custom_id = span_of("null");
    rest = (span){rest.at + 1, rest.n - 1};
    const char *name;
    json_t *member;
    if (!wrapped)
        jw_object(&r->body, NULL);
    json_object_foreach (object, name, member) { /* in the order of the text */
        cut_value(&rest);
        span value = cut_value(&rest);
        if (strcmp(name, "custom_id") == 0)
            custom_id = value;
        else if (!wrapped)
            jw_raw(&r->body, name, value);
        else if (strcmp(name, "body") == 0)
            buf_add_span(&r->body, value);
    }
    if (!wrapped)
        jw_object_end(&r->body);
    return custom_id;
}

/* A request is a body, perhaps with a `custom_id`, or a Batch line around one. */
static status read_request(json_lines *r, json_line *out, diag *err)
{
    TRY(check_not_endless(r, err));
    if (r->too_long)
        return diag_set(err, ERR_BAD_INPUT, "the request is longer than the limit of %d MiB",
                        JSON_LINE_MAX_BYTES >> 20);
    span text = span_trim(buf_span(&r->text), SPACES);
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    TRY(json_parse_within(&room, text, JSON_AS_SENT, &r->parsed, err));
    json_t *object = r->parsed;
    if (!json_is_object(object))
        return diag_set(err, ERR_BAD_INPUT, "a request must be a JSON object");
    json_t *body = json_object_get(object, "body");
    out->body = text;
    out->parsed = body ? body : object;
    if (!body && !json_object_get(object, "custom_id"))
        return OK;

    if (json_parse(extract_body(r, object, body != NULL), JSON_AS_SENT, &r->custom_id, err) != OK)
        return diag_prefix(err, "custom_id");
    out->body = buf_span(&r->body);
    out->custom_id = json_is_null(r->custom_id) ? NULL : r->custom_id;
    if (body && !json_is_object(body))
        return diag_field(err, "body", "body must be a JSON object");
    json_object_del(object, "custom_id");
    if (body)
        TRY(dialect_by_path(object, "url", &out->dialect, err));
    return body_check_length(out->body, err); /* its keys were written anew */
}

/* A line that does not parse may still say whose it is. */
static void salvage_id(json_lines *r, json_line *out)
{
    span text = buf_span(&r->text);
    if (!span_starts_with(text, span_of("{")))
        return;
    diag ignored;
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    for (span rest = {text.at + 1, text.n - 1}; rest.n && !r->custom_id;) {
        span key = cut_value(&rest), value = cut_value(&rest);
        if (span_is(key, "\"custom_id\""))
            json_parse_within(&room, value, JSON_AS_SENT, &r->custom_id, &ignored);
    }
    out->custom_id = json_is_null(r->custom_id) ? NULL : r->custom_id;
}

static void forget_request(json_lines *r)
{
    buf_truncate(&r->text, 0);
    buf_free(&r->body);
    json_decref(r->parsed);
    json_decref(r->custom_id);
    r->parsed = r->custom_id = NULL;
    r->too_long = false;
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
    forget_request(r);
    buf_free(&r->text);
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
    forget_request(r);
    find_request(r);
    *out = (json_line){.line = r->line, .body = span_of("")};
    if (peek(r, 0) == EOF)
        return ended_badly(r, &out->error);
    if (r->in_array)
        take_element(r);
    else
        take_line(r);
    if (read_request(r, out, &out->error) != OK && !out->body.n)
        salvage_id(r, out);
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
