/* Models and requests through the shared library, and what it leaves of its host's process. */
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/library/host.h"

#define ENDLESS "{\"prompt\":\"a\",\"max_tokens\":4000,\"n\":8,\"ignore_eos\":true,\"stream\":true}"

enum { CLIENTS = 8 };

typedef struct {
    pthread_t thread;
    verbatim_model *model;
    char *body, *response;
} client;

static void *client_main(void *self)
{
    client *c = self;
    c->response = read_to_end(submit(c->model, c->body));
    return NULL;
}

START_TEST(concurrent_requests_give_the_programs_fingerprints)
{
    verbatim_model *model = open_model();
    client clients[CLIENTS];
    buf bodies = {0};
    for (int i = 0; i < CLIENTS; i++) {
        client *c = &clients[i];
        *c = (client){.model = model,
                      .body = str_format("{\"prompt\":\"q%d\"," SAMPLED ",\"seed\":%d}", i, i)};
        buf_printf(&bodies, "%s\n", c->body);
        pthread_create(&c->thread, NULL, client_main, c);
    }
    save("requests", buf_release(&bodies));
    char *alone = program_says("run -m model --input requests --max-batch 1"), *rest = alone;
    for (client *c = clients; c < clients + CLIENTS; c++) {
        pthread_join(c->thread, NULL);
        ck_assert_str_eq(of_choice(take(c->response), "fingerprint"),
                         of_choice(take(str_copy(strsep(&rest, "\n"))), "fingerprint"));
        free(c->body);
    }
    free(alone);
    verbatim_close(model);
    expect_receipts("completed", 2 * CLIENTS);
}
END_TEST

START_TEST(a_streams_chunks_add_up_to_the_response)
{
    const json_t *whole = take(answer_once(WHOLE)), *chunk = NULL;
    char *lines = answer_once(STREAM), *rest = lines;
    buf text = {0};
    int chunks = 0;
    for (; rest; chunks++) {
        chunk = take(str_copy(strsep(&rest, "\n")));
        buf_add_text(&text, of_choice(chunk, "text"));
        ck_assert_int_eq(json_member(chunk, "audit") != NULL, rest == NULL);
    }
    ck_assert_int_gt(chunks, 1);
    ck_assert_str_eq(text.at, of_choice(whole, "text"));
    ck_assert_str_eq(of_choice(chunk, "fingerprint"), of_choice(whole, "fingerprint"));
    buf_free(&text);
    free(lines);
}
END_TEST

START_TEST(cancelling_or_releasing_ends_a_request_with_a_receipt)
{
    verbatim_model *model = open_model();
    verbatim_request *request = submit(model, ENDLESS);
    char *error;
    succeeds(verbatim_read(request, -1, NULL, &error));
    verbatim_cancel(request);
    char *rest = read_to_end(request);
    ck_assert_ptr_nonnull(strstr(rest, "\"receipt\":"));
    free(rest);
    verbatim_release(submit(model, ENDLESS));
    verbatim_close(model);
    expect_receipts("cancelled", 2);
}
END_TEST

static void *reader_main(void *request)
{
    return read_to_end(request);
}

START_TEST(a_submit_past_the_bound_on_memory_is_refused_until_a_request_ends)
{
    verbatim_model *model;
    verbatim_request *running[64];
    char *error;
    succeeds(verbatim_open("{\"model\":\"model\",\"threads\":1,\"max-request-memory\":\"32M\"}",
                           &model, &error));
    size_t n = 0;
    int got;
    while ((got = verbatim_submit(model, ENDLESS, NULL, &running[n], &error)) == VERBATIM_OK)
        ck_assert_uint_lt(++n, COUNT_OF(running));
    ck_assert(n > 0 && !running[n]);
    ck_assert_ptr_nonnull(strstr(error, "\"code\":\"queue_full\""));
    fails(got, VERBATIM_UNAVAILABLE, "submit it again");

    enum { ROUNDS = 20 }; /* the memory must be back by the time that the end is read */
    for (int round = 0; round < ROUNDS; round++) {
        verbatim_cancel(running[n - 1]);
        free(read_to_end(running[n - 1]));
        running[n - 1] = submit(model, ENDLESS);
    }
    verbatim_close(model);
    for (size_t i = 0; i < n; i++)
        verbatim_release(running[i]);
    expect_receipts("cancelled", (int)n + ROUNDS);
}
END_TEST

START_TEST(requests_in_flight_outlive_their_model)
{
    verbatim_model *model = open_model();
    verbatim_request *unread = submit(model, ENDLESS);
    verbatim_request *silent =
        submit(model, "{\"prompt\":\"a\",\"max_tokens\":4000,\"n\":8,\"ignore_eos\":true}");
    ck_assert_int_eq(verbatim_read(silent, 0, NULL, NULL), VERBATIM_PENDING);
    ck_assert_int_eq(verbatim_read(silent, 1, NULL, NULL), VERBATIM_PENDING);
    pthread_t reader;
    pthread_create(&reader, NULL, reader_main, silent);
    verbatim_close(model);
    void *response;
    pthread_join(reader, &response);
    ck_assert_ptr_nonnull(json_member(take(response), "audit"));
    verbatim_cancel(unread);
    char *error;
    succeeds(verbatim_read(unread, 0, NULL, &error));
    verbatim_release(unread);
    expect_receipts("cancelled", 2);
}
END_TEST

static const struct {
    const char *options, *words;
} bad_options[] = {
    {NULL, "give the option \"model\""},
    {"{\"model\":", "the options: "},
    {"[]", "must be a JSON object"},
    {"{\"model\":\"model\",\"max_batch\":2}", "unknown option \"max_batch\"; this call takes"},
    {"{\"model\":\"model\",\"threads\":0}", "threads is \"0\", but must be a whole number"},
    {"{\"model\":\"model\",\"threads\":1.5}", "must be a string or a whole number"},
    {"{\"model\":[\"model\"]}", "must be a string or a whole number"},
    {"{\"model\":\"model\\u0000x\"}", "NUL"},
    {"{\"model\":\"model\",\"no-prefix-cache\":1}", "true or false"},
    {"{\"model\":\"model\",\"mode\":\"quick\"}", "unknown mode"},
    {"{\"model\":\"model\",\"policies\":\"absent.json\"}", "absent.json"},
    {"{\"model\":\".\"}", "config.json"},
};

START_TEST(bad_options_are_refused_by_name)
{
    verbatim_model *model;
    char *error;
    fails(verbatim_open(bad_options[_i].options, &model, &error), VERBATIM_BAD_INPUT,
          bad_options[_i].words);
    ck_assert_ptr_null(model);
}
END_TEST

START_TEST(bad_calls_cost_only_themselves)
{
    verbatim_model *model = open_model();
    verbatim_request *r;
    char *report, *error;
    fails(verbatim_submit(model, "{\"prompt\":", NULL, &r, &error), VERBATIM_BAD_INPUT, "JSON");
    ck_assert_ptr_null(r);
    fails(verbatim_submit(model, "{\"prompt\":\"a\",\"top_p\":7}", NULL, &r, &error),
          VERBATIM_BAD_INPUT, "top_p");
    fails(verbatim_submit(model, NULL, NULL, &r, &error), VERBATIM_BAD_INPUT, "a body");
    fails(verbatim_submit(NULL, WHOLE, NULL, &r, &error), VERBATIM_BAD_INPUT, "a model");
    fails(verbatim_read(NULL, 0, NULL, &error), VERBATIM_BAD_INPUT, "a request");
    fails(verbatim_replay("{\"id\":[]}", &report, &error), VERBATIM_BAD_INPUT, "0 values");
    ck_assert_ptr_null(report);
    fails(verbatim_replay("{\"id\":\"store\"}", NULL, &error), VERBATIM_BAD_INPUT, "receipt's id");
    fails(verbatim_replay("{\"follow\":true}", NULL, &error), VERBATIM_BAD_INPUT, "unknown");
    fails(verbatim_verify("{\"bundle\":\"no\"}", NULL, &error), VERBATIM_BAD_INPUT, "not a folder");
    fails(verbatim_verify_response("{", NULL, NULL, NULL, &error), VERBATIM_BAD_INPUT, "response");
    verbatim_cancel(NULL);
    verbatim_release(NULL);
    verbatim_close(NULL);
    free(read_to_end(submit(model, WHOLE)));
    verbatim_close(model);
    expect_receipts("completed", 1);
}
END_TEST

START_TEST(options_reach_the_answer_and_its_receipt)
{
    save("policies.json", str_copy("{\"format\":1,\"policies\":{\"p@2\":{\"owner\":\"risk\"}},"
                                   "\"routes\":{\"r\":[{\"policy\":\"p@2\",\"weight\":100}]}}"));
    verbatim_model *model;
    verbatim_request *request;
    char *report, *error;
    succeeds(
        verbatim_open("{\"model\":\"model\",\"policies\":\"policies.json\",\"store\":\"other\","
                      "\"served-model-name\":\"ours\",\"no-prefix-cache\":true,\"isa\":null}",
                      &model, &error));
    succeeds(
        verbatim_submit(model, WHOLE, "{\"route\":\"r\",\"caller\":\"ann\"}", &request, &error));
    const json_t *response = take(read_to_end(request));
    verbatim_close(model);
    ck_assert_str_eq(json_member_text(response, "model"), "ours");
    ck_assert_str_eq(json_member_text(json_member(response, "audit"), "policy"), "p@2");
    succeeds(verbatim_replay("{\"store\":[\"other\"],\"caller\":\"ann\"}", &report, &error));
    ck_assert_int_eq(json_integer_value(json_member(take(report), "matched")), 1);
    succeeds(
        verbatim_replay("{\"store\":\"other\",\"all\":true,\"max-memory\":\"3G\"}", NULL, &error));
    fails(verbatim_replay("{\"store\":\"other\",\"all\":true,\"max-memory\":\"1M\"}", NULL, &error),
          VERBATIM_UNAVAILABLE, "needs --max-memory");
    fails(verbatim_replay("{\"store\":\"other\",\"caller\":\"bob\"}", NULL, &error),
          VERBATIM_UNAVAILABLE, "no receipt was selected");
}
END_TEST

START_TEST(the_hosts_rounding_mode_neither_counts_nor_changes)
{
    const json_t *plain = take(answer_once(WHOLE));
    fesetround(FE_UPWARD);
    char *response = answer_once(WHOLE);
    expect_receipts("completed", 2);
    ck_assert_int_eq(fegetround(), FE_UPWARD);
    ck_assert_str_eq(of_choice(take(response), "fingerprint"), of_choice(plain, "fingerprint"));
}
END_TEST

START_TEST(a_store_is_kept_when_the_host_changes_its_folder)
{
    verbatim_model *model;
    char *error;
    succeeds(verbatim_open("{\"model\":\"model\",\"store\":\"store\"}", &model, &error));
    ck_assert_int_eq(chdir("model"), 0);
    free(read_to_end(submit(model, WHOLE)));
    verbatim_close(model);
    expect_receipts("completed", 1);
    ck_assert_msg(rmdir("../store/live") == 0, "the writer's mark was left behind");
}
END_TEST

/* A thread that left it open would take the signal, and so end the process. */
START_TEST(the_hosts_signals_wait_for_the_host)
{
    verbatim_model *model = open_model();
    sigset_t term, before;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    signal(SIGTERM, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &term, &before);
    ck_assert(!sigismember(&before, SIGTERM));
    kill(getpid(), SIGTERM);
    free(read_to_end(submit(model, WHOLE)));
    ck_assert_int_eq(sigwaitinfo(&term, NULL), SIGTERM);
    verbatim_close(model);
}
END_TEST

START_TEST(a_store_that_cannot_grow_gives_an_error_in_place_of_the_answer)
{
    verbatim_model *model = open_model();
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1, usual.rlim_max}); /* a write now raises SIGXFSZ */
    verbatim_request *request;
    char *message, *error;
    verbatim_submit(model, WHOLE, NULL, &request, NULL);
    int got = verbatim_read(request, -1, &message, &error);
    setrlimit(RLIMIT_FSIZE, &usual); /* Check writes to a file at each assertion */
    fails(got, VERBATIM_UNAVAILABLE, "withheld");
    ck_assert_ptr_null(message);
    ck_assert_int_eq(verbatim_read(request, -1, NULL, NULL), VERBATIM_END);
    verbatim_release(request);
    verbatim_close(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, concurrent_requests_give_the_programs_fingerprints);
    tcase_add_test(tests, a_streams_chunks_add_up_to_the_response);
    tcase_add_test(tests, cancelling_or_releasing_ends_a_request_with_a_receipt);
    tcase_add_test(tests, a_submit_past_the_bound_on_memory_is_refused_until_a_request_ends);
    tcase_add_test(tests, requests_in_flight_outlive_their_model);
    tcase_add_loop_test(tests, bad_options_are_refused_by_name, 0, COUNT_OF(bad_options));
    tcase_add_test(tests, bad_calls_cost_only_themselves);
    tcase_add_test(tests, options_reach_the_answer_and_its_receipt);
    tcase_add_test(tests, the_hosts_rounding_mode_neither_counts_nor_changes);
    tcase_add_test(tests, a_store_is_kept_when_the_host_changes_its_folder);
    tcase_add_test(tests, the_hosts_signals_wait_for_the_host);
    tcase_add_test(tests, a_store_that_cannot_grow_gives_an_error_in_place_of_the_answer);
}
