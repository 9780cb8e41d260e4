/* Reads one HTTP/1.1 request from bytes as they arrive, however they are cut. It is strict wherever
 * two readers could disagree about where a request ends. It knows nothing of sockets. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/mem.h"

enum {
    HTTP_MAX_HEAD_BYTES = 64 << 10,
    HTTP_MAX_HEADERS = 256,
    HTTP_MAX_UNUSED_BODY_BYTES = 4 << 10, /* with GET or HEAD, which may come with no key */
};

typedef struct {
    char *name, *value;
} http_field;

typedef struct {
    char *method, *path; /* NULL until read; the path is decoded, and has no query */
    char *authority;     /* from a target that is a whole URL, which overrides Host; else NULL */
    VEC(http_field) headers;
    bool old_version; /* HTTP/1.0, which has no chunks */
    bool keep_alive, expects_continue;
    buf body;
} http_message;

/* The first value of the header, or NULL. */
const char *http_message_header(const http_message *r, const char *name);
/* All its values as one list, with commas between, which the caller frees; or NULL. */
char *http_message_list(const http_message *r, const char *name);
void http_message_free(http_message *r); /* the contents */

typedef enum {
    PARSE_REQUEST_LINE,
    PARSE_HEADER,
    PARSE_BODY,
    PARSE_CHUNK_SIZE,
    PARSE_CHUNK,
    PARSE_CHUNK_END,
    PARSE_TRAILER,
    PARSE_DONE,
    PARSE_FAILED,
} parse_stage;

/* Zeros but for `max_body` is a parser at the start of a request. */
typedef struct {
    uint64_t max_body;
    parse_stage stage;
    int status;        /* with PARSE_FAILED, how to answer */
    char message[160]; /* and why */
    buf line;
    size_t line_bytes;  /* since the last byte of the body */
    uint64_t remaining; /* of the body, or of the chunk */
} http_parser;

/* Returns how many bytes it took. It stops at the end of the head, so that the caller can refuse a
 * request before its body, and at the end of the request. */
size_t http_parse(http_parser *p, span bytes, http_message *into);
void http_parser_free(http_parser *p); /* the contents */
