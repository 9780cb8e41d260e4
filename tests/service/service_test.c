#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "replay/replay.h"
#include "service/service.h"
#include "tests/service/ascii_model.h"
#include "tests/support/support.h"

#define STREAM "{\"prompt\":\"abc\",\"max_tokens\":8,\"ignore_eos\":true,\"stream\":true}"
#define ENDLESS "{\"prompt\":\"a\",\"max_tokens\":4000,\"n\":8,\"ignore_eos\":true,\"stream\":true}"

/* One request, and all that its listener was told. */
typedef struct {
    service_request *request;
    bool cancels_itself;
    atomic_int events, ends;
    sem_t ended;
    buf body;
    diag error;
    bool streamed;
} client;

static void on_events(void *user, event_list *events)
{
    client *c = user;
    c->events += events->list.n > 0;
    if (c->cancels_itself)
        service_cancel(c->request);
}

static void on_done(void *user, const service_result *result)
{
    client *c = user;
    buf_add_span(&c->body, result->body);
    buf_add_span(&c->body, buf_span(&result->events->json));
    c->error = result->error ? *result->error : (diag){0};
    c->streamed = result->streamed;
    c->ends++;
    sem_post(&c->ended);
}

static void ask(service *p, client *c, service_input input)
{
    diag err;
    sem_init(&c->ended, 0, 0);
    assert_ok(service_prepare(p, &input, &c->request, &err));
    service_submit(c->request, &(service_listener){on_events, on_done, .user = c});
}

static service_input body_of(const char *text)
{
    return (service_input){.body = span_of(text)};
}

static const service_summary *await(client *c)
{
    sem_wait(&c->ended);
    ck_assert_int_eq(c->ends, 1);
    return service_request_summary(c->request);
}

static void client_free(client *c)
{
    service_request_release(c->request);
    buf_free(&c->body);
}

static service *open_service(bool recorded)
{
    diag err;
    service *p;
    model_source source = {.at.folder = (char *)ascii_model_write()};
    service_config config = {.models = &source,
                             .n_models = 1,
                             .engine = {.backend = {.device = "cpu", .threads = 1}},
                             .store = recorded ? scratch_path("store") : NULL};
    assert_ok(service_open(&config, &p, &err));
    return p;
}

/* Stands in for a slow disk: no writer can commit until the descriptor is closed. */
static int stall_store(void)
{
    int lock = open(scratch_path("store/write.lock"), O_RDWR);
    ck_assert_int_eq(flock(lock, LOCK_EX), 0);
    return lock;
}

/* Waits for the engine to finish, and then long enough for an early callback to show. */
static void await_engine(service *p)
{
    for (;; usleep(1000)) {
        engine_stats stats = engine_get_stats(service_model(p)->engine);
        if (stats.steps > 0 && stats.running + stats.waiting == 0)
            break;
    }
    usleep(50000);
}

/* The writer works in order, so this waits for all that was queued before. */
static void await_writer(service *p)
{
    diag err;
    assert_ok(audit_record_replay(service_recorder(p), span_of("{}"), span_of("{}"), "", &err));
}

START_TEST(nothing_leaves_before_admission_is_durable_and_compute_does_not_wait)
{
    service *p = open_service(true);
    client c = {0};
    int lock = stall_store();
    ask(p, &c, body_of(STREAM));
    await_engine(p);
    ck_assert_int_eq(c.events + c.ends, 0);
    close(lock);
    ck_assert_uint_eq(await(&c)->tally.completion_tokens, 8);
    ck_assert(c.events > 0 && c.streamed);
    client_free(&c);
    service_close(p);
}
END_TEST

START_TEST(a_stream_ends_only_once_its_receipt_is_durable)
{
    service *p = open_service(true);
    client c = {0};
    engine_hold(service_model(p)->engine, true);
    ask(p, &c, body_of(STREAM));
    await_writer(p);
    int lock = stall_store();
    engine_hold(service_model(p)->engine, false);
    await_engine(p);
    ck_assert(c.events > 0 && c.ends == 0);
    close(lock);
    await(&c);
    ck_assert(strstr(c.body.at, "\"finish_reason\":\"length\"") &&
              strstr(c.body.at, "\"receipt\""));
    client_free(&c);
    service_close(p);
}
END_TEST

/* The disk fills before the admission, or between that and the result. */
START_TEST(an_answer_that_cannot_be_recorded_is_withheld)
{
    bool admitted = _i;
    service *p = open_service(true);
    client c = {0};
    if (admitted) {
        engine_hold(service_model(p)->engine, true);
        ask(p, &c, body_of(STREAM));
        await_writer(p);
    }
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, usual.rlim_max});
    if (admitted)
        engine_hold(service_model(p)->engine, false);
    else
        ask(p, &c, body_of(ENDLESS));
    const service_summary *summary = await(&c);
    setrlimit(RLIMIT_FSIZE, &usual);

    ck_assert_int_eq(c.error.code, ERR_UNAVAILABLE);
    ck_assert_str_eq(summary->tally.status, "failed");
    ck_assert(strstr(c.body.at, "withheld") && !strstr(c.body.at, "choices"));
    ck_assert((c.events > 0) == admitted && c.streamed == admitted);
    ck_assert_uint_eq(summary->tally.finishes[FINISH_CANCELLED], admitted ? 0 : 8);
    client_free(&c);
    service_close(p);
}
END_TEST

START_TEST(callers_never_share_cached_prefixes)
{
    service *p = open_service(false);
    char *body = str_format("{\"prompt\":\"%0200d\",\"max_tokens\":1}", 0);
    const char *callers[] = {"alice", "bob", NULL, "alice"};
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        client c = {0};
        ask(p, &c, (service_input){.body = span_of(body), .arrival.caller = callers[i]});
        ck_assert_int_eq(await(&c)->cached_tokens > 0, i == 3);
        ck_assert_ptr_null(strstr(c.body.at, "audit"));
        client_free(&c);
    }
    free(body);
    service_close(p);
}
END_TEST

START_TEST(a_summary_has_the_context_and_whether_json_parsed)
{
    service *p = open_service(false);
    for (int whole = 0; whole < 2; whole++) {
        char *body =
            str_format("{\"prompt\":\"abc\",\"prompt_version\":\"v2\",\"max_tokens\":%d,"
                       "\"seed\":42,\"response_format\":{\"type\":\"json_schema\",\"json_schema\":"
                       "{\"name\":\"s\",\"schema\":{\"const\":\"yes\"}}}}",
                       whole ? 20 : 2);
        client c = {0};
        ask(p, &c, body_of(body));
        const service_summary *s = await(&c);
        ck_assert(s->json_parsed == (size_t)whole && s->json_unparsed == (size_t)!whole);
        ck_assert(s->seed == 42 && s->prompt_tokens == 3);
        ck_assert(0 < s->first_token_seconds && s->first_token_seconds <= s->total_seconds);
        ck_assert_str_eq(s->prompt_version, "v2");
        ck_assert_str_eq(s->policy, "default@1");
        client_free(&c);
        free(body);
    }
    service_close(p);
}
END_TEST

/* Version `version` of the default route's policy allows `ceiling` tokens. */
static status set_policy(service *p, int version, int ceiling, diag *err)
{
    char *text =
        str_format("{\"format\":1,\"policies\":{\"p@%d\":{\"owner\":\"o\",\"ceilings\":"
                   "{\"max_tokens\":%d}}},\"routes\":{\"default\":[{\"policy\":\"p@%d\"}]}}",
                   version, ceiling, version);
    policy_file *file = NULL;
    status s = policy_file_parse(span_of(text), &file, err);
    if (s == OK)
        s = service_set_policies(p, file, "a test", err);
    policy_file_release(file);
    free(text);
    return s;
}

enum { THREADS = 4, EACH = 25 };

static void *ask_many(void *p)
{
    for (int i = 0; i < EACH; i++) {
        client c = {.cancels_itself = i % 5 == 1};
        ask(p, &c, body_of("{\"prompt\":\"abc\",\"ignore_eos\":true,\"stream\":true}"));
        if (i % 5 == 0)
            service_cancel(c.request);
        const service_summary *s = await(&c);
        ck_assert_int_eq(c.error.code, OK);
        if (strcmp(s->tally.status, "completed") == 0)
            ck_assert_uint_eq(s->tally.completion_tokens, strcmp(s->policy, "p@1") ? 6 : 3);
        client_free(&c);
    }
    return NULL;
}

static void count_result(void *counts, const replay_result *result)
{
    replay_count(counts, result);
}

static replay_counts replay_store(void)
{
    diag err;
    replay_counts counts = {0};
    replayer *r = replayer_new(&(replay_config){.on_result = count_result, .user = &counts});
    audit_reader *reader;
    audit_filter everything = {0};
    assert_ok(audit_reader_open((const char *[]){scratch_path("store")}, 1, NULL, &reader, &err));
    audit_selection *selection = audit_select(reader, &everything);
    for (const audit_listing *next; audit_selection_next(selection, &next, &err) == OK && next;) {
        audit_receipt *receipt;
        assert_ok(audit_load(reader, next->place, &receipt, &err));
        assert_ok(replayer_add(r, receipt, &err));
    }
    replayer_free(r);
    audit_selection_free(selection);
    audit_reader_free(reader);
    return counts;
}

START_TEST(every_request_replays_through_policy_changes_and_cancellations)
{
    diag err;
    service *p = open_service(true);
    assert_ok(set_policy(p, 1, 3, &err));
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, ask_many, p);
    for (int i = 0; i < 20; i++)
        assert_ok(set_policy(p, 1 + i % 2, i % 2 ? 6 : 3, &err));
    assert_fails(set_policy(p, 1, 4, &err), ERR_BAD_INPUT, "p@1");
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    service_close(p);
    ck_assert_uint_eq(replay_store().matched, (size_t)THREADS * EACH);
}
END_TEST

START_TEST(closing_cancels_what_is_in_flight_with_a_receipt)
{
    service *p = open_service(true);
    client running = {0}, scoring = {0};
    ask(p, &running, body_of(ENDLESS));
    while (running.events == 0)
        usleep(100);
    char *long_prompt = str_format("{\"prompt\":\"%04000d\",\"echo\":true,\"logprobs\":1}", 0);
    ask(p, &scoring, body_of(long_prompt));
    while (engine_get_stats(service_model(p)->engine).prefill_tokens < 100)
        usleep(100);
    service_request_release(running.request);
    service_request_release(scoring.request);
    service_close(p);
    ck_assert(running.ends == 1 && scoring.ends == 1);

    replay_counts counts = replay_store();
    ck_assert(counts.matched == 2 && counts.cancelled >= 1 && counts.tokens > 0);
    buf_free(&running.body);
    buf_free(&scoring.body);
    free(long_prompt);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, nothing_leaves_before_admission_is_durable_and_compute_does_not_wait);
    tcase_add_test(tests, a_stream_ends_only_once_its_receipt_is_durable);
    tcase_add_loop_test(tests, an_answer_that_cannot_be_recorded_is_withheld, 0, 2);
    tcase_add_test(tests, callers_never_share_cached_prefixes);
    tcase_add_test(tests, a_summary_has_the_context_and_whether_json_parsed);
    tcase_add_test(tests, every_request_replays_through_policy_changes_and_cancellations);
    tcase_add_test(tests, closing_cancels_what_is_in_flight_with_a_receipt);
}
