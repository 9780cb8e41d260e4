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

char *http_message_list(const http_message *r, const char *name)
{
    buf list = {0};
    vec_foreach (const http_field, h, &r->headers)
        if (*h->value && strcasecmp(h->name, name) == 0)
            buf_printf(&list, "%s%s", list.n ? "," : "", h->value);
    return list.at;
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
    free(r->authority);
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

/* A host, perhaps empty, and perhaps a port (RFC 3986). */
static bool is_authority(const char *text)
{
    bool bracketed = *text == '[';
    for (text += bracketed; *text && *text != (bracketed ? ']' : ':'); text++)
        if (!isalnum((unsigned char)*text) && !strchr("-._~%!$&'()*+,;=:", *text))
            return false;
    if (bracketed && *text++ != ']')
        return false;
    return !*text || (*text == ':' && !text[1 + strspn(text + 1, "0123456789")]);
}

/* NULL unless it decodes to text. */
static char *path_of(const char *target)
{
    char *encoded = mem_copy(target, strcspn(target, "?"));
    size_t n;
    char *path = evhttp_uridecode(encoded, 0, &n);
    free(encoded);
    if (path && strlen(path) == n && utf8_valid_prefix(path, n) == n)
        return path;
    free(path);
    return NULL;
}

static parse_stage read_target(http_parser *p, const char *target, http_message *r)
{
    for (const char *c = target; *c; c++)
        if (iscntrl((unsigned char)*c))
            return refuse(p, 400, "the request's target has a control character");
    if (strncasecmp(target, "http://", 7) == 0 || strncasecmp(target, "https://", 8) == 0) {
        const char *host = strchr(target, '/') + 2; /* proxies may send a whole URL */
        target = host + strcspn(host, "/?");
        r->authority = mem_copy(host, (size_t)(target - host));
        if (!*r->authority || !is_authority(r->authority))
            return refuse(p, 400, "the request's URL has no valid host");
    } else if (*target != '/' && !(strcmp(target, "*") == 0 && strcmp(r->method, "OPTIONS") == 0)) {
        return refuse(p, 400, "the request's target is neither a path nor an http URL");
    }
    r->path = path_of(target);
    return r->path ? PARSE_HEADER : refuse(p, 400, "the request's path is not text");
}

static parse_stage read_request_line(http_parser *p, char *line, http_message *r)
{
    size_t method = token_length(line);
    const char *end = method && line[method] == ' ' ? strchr(line + method + 1, ' ') : NULL;
    const char *version = end && strncmp(end, " HTTP/", 6) == 0 ? end + 6 : "";
    if (!isdigit((unsigned char)version[0]) || version[1] != '.' ||
        !isdigit((unsigned char)version[2]) || version[3])
        return refuse(p, 400, "this is not an HTTP request");
    if (version[0] != '1')
        return refuse(p, 505, "this server speaks HTTP/1.1");
    r->old_version = version[2] == '0';
    line[end - line] = '\0';
    r->method = mem_copy(line, method);
    return read_target(p, line + method + 1, r);
}

static size_t count_headers(const http_message *r, const char *name)
{
    size_t n = 0;
    for (size_t i = 0; i < r->headers.n; i++)
        n += strcasecmp(r->headers.at[i].name, name) == 0;
    return n;
}

/* Cuts the next item from a list with commas. Empty at the list's end. */
static span cut_item(const char **list)
{
    const char *start = *list + strspn(*list, ", \t");
    *list = start + strcspn(start, ",");
    return span_trim((span){start, (size_t)(*list - start)}, " \t");
}

static bool item_is(span item, const char *word)
{
    return item.n == strlen(word) && strncasecmp(item.at, word, item.n) == 0;
}

/* A list may be spread over several headers of one name. */
static bool header_has(const http_message *r, const char *name, const char *word)
{
    vec_foreach (const http_field, h, &r->headers) {
        const char *list = strcasecmp(h->name, name) == 0 ? h->value : "";
        for (span item; (item = cut_item(&list)).n;)
            if (item_is(item, word))
                return true;
    }
    return false;
}

static parse_stage read_codings(http_parser *p, const char *list, const http_message *r)
{
    size_t n = 0, chunked = 0;
    bool ends_chunked = false;
    for (span item; (item = cut_item(&list)).n; n++) {
        ends_chunked = item_is(item, "chunked");
        chunked += ends_chunked;
    }
    if (r->old_version)
        return refuse(p, 400, "HTTP/1.0 has no Transfer-Encoding; give a Content-Length");
    if (!ends_chunked || chunked > 1)
        return refuse(p, 400,
                      "Transfer-Encoding must end in chunked, once, or the body has no end");
    return n == 1 ? PARSE_CHUNK_SIZE
                  : refuse(p, 501, "the only Transfer-Encoding supported is chunked");
}

static parse_stage end_head(http_parser *p, http_message *r)
{
    const char *host = http_message_header(r, "Host");
    const char *coding = http_message_header(r, "Transfer-Encoding");
    const char *length = http_message_header(r, "Content-Length");
    const char *compression = http_message_header(r, "Content-Encoding");
    r->keep_alive = !r->old_version && !header_has(r, "Connection", "close");
    r->expects_continue = !r->old_version && header_has(r, "Expect", "100-continue");
    if (strcmp(r->method, "GET") == 0 || strcmp(r->method, "HEAD") == 0)
        p->max_body = MIN(p->max_body, HTTP_MAX_UNUSED_BODY_BYTES);
    if (host ? count_headers(r, "Host") > 1 : !r->old_version)
        return refuse(p, 400, "a request must have exactly one Host header");
    if (host && !is_authority(host))
        return refuse(p, 400, "the Host header is not of the form HOST or HOST:PORT");
    if (count_headers(r, "Transfer-Encoding") + count_headers(r, "Content-Length") > 1)
        return refuse(p, 400, "give one Content-Length or one Transfer-Encoding, and not both");
    if (compression && strcasecmp(compression, "identity") != 0)
        return refuse(p, 415, "Content-Encoding is not supported; send the body uncompressed");
    if (coding)
        return read_codings(p, coding, r);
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
    span value = span_trim(span_of(line + name + 1), " \t");
    vec_push(&r->headers, (http_field){mem_copy(line, name), mem_copy(value.at, value.n)});
    return PARSE_HEADER;
}

/* ---- The body ---- */

static parse_stage read_chunk_size(http_parser *p, const char *line, const http_message *r)
{
    size_t digits = strspn(line, "0123456789abcdefABCDEF");
    const char *extension = line + digits + strspn(line + digits, " \t");
    if (!digits || (line[digits] && *extension != ';'))
        return refuse(p, 400, "a chunk's size is not a hex number");
    p->remaining = strtoull(line, NULL, 16); /* saturates */
    if (p->remaining > p->max_body - r->body.n)
        return refuse_size(p, 413, "the body", p->max_body);
    return p->remaining ? PARSE_CHUNK : PARSE_TRAILER;
}

/* Trailers are checked, and dropped. */
static parse_stage read_trailer(http_parser *p, const char *line)
{
    size_t name = token_length(line);
    return name && line[name] == ':' ? PARSE_TRAILER
                                     : refuse(p, 400, "a trailer is not of the form Name: value");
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
        return line->n ? read_trailer(p, line->at) : PARSE_DONE;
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
