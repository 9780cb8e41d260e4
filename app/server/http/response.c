/* Writing responses: whole, as errors, and as streams. */
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "app/server/http/sse.h"
#include "app/server/http/state.h"
#include "request/dialect/dialect.h"

#define JSON_TYPE "Content-Type: application/json\r\n"
#define RETRY_SOON "Retry-After: 1\r\n"
#define NO_RETRY "X-Should-Retry: false\r\n" /* OpenAI's clients heed it */

typedef struct {
    int status;
    const char *reason, *headers;
} status_line;

static const status_line status_lines[] = {
    {200, "OK", ""},
    {400, "Bad Request", ""},
    {401, "Unauthorized", "WWW-Authenticate: Bearer\r\n"},
    {403, "Forbidden", ""},
    {404, "Not Found", ""},
    {405, "Method Not Allowed", ""},
    {408, "Request Timeout", ""},
    {413, "Content Too Large", ""},
    {415, "Unsupported Media Type", ""},
    {429, "Too Many Requests", RETRY_SOON},
    {431, "Request Header Fields Too Large", ""},
    {501, "Not Implemented", ""},
    {503, "Service Unavailable", RETRY_SOON},
    {504, "Gateway Timeout", NO_RETRY},
    {505, "HTTP Version Not Supported", ""},
    {507, "Insufficient Storage", NO_RETRY},
    {500, "Internal Server Error", ""},
};

static const status_line *status_line_of(int http_status)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(status_lines) && status_lines[i].status != http_status)
        i++;
    return &status_lines[i];
}

/* Only visible ASCII goes back, which no proxy or client could read as more than one value. For a
 * request that has no id, the receipt's stands in: OpenAI's clients keep no other header. */
static void echo_request_id(const http_exchange *x, struct evbuffer *out)
{
    const char *id = http_message_header(&x->request, "X-Request-Id");
    id = id ? id : x->receipt;
    size_t n = 0;
    while (id && id[n] >= ' ' && id[n] <= '~')
        n++;
    if (n && !id[n] && n <= API_MAX_REFERENCE_BYTES)
        evbuffer_add_printf(out, "X-Request-Id: %s\r\n", id);
}

/* Leaves the head open for more lines. */
static struct evbuffer *begin_response(http_exchange *x, int http_status, const char *headers)
{
    struct evbuffer *out = bufferevent_get_output(x->connection->socket);
    const status_line *line = status_line_of(http_status);
    char date[40];
    time_t now = time(NULL);
    strftime(date, sizeof date, "%a, %d %b %Y %T GMT", gmtime_r(&now, &(struct tm){0}));
    x->status = http_status;
    evbuffer_add_printf(out, "HTTP/1.1 %d %s\r\nDate: %s\r\nCache-Control: no-store\r\n%s%s%s",
                        http_status, line->reason, date, line->headers, headers,
                        connection_will_close(x->connection) ? "Connection: close\r\n" : "");
    if (x->receipt)
        evbuffer_add_printf(out, "X-Verbatim-Receipt: %s\r\n", x->receipt);
    echo_request_id(x, out);
    if (x->allow)
        evbuffer_add_printf(out, "Allow: %s\r\n", x->allow);
    return out;
}

void http_respond(http_exchange *x, int http_status, const char *headers, span body)
{
    if (x->connection) {
        struct evbuffer *out = begin_response(x, http_status, headers);
        evbuffer_add_printf(out, "Content-Length: %zu\r\n\r\n", body.n);
        if (!x->request.method || strcmp(x->request.method, "HEAD") != 0)
            evbuffer_add(out, body.at, body.n);
    }
    exchange_end(x);
}

void http_respond_json(http_exchange *x, span body)
{
    http_respond(x, 200, JSON_TYPE, body);
}

static struct evbuffer *add_events(http_exchange *x, span events)
{
    struct evbuffer *out = bufferevent_get_output(x->connection->socket);
    bool chunked = !x->request.old_version;
    if (!x->status) {
        begin_response(x, 200, "Content-Type: text/event-stream\r\nX-Accel-Buffering: no\r\n");
        evbuffer_add_printf(out, "%s\r\n", chunked ? "Transfer-Encoding: chunked\r\n" : "");
    }
    if (events.n && chunked)
        evbuffer_add_printf(out, "%zx\r\n", events.n);
    evbuffer_add(out, events.at, events.n);
    if (events.n && chunked)
        evbuffer_add(out, "\r\n", 2);
    return out;
}

void http_stream(http_exchange *x, span events)
{
    http_connection *c = x->connection;
    if (!c)
        return;
    size_t backlog = evbuffer_get_length(bufferevent_get_output(c->socket));
    if (backlog > (size_t)x->server->limits.backlog_bytes) {
        connection_close(c, "slow_reader");
        return;
    }
    add_events(x, events);
    x->events += sse_count(events);
    connection_make_room(c);
}

typedef struct {
    buf bytes;
    portion memory;
} moved_body;

static void free_moved(const void *bytes, size_t n, void *self)
{
    (void)bytes, (void)n;
    moved_body *body = self;
    buf_free(&body->bytes);
    portion_release(&body->memory);
    free(body);
}

void http_respond_moved(http_exchange *x, bool streamed, buf *bytes, portion *memory)
{
    moved_body *body = mem_new(1, sizeof *body);
    *body = (moved_body){*bytes, *memory};
    *bytes = (buf){0};
    memory->amount = 0;
    if (!x->connection) {
        free_moved(NULL, 0, body);
        exchange_end(x);
        return;
    }
    struct evbuffer *out =
        streamed ? add_events(x, span_of("")) : begin_response(x, 200, JSON_TYPE);
    bool chunked = streamed && !x->request.old_version;
    if (chunked || !streamed)
        evbuffer_add_printf(out, chunked ? "%zx\r\n" : "Content-Length: %zu\r\n\r\n",
                            body->bytes.n);
    x->connection->output_is_covered = body->memory.amount > 0;
    if (evbuffer_add_reference(out, body->bytes.at, body->bytes.n, free_moved, body) != 0)
        abort(); /* as for any small allocation */
    if (chunked)
        evbuffer_add_printf(out, "\r\n0\r\n\r\n");
    exchange_end(x);
}

static void refuse(http_exchange *x, const api_error *e)
{
    buf body = {0};
    if (!x->error_code)
        x->error_code = e->code ? e->code : e->type;
    if (x->dialect && x->dialect->write_error)
        x->dialect->write_error(e, &body);
    else
        api_error_write(&body, e, NULL);
    if (x->status) {
        event_list last = {0};
        if (x->dialect && x->dialect->write_error_event)
            x->dialect->write_error_event(e, x->events, &last);
        else
            buf_add_span(event_begin(&last, NULL), buf_span(&body));
        buf event = sse_frame(&last);
        http_respond_moved(x, true, &event, &(portion){0});
    } else {
        http_respond(x, e->http_status, JSON_TYPE, buf_span(&body));
    }
    buf_free(&body);
}

void http_refuse(http_exchange *x, const diag *cause)
{
    api_error e = api_error_from(cause);
    refuse(x, &e);
}

void http_refuse_with(http_exchange *x, int http_status, const char *code, const char *format, ...)
{
    char message[512];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    const char *type = http_status == 429  ? "rate_limit_error"
                       : http_status < 500 ? "invalid_request_error"
                                           : "server_error";
    refuse(x, &(api_error){
                  .http_status = http_status, .type = type, .message = message, .code = code});
}
