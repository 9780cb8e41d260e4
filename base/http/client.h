/* A small blocking HTTP client, through libcurl. It follows redirects, and honours the usual proxy
 * variables, and SSL_CERT_FILE or CURL_CA_BUNDLE. One thread at a time may use each client. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"

enum { HTTP_MAX_BODY_BYTES = 256 << 20 };

/* Keeps its connections open between requests. */
typedef struct http_client http_client;

typedef struct {
    int code;
    bool was_cut; /* the connection failed, timed out or ended early, which another may not */
    buf headers;  /* those of the last response, after any redirects; read with http_header */
    buf body;     /* all that did not go to `on_body` */
} http_response;

/* For AWS Signature Version 4. The caller adds x-amz-content-sha256. */
typedef struct {
    const char *region, *service, *key_id, *secret;
} http_aws_signer;

/* ERR_BAD_INPUT if libcurl is too old to sign. */
status http_check_aws_signing(diag *err);

typedef struct {
    const char *url;
    const char *bearer;            /* a token, sent to the URL's own origin only; or NULL */
    const char *const *headers;    /* "Name: value" each, and then NULL; or NULL */
    const char *method;            /* NULL for GET, or for POST with a body */
    span body;                     /* sent unless `at` is NULL */
    const char *content_type;      /* of the body; NULL names none */
    uint64_t from;                 /* asks for the bytes from this offset on */
    int stall_seconds;             /* gives up after so long without a byte; 0 waits for ever */
    int total_seconds;             /* gives up after so long in all; 0 for no bound */
    size_t max_bytes;              /* of the response's `body`; 0 for HTTP_MAX_BODY_BYTES */
    bool stays;                    /* a redirect is returned, and not followed */
    const atomic_bool *cancelled;  /* another thread sets it to give up within a second; or NULL */
    const http_aws_signer *signer; /* or NULL. A body then needs a `content_type` */
    const char *ca_file;           /* the certificates to trust, in place of the usual; or NULL */

    /* If set, takes the body of a 2xx response as it arrives. Its failure ends the request. */
    status (*on_body)(void *user, const http_response *response, span bytes, diag *err);
    void *user;
} http_request;

http_client *http_client_new(void);
void http_client_free(http_client *client);

/* OK for any whole response, whatever its code; ERR_UNAVAILABLE if none came, or it was cut off.
 * Free `out` in either case. */
status http_send(http_client *client, const http_request *request, http_response *out, diag *err);
void http_response_free(http_response *response);

/* The first header of that name, in any case; empty if there is none. */
span http_header(const http_response *response, const char *name);

bool is_http_url(const char *text); /* or https */

/* For messages: the URL without its user and password. The caller frees it. */
char *http_url_shown(const char *url);

/* Appends `text`, percent-encoded to be one segment of a path. */
void http_escape(buf *out, const char *text);
