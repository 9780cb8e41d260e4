#include "audit/archive/object.h"

#include <stdio.h>
#include <sys/stat.h>

#include "audit/archive/xml.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/number.h"

#define NAMESPACE " xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\""
#define IF_NEW "If-None-Match: *"
#define COMPLIANCE "x-amz-object-lock-mode: COMPLIANCE"

enum { MAX_PARTS = 10000, DAY_SECONDS = 86400, KEY_IS_TAKEN = 412 };

static int64_t read_days(span configuration)
{
    uint64_t days = 0, years = 0;
    decimal_parse(xml_find(configuration, "Days"), &days);
    decimal_parse(xml_find(configuration, "Years"), &years);
    years = MIN(years, 100);
    return (int64_t)(years ? years * 365 + CEIL_DIV(years, 4) : MIN(days, 36525));
}

status bucket_check(s3 *client, bool is_hasty, int64_t *default_seconds, diag *err)
{
    http_response response;
    s3_request request = {"reach", "GET", .query = "object-lock=", .is_hasty = is_hasty};
    status s = s3_send(client, &request, &response, err);
    span body = buf_span(&response.body), code = xml_find(body, "Code");
    if (span_is(code, "NoSuchBucket"))
        s = diag_set(err, ERR_BAD_INPUT, "there is no bucket at %s", s3_bucket_url(client));
    else if (span_is(code, "ObjectLockConfigurationNotFoundError") ||
             (s == OK && !span_is(xml_find(body, "ObjectLockEnabled"), "Enabled")))
        s = diag_set(err, ERR_BAD_INPUT,
                     "the bucket %s has no Object Lock, so what it holds could be deleted; name "
                     "one that has",
                     s3_place(client)->bucket);
    *default_seconds = read_days(body) * DAY_SECONDS;
    http_response_free(&response);
    return s;
}

/* ---- Reading ---- */

static void read_state(const http_response *response, const char *version, object_state *out)
{
    span date = http_header(response, "x-amz-object-lock-retain-until-date");
    time_text text;
    int64_t ms = 0;
    snprintf(text.text, sizeof text.text, "%.*s", (int)date.n, date.at);
    bool is_locked = span_is(http_header(response, "x-amz-object-lock-mode"), "COMPLIANCE") &&
                     time_parse(text.text, &ms);
    snprintf(out->version, sizeof out->version, "%s", version);
    out->until = is_locked ? ms / 1000 : 0;
    out->is_held = span_is(http_header(response, "x-amz-object-lock-legal-hold"), "ON");
}

/* The request's query, if it has one, is the name of a part of the object. */
static status send_to_version(s3 *client, s3_request request, const char *version,
                              http_response *out, diag *err)
{
    buf query = {0};
    if (request.query)
        query_add(&query, request.query, "");
    query_add(&query, "versionId", version);
    request.query = query.at;
    status s = s3_send(client, &request, out, err);
    buf_free(&query);
    return s;
}

status object_look(s3 *client, const char *key, const char *version, object_state *out, diag *err)
{
    http_response response;
    *out = (object_state){0};
    status s =
        send_to_version(client, (s3_request){"find", "HEAD", .key = key}, version, &response, err);
    if (s == OK)
        read_state(&response, version, out);
    http_response_free(&response);
    return response.code == 404 ? OK : s;
}

status object_get(s3 *client, const char *key, const char *version, size_t size, buf *bytes,
                  object_state *out, diag *err)
{
    http_response response;
    status s = send_to_version(client, (s3_request){"read", "GET", key, .max_bytes = size}, version,
                               &response, err);
    read_state(&response, version, out);
    *bytes = response.body;
    buf_free(&response.headers);
    return s;
}

typedef struct {
    sha256_stream *hash;
    int fd;
    uint64_t from, done;
} download;

static status take_piece(void *self, const http_response *response, span bytes, diag *err)
{
    download *d = self;
    if (d->from && response->code != 206)
        return diag_set(err, ERR_UNAVAILABLE, "it was cut off, and the server cannot go on");
    if (d->fd >= 0 && !write_all(d->fd, bytes))
        return diag_errno(err, ERR_UNAVAILABLE, "its copy cannot be written");
    sha256_add(d->hash, bytes.at, bytes.n);
    d->done += bytes.n;
    return OK;
}

status object_hash(s3 *client, const char *key, const char *version, int fd, digest *out, diag *err)
{
    enum { FRUITLESS_TRIES = 3 };
    download d = {sha256_begin(), .fd = fd};
    status s = OK;
    for (int fruitless = 0; fruitless < FRUITLESS_TRIES;) {
        http_response response;
        d.from = d.done;
        s3_request request = {"read",    "GET", key, .from = d.from, .on_body = take_piece,
                              .user = &d};
        s = send_to_version(client, request, version, &response, err);
        http_response_free(&response);
        if (s == OK || (!response.was_cut && response.code < 500))
            break;
        fruitless = d.done > d.from ? 0 : fruitless + 1;
    }
    *out = sha256_end(d.hash);
    return s;
}

/* ---- Locking ---- */

static time_text lock_date(int64_t until)
{
    time_text date = time_format(until * 1000);
    memcpy(strrchr(date.text, '.'), "Z", 2);
    return date;
}

/* Frees `body`. */
static status put_setting(s3 *client, const char *key, const char *version, const char *purpose,
                          const char *name, char *body, diag *err)
{
    http_response response;
    s3_request request = {purpose, "PUT", key, name, .body = span_of(body)};
    status s = send_to_version(client, request, version, &response, err);
    http_response_free(&response);
    free(body);
    return s;
}

status object_retain(s3 *client, const char *key, const char *version, int64_t until, diag *err)
{
    char *body = str_format("<Retention" NAMESPACE "><Mode>COMPLIANCE</Mode>"
                            "<RetainUntilDate>%s</RetainUntilDate></Retention>",
                            lock_date(until).text);
    status s = put_setting(client, key, version, "extend the lock of", "retention", body, err);
    object_state now;
    diag unknown;
    if (s != OK && object_look(client, key, version, &now, &unknown) == OK && now.until >= until)
        return OK;
    return s;
}

status object_hold(s3 *client, const char *key, const char *version, bool is_held, diag *err)
{
    char *body = str_format("<LegalHold" NAMESPACE "><Status>%s</Status></LegalHold>",
                            is_held ? "ON" : "OFF");
    return put_setting(client, key, version, is_held ? "hold" : "release", "legal-hold", body, err);
}

/* ---- Uploading ---- */

typedef struct {
    char text[96];
} header_line;

static header_line until_header(int64_t until)
{
    header_line line;
    snprintf(line.text, sizeof line.text, "x-amz-object-lock-retain-until-date: %s",
             lock_date(until).text);
    return line;
}

/* Sends the request that makes the object appear. */
static status create(s3 *client, const s3_request *request, int64_t until, object_state *out,
                     diag *err)
{
    http_response response;
    status s = s3_send(client, request, &response, err);
    span version = http_header(&response, "x-amz-version-id");
    *out = (object_state){.until = until};
    if (s == OK && (!version.n || version.n >= sizeof out->version || span_is(version, "null")))
        s = diag_set(err, ERR_UNAVAILABLE, "the server gave %s no version, so it is not locked",
                     archive_url(s3_place(client), request->key).text);
    if (s == OK)
        memcpy(out->version, version.at, version.n);
    http_response_free(&response);
    return response.code == KEY_IS_TAKEN ? OK : s;
}

status object_put(s3 *client, const char *key, span bytes, int64_t until, object_state *out,
                  diag *err)
{
    header_line date = until_header(until);
    s3_request request = {"upload", "PUT", key, .headers = {IF_NEW, COMPLIANCE, date.text},
                          .body = bytes};
    return create(client, &request, until, out, err);
}

typedef struct {
    s3 *client;
    const char *key;
    const file_upload *file;
    FILE *stream;
    uint64_t left;
    size_t part_bytes;
    sha256_stream *hash; /* until the last part has been read */
    buf part;
    char *query; /* that names the upload, once it has begun */
    buf receipts;
} parts;

static status read_part(parts *p, diag *err)
{
    size_t n = (size_t)MIN(p->left, p->part_bytes);
    buf_truncate(&p->part, 0);
    if (fread(buf_extend(&p->part, n), 1, n, p->stream) != n)
        return diag_set(err, ERR_BAD_MODEL, "cannot read all of %s", p->file->path);
    sha256_add(p->hash, p->part.at, n);
    if ((p->left -= n))
        return OK;
    digest found = sha256_end(p->hash);
    p->hash = NULL;
    if (!digest_equal(found, p->file->sha256))
        return diag_set(err, ERR_BAD_MODEL, "%s is not the file that was run", p->file->path);
    return OK;
}

static status begin_parts(parts *p, int64_t until, diag *err)
{
    http_response response;
    header_line date = until_header(until);
    s3_request request = {"upload",           "POST", p->key, "uploads=", {COMPLIANCE, date.text},
                          .body = span_of("")};
    status s = s3_send(p->client, &request, &response, err);
    char *id = xml_text(buf_span(&response.body), "UploadId");
    if (s == OK) {
        buf query = {0};
        query_add(&query, "uploadId", id);
        p->query = buf_release(&query);
    }
    free(id);
    http_response_free(&response);
    return s;
}

static status send_part(parts *p, int number, diag *err)
{
    http_response response;
    char *query = str_format("partNumber=%d&%s", number, p->query);
    status s = s3_send(p->client,
                       &(s3_request){"upload", "PUT", p->key, query, .body = buf_span(&p->part)},
                       &response, err);
    span tag = http_header(&response, "ETag");
    buf_printf(&p->receipts, "<Part><PartNumber>%d</PartNumber><ETag>%.*s</ETag></Part>", number,
               (int)tag.n, tag.at);
    http_response_free(&response);
    free(query);
    return s;
}

static status send_parts(parts *p, int64_t until, object_state *out, diag *err)
{
    TRY(begin_parts(p, until, err));
    buf_add_text(&p->receipts, "<CompleteMultipartUpload" NAMESPACE ">");
    for (int number = 1; p->left; number++) {
        TRY(p->file->meanwhile(p->file->user, err));
        TRY(read_part(p, err));
        TRY(send_part(p, number, err));
    }
    buf_add_text(&p->receipts, "</CompleteMultipartUpload>");
    s3_request request = {"upload", "POST",   p->key,
                          p->query, {IF_NEW}, .body = buf_span(&p->receipts)};
    return create(p->client, &request, until, out, err);
}

/* Parts that became no object are neither locked nor listed, but they are charged for. */
static void abandon_parts(const parts *p)
{
    http_response response;
    diag ignored;
    s3_send(p->client, &(s3_request){"abandon", "DELETE", p->key, p->query, .is_hasty = true},
            &response, &ignored);
    http_response_free(&response);
}

status object_put_file(s3 *client, const char *key, const file_upload *file, int64_t until,
                       object_state *out, diag *err)
{
    struct stat info;
    *out = (object_state){0};
    parts p = {client, key, file, .stream = is_file(file->path) ? fopen(file->path, "rbe") : NULL};
    if (!p.stream)
        return diag_errno(err, ERR_BAD_MODEL, "cannot read %s", file->path);
    p.left = fstat(fileno(p.stream), &info) == 0 ? (uint64_t)info.st_size : 0;
    p.part_bytes = MAX(CEIL_DIV(p.left, MAX_PARTS), OBJECT_PART_BYTES);
    p.hash = sha256_begin();
    status s;
    if (p.left > p.part_bytes)
        s = send_parts(&p, until, out, err);
    else if ((s = read_part(&p, err)) == OK)
        s = object_put(client, key, buf_span(&p.part), until, out, err);
    if (p.query && !*out->version)
        abandon_parts(&p);
    if (p.hash)
        sha256_end(p.hash);
    fclose(p.stream);
    buf_free(&p.part);
    buf_free(&p.receipts);
    free(p.query);
    return s;
}
