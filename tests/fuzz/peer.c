#include "tests/fuzz/peer.h"

#include <pthread.h>
#include <unistd.h>

#include "base/http/client.h"
#include "base/number.h"
#include "tests/fuzz/fuzz.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for requests, which any thread makes */
static VEC(peer_answer) answers;
static str_list requests;

peer_answer peer_answer_read(span text)
{
    const char *end = text.at + text.n, *gap = memmem(text.at, text.n, "\n\n", 2);
    peer_answer a = {.head = {text.at, gap ? (size_t)(gap + 1 - text.at) : text.n},
                     .body = gap ? (span){gap + 2, (size_t)(end - gap - 2)} : span_of("")};
    span line = a.head;
    uint64_t code = 0;
    decimal_parse(span_take(&line, "0123456789"), &code);
    a.code = (int)(code % 1000);
    a.is_cut = span_take(&line, "!").n > 0;
    span_take(&line, " ");
    char *word = temporary(mem_copy(line.at, line.n));
    word[strcspn(word, "\n")] = '\0';
    a.word = word;
    return a;
}

void peer_add(span answer)
{
    vec_push(&answers, peer_answer_read(answer));
}

void peer_add_parts(span *rest)
{
    for (span part; (part = next_part(rest)).n;)
        peer_add(part);
}

const str_list *peer_requests(void)
{
    return &requests;
}

void peer_forget(void)
{
    vec_free(&answers);
    str_list_free(&requests);
}

static const peer_answer *take_answer(const char *url)
{
    const peer_answer *found = NULL;
    pthread_mutex_lock(&lock);
    vec_push(&requests, str_copy(url));
    vec_foreach (peer_answer, a, &answers)
        if (!found && !a->is_used && strstr(url, a->word)) {
            a->is_used = true;
            found = a;
        }
    pthread_mutex_unlock(&lock);
    return found;
}

static status give_body(const http_request *r, span body, http_response *out, diag *err)
{
    if (!r->on_body || out->code / 100 != 2) {
        buf_add_span(&out->body, body);
        return OK;
    }
    size_t half = body.n / 2;
    if (half)
        TRY(r->on_body(r->user, out, (span){body.at, half}, err));
    return body.n ? r->on_body(r->user, out, (span){body.at + half, body.n - half}, err) : OK;
}

status __wrap_http_send(http_client *client, const http_request *r, http_response *out, diag *err);
status __wrap_http_send(http_client *client, const http_request *r, http_response *out, diag *err)
{
    (void)client;
    /* Whatever an answer says, a token goes to no other host. */
    require(span_starts_with(span_of(r->url), span_of(PEER_URL "/")));
    *out = (http_response){0};
    const peer_answer *a = take_answer(r->url);
    if (!a)
        return diag_set(err, ERR_UNAVAILABLE, "the peer has no answer");
    out->code = a->code;
    buf_add_span(&out->headers, a->head);
    TRY(give_body(r, a->body, out, err));
    out->was_cut = a->is_cut;
    return a->is_cut ? diag_set(err, ERR_UNAVAILABLE, "the peer hung up") : OK;
}

int __wrap_nanosleep(const struct timespec *wanted, struct timespec *left);
int __wrap_nanosleep(const struct timespec *wanted, struct timespec *left)
{
    (void)left;
    require(wanted->tv_sec >= 0 && wanted->tv_sec < 3600);
    return 0;
}

int __wrap_usleep(useconds_t wanted);
int __wrap_usleep(useconds_t wanted)
{
    (void)wanted;
    return 0;
}
