#include "app/server/http/parser.h"

#include <ctype.h>
#include <event2/http.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/number.h"
#include "base/utf8.h"

const char *http_message_header(const http_message *r, const char *name)
{
    for (size_t i = 0; i < r->headers.n; i++)
        if (strcasecmp(r->headers.at[i].name, name) == 0)
            return r->headers.at[i].value;
    return NULL;
}

void http_message_free(http_message *r)
{
    for (size_t i = 0; i < r->headers.n; i++) {
        free(r->headers.at[i].name);
        free(r->headers.at[i].value);
    }
    vec_free(&r->headers);
    free(r->method);
    free(r->path);
    buf_free(&r->body);
}

void http_parser_free(http_parser *p)
{
    buf_free(&p->line);
}

static parse_stage refuse(http_parser *p, int code, const char *message)
{
    p->status = code;
    snprintf(p->message, sizeof p->message, "%s", message);
    return PARSE_FAILED;
}

static parse_stage refuse_size(http_parser *p, int code, const char *what, uint64_t limit)
{
    p->status = code;
    snprintf(p->message, sizeof p->message, "%s is larger than the limit of %" PRIu64 " bytes",
             what, limit);
    return PARSE_FAILED;
}

/* ---- The head ---- */

static size_t token_length(const char *text)
{
    size_t n = 0;
    while (isalnum((unsigned char)text[n]) || (text[n] && strchr("!#$%&'*+-.^_`|~", text[n])))
        n++;
    return n;
}

/* NULL unless it decodes to text. Proxies may send a whole URL. */
static char *path_of(const char *target)
{
    const char *scheme_end = strstr(target, "://");
    if (target[0] != '/' && scheme_end)
        target = strchrnul(scheme_end + 3, '/');
    char *encoded = mem_copy(target, strcspn(target, "?"));
    size_t n;
    char *path = evhttp_uridecode(encoded, 0, &n);
    free(encoded);
    if (path && strlen(path) == n && utf8_valid_prefix(path, n) == n)
        return path;
    free(path);
    return NULL;
}

static parse_stage read_request_line(http_parser *p, char *line, http_message *r)
{
    size_t method = token_length(line);
    char *version = method && line[method] == ' ' ? strchr(line + method + 1, ' ') : NULL;
    if (!version || strncmp(version, " HTTP/", 6) != 0)
        return refuse(p, 400, "this is not an HTTP request");
    *version++ = '\0';
    r->old_version = strcmp(version, "HTTP/1.0") == 0;
    if (!r->old_version && strcmp(version, "HTTP/1.1") != 0)
        return refuse(p, 505, "this server speaks HTTP/1.1");
    r->method = mem_copy(line, method);
    r->path = path_of(line + method + 1);
    return r->path ? PARSE_HEADER : refuse(p, 400, "the request's path is not text");
}

static size_t count_headers(const http_message *r, const char *name)
{
    size_t n = 0;
    for (size_t i = 0; i < r->headers.n; i++)
        n += strcasecmp(r->headers.at[i].name, name) == 0;
    return n;
}

static bool header_has(const http_message *r, const char *name, const char *word)
{
    const char *value = http_message_header(r, name);
    return value && strcasestr(value, word);
}

static parse_stage end_head(http_parser *p, http_message *r)
{
    const char *coding = http_message_header(r, "Transfer-Encoding");
    const char *length = http_message_header(r, "Content-Length");
    const char *compression = http_message_header(r, "Content-Encoding");
    r->keep_alive = !r->old_version && !header_has(r, "Connection", "close");
    r->expects_continue = !r->old_version && header_has(r, "Expect", "100-continue");
    if (strcmp(r->method, "GET") == 0 || strcmp(r->method, "HEAD") == 0)
        p->max_body = MIN(p->max_body, HTTP_MAX_UNUSED_BODY_BYTES);
    if (count_headers(r, "Transfer-Encoding") + count_headers(r, "Content-Length") > 1)
        return refuse(p, 400, "give one Content-Length or one Transfer-Encoding, and not both");
    if (compression && strcasecmp(compression, "identity") != 0)
        return refuse(p, 415, "Content-Encoding is not supported; send the body uncompressed");
    if (coding)
        return strcasecmp(coding, "chunked") == 0 && !r->old_version
                   ? PARSE_CHUNK_SIZE
                   : refuse(p, 501, "the only Transfer-Encoding supported is HTTP/1.1's chunked");
    if (length && !decimal_parse(span_of(length), &p->remaining))
        return refuse(p, 400, "Content-Length is not a number");
    if (p->remaining > p->max_body)
        return refuse_size(p, 413, "the body", p->max_body);
    return p->remaining ? PARSE_BODY : PARSE_DONE;
}

static parse_stage read_header(http_parser *p, const char *line, http_message *r)
{
    size_t name = token_length(line);
    if (!name || line[name] != ':')
        return refuse(p, 400, "a header is not of the form Name: value");
    if (r->headers.n == HTTP_MAX_HEADERS)
        return refuse(p, 431, "the request has too many headers");
    const char *value = line + name + 1 + strspn(line + name + 1, " \t");
    size_t n = strlen(value);
    while (n && isblank((unsigned char)value[n - 1]))
        n--;
    vec_push(&r->headers, (http_field){mem_copy(line, name), mem_copy(value, n)});
    return PARSE_HEADER;
}

/* ---- The body ---- */

static parse_stage read_chunk_size(http_parser *p, const char *line, const http_message *r)
{
    size_t digits = strspn(line, "0123456789abcdefABCDEF");
    if (!digits || (line[digits] && line[digits] != ';'))
        return refuse(p, 400, "a chunk's size is not a hex number");
    p->remaining = strtoull(line, NULL, 16); /* saturates */
    if (p->remaining > p->max_body - r->body.n)
        return refuse_size(p, 413, "the body", p->max_body);
    return p->remaining ? PARSE_CHUNK : PARSE_TRAILER;
}

static size_t take_body(http_parser *p, span bytes, http_message *r)
{
    size_t n = MIN(bytes.n, p->remaining);
    buf_add(&r->body, bytes.at, n);
    p->remaining -= n;
    p->line_bytes = 0;
    if (!p->remaining)
        p->stage = p->stage == PARSE_BODY ? PARSE_DONE : PARSE_CHUNK_END;
    return n;
}

/* ---- Lines ---- */

static parse_stage read_line(http_parser *p, http_message *r)
{
    buf *line = &p->line;
    bool crlf = line->n > 1 && line->at[line->n - 2] == '\r';
    buf_truncate(line, line->n - 1 - crlf);
    if (strcspn(line->at, "\r") != line->n || (!crlf && p->stage > PARSE_HEADER))
        return refuse(p, 400, "a line of the request has a NUL, or does not end in CR LF");
    switch (p->stage) {
    case PARSE_REQUEST_LINE:
        return read_request_line(p, line->at, r);
    case PARSE_HEADER:
        return line->n ? read_header(p, line->at, r) : end_head(p, r);
    case PARSE_CHUNK_SIZE:
        return read_chunk_size(p, line->at, r);
    case PARSE_CHUNK_END:
        return line->n ? refuse(p, 400, "a chunk is longer than its size") : PARSE_CHUNK_SIZE;
    default:
        return line->n ? PARSE_TRAILER : PARSE_DONE;
    }
}

static size_t take_line(http_parser *p, span bytes, http_message *r)
{
    const char *end = memchr(bytes.at, '\n', bytes.n);
    size_t n = end ? (size_t)(end - bytes.at) + 1 : bytes.n;
    p->line_bytes += n;
    if (p->line_bytes > HTTP_MAX_HEAD_BYTES) {
        p->stage = refuse_size(p, 431, "the request's head", HTTP_MAX_HEAD_BYTES);
        return n;
    }
    buf_add(&p->line, bytes.at, n);
    if (end) {
        p->stage = read_line(p, r);
        buf_truncate(&p->line, 0);
    }
    return n;
}

size_t http_parse(http_parser *p, span bytes, http_message *into)
{
    parse_stage last = p->stage <= PARSE_HEADER ? PARSE_HEADER : PARSE_TRAILER;
    size_t taken = 0;
    while (taken < bytes.n && p->stage <= last) {
        span rest = {bytes.at + taken, bytes.n - taken};
        bool in_body = p->stage == PARSE_BODY || p->stage == PARSE_CHUNK;
        taken += in_body ? take_body(p, rest, into) : take_line(p, rest, into);
    }
    return taken;
}
