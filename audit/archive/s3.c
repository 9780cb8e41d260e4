#include "audit/archive/s3.h"

#include <openssl/evp.h>
#include <unistd.h>

#include "audit/archive/xml.h"
#include "base/env.h"
#include "base/mem.h"

enum {
    TRIES = 3,
    FIRST_PAUSE_MICROSECONDS = 100000,
    STALL_SECONDS = 30,
    HASTY_SECONDS = 5,
    ERROR_MAX_BYTES = 1 << 20,
};

struct s3 {
    archive_place place;
    const atomic_bool *cancelled;
    http_client *http;
    http_aws_signer signer;
    char *bucket_url;
    bool is_host_of_bucket;
    char *token_header; /* or NULL */
};

static const char *either_variable(const char *first, const char *second)
{
    return env_text(first) ? env_text(first) : env_text(second);
}

static status read_credentials(s3 *c, diag *err)
{
    const char *region = either_variable("AWS_REGION", "AWS_DEFAULT_REGION");
    c->signer = (http_aws_signer){region ? region : "us-east-1", "s3",
                                  env_text("AWS_ACCESS_KEY_ID"), env_text("AWS_SECRET_ACCESS_KEY")};
    if (!c->signer.key_id || !c->signer.secret)
        return diag_set(err, ERR_BAD_INPUT,
                        "%s needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; no profile or role "
                        "is looked up",
                        archive_url(&c->place, "").text);
    if (strpbrk(c->signer.key_id, " :\t\r\n") || strpbrk(c->signer.secret, "\r\n"))
        return diag_set(err, ERR_BAD_INPUT,
                        "AWS_ACCESS_KEY_ID or AWS_SECRET_ACCESS_KEY has a stray character, such as "
                        "a line break");
    size_t n = strspn(c->signer.region, "abcdefghijklmnopqrstuvwxyz0123456789-_");
    if (c->signer.region[n] || n > 63)
        return diag_set(err, ERR_BAD_INPUT, "AWS_REGION is a name such as eu-west-1, not \"%s\"",
                        c->signer.region);
    if (env_text("AWS_SESSION_TOKEN"))
        c->token_header = str_format("x-amz-security-token: %s", env_text("AWS_SESSION_TOKEN"));
    return OK;
}

static status choose_server(s3 *c, diag *err)
{
    const char *named = either_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    const char *bucket = c->place.bucket, *region = c->signer.region;
    if (named && (!is_http_url(named) || strpbrk(named, "@?#")))
        return diag_set(err, ERR_BAD_INPUT,
                        "AWS_ENDPOINT_URL must begin with https:// or http://, and have no user or "
                        "query");
    const char *domain = strncmp(region, "cn-", 3) == 0 ? "amazonaws.com.cn" : "amazonaws.com";
    span server = span_trim(span_of(named ? named : ""), "/");
    c->is_host_of_bucket = !named && !strchr(bucket, '.'); /* no certificate covers such a host */
    c->bucket_url = named ? str_format("%.*s/%s", (int)server.n, server.at, bucket)
                    : c->is_host_of_bucket
                        ? str_format("https://%s.s3.%s.%s", bucket, region, domain)
                        : str_format("https://s3.%s.%s/%s", region, domain, bucket);
    return OK;
}

status s3_open(const archive_place *place, const atomic_bool *cancelled, s3 **out, diag *err)
{
    s3 *c = mem_new(1, sizeof *c);
    *c = (s3){*place, cancelled, .http = http_client_new()};
    status s = read_credentials(c, err);
    if (s == OK)
        s = choose_server(c, err);
    if (s == OK)
        s = http_check_aws_signing(err);
    if (s != OK)
        s3_close(c);
    *out = s == OK ? c : NULL;
    return s;
}

void s3_close(s3 *c)
{
    if (!c)
        return;
    http_client_free(c->http);
    free(c->bucket_url);
    free(c->token_header);
    free(c);
}

const archive_place *s3_place(const s3 *c)
{
    return &c->place;
}

const char *s3_bucket_url(const s3 *c)
{
    return c->bucket_url;
}

void query_add(buf *query, const char *name, const char *value)
{
    buf_printf(query, "%s%s=", query->n ? "&" : "", name);
    http_escape(query, value);
}

static void write_url(const s3 *c, const s3_request *r, buf *out)
{
    buf_add_text(out, c->bucket_url);
    if (!r->key && c->is_host_of_bucket)
        buf_add_char(out, '/');
    char *path = r->key ? str_format("%s%s", c->place.prefix, r->key) : NULL;
    for (char *rest = path, *part; (part = strsep(&rest, "/"));) {
        buf_add_char(out, '/');
        http_escape(out, part);
    }
    free(path);
    if (r->query)
        buf_printf(out, "?%s", r->query);
}

/* S3 demands it with a lock. It is a checksum here, so even a FIPS system may compute it. */
static status add_md5(span body, str_list *headers, diag *err)
{
    unsigned char sum[16];
    if (!EVP_Q_digest(NULL, "MD5", "-fips", body.at, body.n, sum, NULL))
        return diag_set(err, ERR_UNAVAILABLE, "this system's OpenSSL has no MD5, which S3 demands");
    buf line = {0};
    buf_add_text(&line, "Content-MD5: ");
    base64_encode(&line, (span){(const char *)sum, sizeof sum});
    vec_push(headers, buf_release(&line));
    return OK;
}

static status list_headers(const s3 *c, const s3_request *r, str_list *out, diag *err)
{
    vec_push(out, str_format("x-amz-content-sha256: %s",
                             digest_hex(sha256(r->body.at ? r->body : span_of(""))).text));
    if (c->token_header)
        vec_push(out, str_copy(c->token_header));
    for (size_t i = 0; i < S3_MAX_HEADERS && r->headers[i]; i++)
        vec_push(out, str_copy(r->headers[i]));
    if (strcmp(r->method, "PUT") == 0)
        TRY(add_md5(r->body, out, err));
    vec_push(out, NULL);
    return OK;
}

static status refusal(const http_response *response, diag *err)
{
    span body = buf_span(&response->body), region = http_header(response, "x-amz-bucket-region");
    char *code = xml_text(body, "Code"), *message = xml_text(body, "Message");
    buf text = {0};
    buf_printf(&text, "the server answered %d%s%.60s%s%.200s", response->code, *code ? " " : "",
               code, *message ? ": " : "", message);
    if (region.n && (response->code / 100 == 3 || response->code == 400))
        buf_printf(&text, " (the bucket's AWS_REGION is %.*s)", (int)MIN(region.n, 63), region.at);
    for (size_t i = 0; i < text.n; i++)
        if ((unsigned char)text.at[i] < ' ')
            text.at[i] = ' ';
    diag_set(err, ERR_UNAVAILABLE, "%s", text.at);
    buf_free(&text);
    free(code);
    free(message);
    return ERR_UNAVAILABLE;
}

static status try_once(s3 *c, const http_request *request, http_response *out, bool *may_pass,
                       diag *err)
{
    status s = http_send(c->http, request, out, err);
    /* A POST can fail after its status has gone out. */
    bool failed_late =
        strcmp(request->method, "POST") == 0 && xml_find(buf_span(&out->body), "Error").n;
    if (s == OK && (out->code / 100 != 2 || failed_late))
        s = refusal(out, err);
    *may_pass = out->was_cut || out->code >= 500 || out->code == 429 || out->code == 409 ||
                (failed_late && out->code == 200);
    return s;
}

status s3_send(s3 *c, const s3_request *r, http_response *out, diag *err)
{
    *out = (http_response){0};
    buf url = {0};
    str_list headers = {0};
    write_url(c, r, &url);
    status s = list_headers(c, r, &headers, err);
    http_request request = {.url = url.at,
                            .headers = (const char *const *)headers.at,
                            .method = r->method,
                            .body = r->body,
                            .content_type = "application/octet-stream",
                            .from = r->from,
                            .stall_seconds = STALL_SECONDS,
                            .total_seconds = r->is_hasty ? HASTY_SECONDS : 0,
                            .max_bytes = r->max_bytes + ERROR_MAX_BYTES,
                            .stays = true,
                            .cancelled = c->cancelled,
                            .signer = &c->signer,
                            .ca_file = env_text("AWS_CA_BUNDLE"),
                            .on_body = r->on_body,
                            .user = r->user};
    int tries = s != OK ? 0 : r->is_hasty || r->on_body ? 1 : TRIES;
    for (int i = 0; i < tries; i++) {
        bool may_pass = false;
        if (i)
            usleep((unsigned)FIRST_PAUSE_MICROSECONDS << (i - 1));
        http_response_free(out);
        s = c->cancelled && *c->cancelled ? diag_set(err, ERR_UNAVAILABLE, "it was stopped")
                                          : try_once(c, &request, out, &may_pass, err);
        if (s == OK || !may_pass)
            break;
    }
    if (s != OK)
        diag_prefix(err, "cannot %s %s", r->purpose,
                    archive_url(&c->place, r->key ? r->key : "").text);
    str_list_free(&headers);
    buf_free(&url);
    return s;
}
