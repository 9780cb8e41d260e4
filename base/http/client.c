#include "base/http/client.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "base/env.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/version.h"

enum { CONNECT_SECONDS = 15, MAX_REDIRECTS = 10, MAX_HEADER_BYTES = 256 << 10 };

typedef struct {
    CURL *curl;
    const http_request *request;
    http_response *response;
    char *shown_url;
    status failure; /* of a callback */
    diag *err;
} exchange;

static void start_library(void)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        abort();
}

http_client *http_client_new(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    CURL *curl = curl_easy_init();
    if (!curl)
        abort();
    return (http_client *)curl;
}

void http_client_free(http_client *client)
{
    curl_easy_cleanup((CURL *)client);
}

/* Returns what a libcurl callback must: n, or 0 to stop. */
static size_t keep(exchange *x, buf *out, span bytes, size_t limit)
{
    if (out->n + bytes.n > limit) {
        x->failure = diag_set(x->err, ERR_UNAVAILABLE, "%s answered with more than %zu bytes",
                              x->shown_url, limit);
        return 0;
    }
    buf_add_span(out, bytes);
    return bytes.n;
}

static size_t take_header(char *line, size_t size, size_t count, void *context)
{
    exchange *x = context;
    span bytes = {line, size * count};
    if (span_starts_with(bytes, span_of("HTTP/"))) {
        long code = 0;
        curl_easy_getinfo(x->curl, CURLINFO_RESPONSE_CODE, &code);
        x->response->code = (int)code;
        buf_truncate(&x->response->headers, 0);
    }
    return keep(x, &x->response->headers, bytes, MAX_HEADER_BYTES);
}

static size_t take_body(char *data, size_t size, size_t count, void *context)
{
    exchange *x = context;
    span bytes = {data, size * count};
    if (!x->request->on_body || x->response->code / 100 != 2)
        return keep(x, &x->response->body, bytes,
                    x->request->max_bytes ? x->request->max_bytes : HTTP_MAX_BODY_BYTES);
    x->failure = x->request->on_body(x->request->user, x->response, bytes, x->err);
    return x->failure == OK ? bytes.n : 0;
}

static int is_cancelled(void *context, curl_off_t download, curl_off_t downloaded,
                        curl_off_t upload, curl_off_t uploaded)
{
    (void)download, (void)downloaded, (void)upload, (void)uploaded;
    const exchange *x = context;
    return *x->request->cancelled;
}

static status add_header(struct curl_slist **list, const char *line, diag *err)
{
    if (strpbrk(line, "\r\n"))
        return diag_set(err, ERR_BAD_INPUT, "the value for the %.*s header holds a line break",
                        (int)strcspn(line, ":\r\n"), line);
    *list = curl_slist_append(*list, line);
    if (!*list)
        abort();
    return OK;
}

static status list_headers(const http_request *r, struct curl_slist **list, diag *err)
{
    /* libcurl signs every header: one that a proxy may change, and even one that it leaves out. */
    if (!r->signer)
        TRY(add_header(list, "Accept-Encoding: identity", err));
    if (r->body.at) {
        char type[256]; /* with no value, it removes libcurl's own */
        snprintf(type, sizeof type, "Content-Type: %s", r->content_type ? r->content_type : "");
        TRY(add_header(list, type, err));
        if (!r->signer)
            TRY(add_header(list, "Expect:", err)); /* no wait for a 100 Continue */
    }
    for (const char *const *line = r->headers; line && *line; line++)
        TRY(add_header(list, *line, err));
    if (!r->bearer)
        return OK;
    /* libcurl drops this header when a redirect leaves the origin. */
    char *line = str_format("Authorization: Bearer %s", r->bearer);
    status s = add_header(list, line, err);
    free(line);
    return s;
}

/* A wheel brings its own libcurl, which knows only where its builder's system kept these. */
static const char *bundle_of_another_system(void)
{
#if CURL_AT_LEAST_VERSION(7, 70, 0)
    static const char *const usual[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat, Amazon */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "/etc/ssl/ca-bundle.pem", /* SUSE */
        "/etc/ssl/cert.pem",
    };
    const char *built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
    for (size_t i = 0; built_in && !is_file(built_in) && i < COUNT_OF(usual); i++)
        if (is_file(usual[i]))
            return usual[i];
#endif
    return NULL;
}

static void set_certificates(CURL *curl)
{
    const char *bundle = env_text("SSL_CERT_FILE");
    bundle = bundle ? bundle : env_text("CURL_CA_BUNDLE");
    bundle = bundle ? bundle : bundle_of_another_system();
    if (bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
}

static void set_transport(CURL *curl)
{
    char agent[128]; /* libcurl keeps a copy */
    snprintf(agent, sizeof agent, "verbatim/%s", product_version);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, agent);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_POSTREDIR, (long)(CURL_REDIR_POST_301 | CURL_REDIR_POST_302));
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    set_certificates(curl);
}

status http_check_aws_signing(diag *err)
{
    enum { FIRST_THAT_SIGNS_FOR_S3 = CURL_VERSION_BITS(7, 87, 0) };
    const curl_version_info_data *running = curl_version_info(CURLVERSION_NOW);
    if (CURL_AT_LEAST_VERSION(7, 75, 0) && running->version_num >= FIRST_THAT_SIGNS_FOR_S3)
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "signing for S3 needs libcurl 7.87 or later; this is %s, in a program that was "
                    "built with " LIBCURL_VERSION,
                    running->version);
}

static void set_signer(CURL *curl, const http_aws_signer *signer)
{
    char scope[160];
    snprintf(scope, sizeof scope, "aws:amz:%s:%s", signer->region, signer->service);
#if CURL_AT_LEAST_VERSION(7, 75, 0)
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, scope);
    curl_easy_setopt(curl, CURLOPT_USERNAME, signer->key_id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, signer->secret);
#else
    (void)curl;
#endif
}

static void set_request(exchange *x)
{
    const http_request *r = x->request;
    curl_easy_setopt(x->curl, CURLOPT_URL, r->url);
    if (r->signer)
        set_signer(x->curl, r->signer);
    if (r->ca_file)
        curl_easy_setopt(x->curl, CURLOPT_CAINFO, r->ca_file);
    curl_easy_setopt(x->curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(x->curl, CURLOPT_HEADERDATA, x);
    curl_easy_setopt(x->curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(x->curl, CURLOPT_WRITEDATA, x);
    curl_easy_setopt(x->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(x->curl, CURLOPT_LOW_SPEED_TIME, (long)r->stall_seconds);
    if (r->cancelled) {
        curl_easy_setopt(x->curl, CURLOPT_XFERINFOFUNCTION, is_cancelled);
        curl_easy_setopt(x->curl, CURLOPT_XFERINFODATA, x);
        curl_easy_setopt(x->curl, CURLOPT_NOPROGRESS, 0L);
    }
    curl_easy_setopt(x->curl, CURLOPT_TIMEOUT, (long)r->total_seconds);
#if CURL_AT_LEAST_VERSION(7, 87, 0) /* or giving up waits for a name server that is silent */
    curl_easy_setopt(x->curl, CURLOPT_QUICK_EXIT, (long)(r->total_seconds > 0));
#endif
    curl_easy_setopt(x->curl, CURLOPT_FOLLOWLOCATION, (long)!r->stays);
    if (r->body.at) {
        curl_easy_setopt(x->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)r->body.n);
        curl_easy_setopt(x->curl, CURLOPT_POSTFIELDS, r->body.at);
    }
    if (r->method && strcmp(r->method, "HEAD") == 0)
        curl_easy_setopt(x->curl, CURLOPT_NOBODY, 1L);
    else
        curl_easy_setopt(x->curl, CURLOPT_CUSTOMREQUEST, r->method);
    if (r->from) {
        char range[32];
        snprintf(range, sizeof range, "%" PRIu64 "-", r->from);
        curl_easy_setopt(x->curl, CURLOPT_RANGE, range);
    }
}

static bool is_passing_fault(CURLcode result)
{
    static const CURLcode faults[] = {
        CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT,
        CURLE_SSL_CONNECT_ERROR,    CURLE_SEND_ERROR,      CURLE_RECV_ERROR,
        CURLE_GOT_NOTHING,          CURLE_PARTIAL_FILE,    CURLE_HTTP2,
        CURLE_HTTP2_STREAM};
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        if (result == faults[i])
            return true;
    return false;
}

status http_send(http_client *client, const http_request *request, http_response *out, diag *err)
{
    *out = (http_response){0};
    struct curl_slist *headers = NULL;
    char reason[CURL_ERROR_SIZE] = "";
    exchange x = {(CURL *)client,
                  request,
                  out,
                  http_url_shown(request->url),
                  list_headers(request, &headers, err),
                  err};
    if (x.failure == OK) {
        set_transport(x.curl);
        set_request(&x);
        curl_easy_setopt(x.curl, CURLOPT_HTTPHEADER, headers);
        curl_easy_setopt(x.curl, CURLOPT_ERRORBUFFER, reason);
        CURLcode result = curl_easy_perform(x.curl);
        out->was_cut = is_passing_fault(result);
        if (result != CURLE_OK && x.failure == OK)
            x.failure = diag_set(err, ERR_UNAVAILABLE, "the request to %s failed: %s", x.shown_url,
                                 reason[0] ? reason : curl_easy_strerror(result));
        curl_easy_reset(x.curl);
    }
    curl_slist_free_all(headers);
    free(x.shown_url);
    return x.failure;
}

void http_response_free(http_response *response)
{
    buf_free(&response->headers);
    buf_free(&response->body);
}

span http_header(const http_response *response, const char *name)
{
    size_t n = strlen(name);
    for (const char *line = buf_span(&response->headers).at; (line = strchr(line, '\n'));) {
        line++;
        if (strncasecmp(line, name, n) == 0 && line[n] == ':') {
            const char *value = line + n + 1 + strspn(line + n + 1, " \t");
            return (span){value, strcspn(value, "\r\n")};
        }
    }
    return span_of("");
}

bool is_http_url(const char *text)
{
    size_t scheme = strncasecmp(text, "https://", 8) == 0  ? 8
                    : strncasecmp(text, "http://", 7) == 0 ? 7
                                                           : 0;
    return scheme && strcspn(text + scheme, "/?#") > 0 && !strpbrk(text, " \t\r\n");
}

char *http_url_shown(const char *url)
{
    const char *slashes = strstr(url, "://"), *host = slashes ? slashes + 3 : url;
    const char *sign = memrchr(host, '@', strcspn(host, "/?#"));
    return str_format("%.*s%s", (int)(host - url), url, sign ? sign + 1 : host);
}

void http_escape(buf *out, const char *text)
{
    char *escaped = curl_easy_escape(NULL, text, 0);
    if (!escaped)
        abort();
    buf_add_text(out, escaped);
    curl_free(escaped);
}
