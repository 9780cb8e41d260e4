/* Signed requests to the bucket of one archive. Credentials, region and server come from the AWS_*
 * variables, and from nowhere else. One thread at a time may use each client. */
#pragma once

#include "audit/archive/place.h"
#include "base/http/client.h"

typedef struct s3 s3;

/* Sends nothing. ERR_BAD_INPUT names a variable that is missing or wrong. `cancelled` may be NULL.
 */
status s3_open(const archive_place *place, const atomic_bool *cancelled, s3 **out, diag *err);
void s3_close(s3 *client); /* accepts NULL */

const archive_place *s3_place(const s3 *client);
const char *s3_bucket_url(const s3 *client); /* where requests go */

enum { S3_MAX_HEADERS = 4 };

typedef struct {
    const char *purpose; /* a verb, for "cannot VERB s3://..." */
    const char *method;
    const char *key; /* NULL for the bucket */
    /* Or NULL. It is signed as written, so its names are in order, and each has an equals sign. */
    const char *query;
    const char *headers[S3_MAX_HEADERS];
    span body;
    size_t max_bytes; /* of an answer, beside room for an error */
    bool is_hasty;    /* one try, of a few seconds */

    /* As in http_request. With `on_body` there is one try. */
    uint64_t from;
    status (*on_body)(void *user, const http_response *response, span bytes, diag *err);
    void *user;
} s3_request;

/* Tries again after a fault that may pass. Any answer but a success is ERR_UNAVAILABLE, with its
 * code in `out`. Free `out` whatever this returns. */
status s3_send(s3 *client, const s3_request *r, http_response *out, diag *err);

/* Appends `name=value` to a query. */
void query_add(buf *query, const char *name, const char *value);
