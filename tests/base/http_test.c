/* What pull_test.py does not reach of the HTTP client, against a server in this process. */
#include <arpa/inet.h>
#include <pthread.h>
#include <unistd.h>

#include "base/file.h"
#include "base/http/client.h"
#include "base/mem.h"
#include "tests/support/support.h"

#define BODY "{\"prompt\":\"x\"}"

typedef struct {
    int listener;
    const char *answer;
    buf request;
} server;

static void *answer_once(void *context)
{
    server *s = context;
    int fd = accept(s->listener, NULL, NULL);
    char piece[512];
    for (ssize_t got; !strstr(buf_span(&s->request).at, BODY) && (got = read(fd, piece, 512)) > 0;)
        buf_add(&s->request, piece, (size_t)got);
    write_all(fd, span_of(s->answer));
    close(fd);
    return NULL;
}

static status collect(void *user, const http_response *response, span bytes, diag *err)
{
    (void)response, (void)err;
    buf_add_span(user, bytes);
    return OK;
}

static const struct {
    const char *answer;
    status result;
    int code;
    const char *streamed, *kept;
} exchanges[] = {
    {"HTTP/1.1 200 OK\r\nx-mark:  a b\r\nTransfer-Encoding: chunked\r\n\r\n"
     "2\r\non\r\n1\r\ne\r\n0\r\n\r\n",
     OK, 200, "one", ""},
    {"HTTP/1.1 400 Bad Request\r\nX-Mark: a b\r\nContent-Length: 3\r\n\r\nwhy", OK, 400, "", "why"},
    {"HTTP/1.1 200 OK\r\nX-MARK: a b\r\nContent-Length: 9\r\n\r\ncut", ERR_UNAVAILABLE, 200, "cut",
     ""},
};

START_TEST(a_post_streams_its_answer_and_keeps_a_refusal)
{
    setenv("no_proxy", "*", 1);
    server s = {socket(AF_INET, SOCK_STREAM, 0), exchanges[_i].answer, {0}};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    ck_assert(!bind(s.listener, (struct sockaddr *)&address, size) && !listen(s.listener, 1) &&
              !getsockname(s.listener, (struct sockaddr *)&address, &size));
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, answer_once, &s), 0);

    diag err;
    buf streamed = {0};
    char *url = str_format("http://127.0.0.1:%d/v1/completions", ntohs(address.sin_port));
    http_request request = {.url = url,
                            .bearer = "secret\r\nX-Injected: 1",
                            .headers = (const char *[]){"X-Route: a", NULL},
                            .body = span_of(BODY),
                            .content_type = "application/json",
                            .on_body = collect,
                            .user = &streamed};
    http_client *client = http_client_new();
    http_response response;
    assert_fails(http_send(client, &request, &response, &err), ERR_BAD_INPUT, "Authorization");
    ck_assert_ptr_null(strstr(err.message, "secret"));
    request.bearer = "key";
    ck_assert_int_eq(http_send(client, &request, &response, &err), exchanges[_i].result);
    pthread_join(thread, NULL);

    ck_assert(span_starts_with(buf_span(&s.request), span_of("POST /v1/completions ")));
    ck_assert(strstr(s.request.at, "\r\nAuthorization: Bearer key\r\n"));
    ck_assert(strstr(s.request.at, "\r\nContent-Type: application/json\r\n"));
    ck_assert(strstr(s.request.at, "\r\nX-Route: a\r\n"));
    ck_assert_int_eq(response.code, exchanges[_i].code);
    ck_assert(span_is(http_header(&response, "X-Mark"), "a b") && !http_header(&response, "X").n);
    ck_assert_str_eq(buf_span(&streamed).at, exchanges[_i].streamed);
    ck_assert_str_eq(buf_span(&response.body).at, exchanges[_i].kept);

    http_response_free(&response);
    http_client_free(client);
    buf_free(&streamed);
    buf_free(&s.request);
    close(s.listener);
    free(url);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_post_streams_its_answer_and_keeps_a_refusal, 0,
                        COUNT_OF(exchanges));
}
