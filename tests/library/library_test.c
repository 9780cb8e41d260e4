/* The shared library, through its public header, beside the program. */
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_read.h"
#include "base/mem.h"
#include "library/verbatim.h"
#include "tests/service/ascii_model.h"
#include "tests/support/support.h"

#define SAMPLED "\"max_tokens\":12,\"ignore_eos\":true,\"temperature\":0.7,\"top_p\":0.9"
#define WHOLE "{\"prompt\":\"MARKED\"," SAMPLED ",\"seed\":1}"
#define STREAM "{\"prompt\":\"MARKED\"," SAMPLED ",\"seed\":1,\"stream\":true}"
#define ENDLESS "{\"prompt\":\"a\",\"max_tokens\":4000,\"n\":8,\"ignore_eos\":true,\"stream\":true}"

enum { CLIENTS = 8 };

static json_t *parsed; /* keeps what `take` returned, until the test ends */

static void set_up(void)
{
    parsed = json_array();
    setenv("VERBATIM_STORE", scratch_path("store"), 1);
    ascii_model_write();
    ck_assert_int_eq(chdir(scratch_path(".")), 0);
}

static void tear_down(void)
{
    json_decref(parsed);
}

/* Parses a string that the library gave, and frees it. */
static json_t *take(char *text)
{
    diag err;
    json_t *value;
    ck_assert_ptr_nonnull(text);
    assert_ok(json_parse(span_of(text), 0, &value, &err));
    json_array_append_new(parsed, value);
    verbatim_free(text);
    return value;
}

static void expect_error(int got, char **error, int wanted, const char *words)
{
    ck_assert_int_eq(got, wanted);
    const char *message = json_member_text(json_member(take(*error), "error"), "message");
    ck_assert_msg(strstr(message, words), "no \"%s\" in: %s", words, message);
}

/* Both expect a `char *error` in scope. */
#define succeeds(call) ck_assert_msg((call) == VERBATIM_OK && !error, "%s: %s", #call, error)
#define fails(call, status, words) expect_error((call), &error, (status), (words))

/* What the program prints for these arguments, less its last newline. The caller frees it. */
static char *program_says(const char *arguments)
{
    char *line = str_format("'%s' %s 2>/dev/null", PROGRAM, arguments);
    FILE *output = popen(line, "re"); // NOLINT(bugprone-command-processor)
    buf text = {0};
    for (int c; (c = getc(output)) != EOF;)
        buf_add_char(&text, (char)c);
    pclose(output);
    ck_assert_msg(text.n, "%s printed nothing", line);
    buf_truncate(&text, text.n - 1);
    free(line);
    return buf_release(&text);
}

static void save(const char *name, char *text)
{
    diag err;
    assert_ok(file_write(name, span_of(text), 0600, &err));
    free(text);
}

static verbatim_model *open_model(void)
{
    verbatim_model *model;
    char *error;
    succeeds(verbatim_open("{\"model\":\"model\",\"threads\":1}", &model, &error));
    return model;
}

static verbatim_request *submit(verbatim_model *model, const char *body)
{
    verbatim_request *request;
    char *error;
    succeeds(verbatim_submit(model, body, NULL, &request, &error));
    return request;
}

/* The messages that are left, one a line. Releases the request. */
static char *read_to_end(verbatim_request *request)
{
    buf lines = {0};
    char *message, *error;
    for (int s; (s = verbatim_read(request, -1, &message, &error)) != VERBATIM_END;) {
        succeeds(s);
        buf_printf(&lines, "%s%s", lines.n ? "\n" : "", message);
        verbatim_free(message);
    }
    ck_assert(!message && !error);
    verbatim_release(request);
    return buf_release(&lines);
}

static char *answer_once(const char *body)
{
    verbatim_model *model = open_model();
    char *lines = read_to_end(submit(model, body));
    verbatim_close(model);
    return lines;
}

static const char *of_choice(const json_t *message, const char *key)
{
    return json_member_text(json_array_get(json_member(message, "choices"), 0), key);
}

static void expect_receipts(const char *status_name, int count)
{
    char *report, *error;
    succeeds(verbatim_verify(NULL, &report, &error));
    const json_t *statuses = json_member(take(report), "statuses");
    ck_assert_int_eq(json_integer_value(json_member(statuses, status_name)), count);
    succeeds(verbatim_replay("{\"all\":true}", NULL, &error));
}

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

static void expect_the_programs(char *report, const char *arguments)
{
    char *printed = program_says(arguments);
    ck_assert_str_eq(report, printed);
    verbatim_free(report);
    free(printed);
}

/* Changes a letter of the prompt, wherever the file has it. */
static void tamper_with(const char *path)
{
    diag err;
    buf bytes = {0};
    assert_ok(file_read(path, 1 << 24, &bytes, &err));
    int changes = 0;
    for (char *at; (at = memmem(bytes.at, bytes.n, "MARKED", 6)); changes++)
        *at = 'B';
    ck_assert_int_gt(changes, 0);
    assert_ok(file_write(path, buf_span(&bytes), 0600, &err));
    buf_free(&bytes);
}

START_TEST(verify_and_replay_catch_tampering_as_the_program_does)
{
    char *report, *error;
    free(answer_once(WHOLE));
    succeeds(verbatim_verify(NULL, &report, &error));
    expect_the_programs(report, "verify --json");
    tamper_with("store/audit.db");
    fails(verbatim_verify(NULL, &report, &error), VERBATIM_CHECK_FAILED, "content: ");
    expect_the_programs(report, "verify --json");
    fails(verbatim_replay("{\"all\":true}", &report, &error), VERBATIM_CHECK_FAILED, "not verify");
    expect_the_programs(report, "replay --all --json");
}
END_TEST

START_TEST(a_response_verifies_until_it_or_its_request_changes)
{
    const char *body = _i ? STREAM : WHOLE, *trust = "{\"trust\":\"trust\"}";
    char *response = answer_once(body), *report, *error;
    save("trust", program_says("log key"));
    save("response", str_copy(response));
    succeeds(verbatim_verify_response(response, NULL, trust, &report, &error));
    expect_the_programs(report, "verify response --trust trust --json");
    succeeds(verbatim_verify_response(response, body, trust, NULL, &error));
    fails(verbatim_verify_response(response, "{}", trust, NULL, &error), VERBATIM_CHECK_FAILED,
          "request");
    strstr(response, "\"length\"")[1] = 'L';
    fails(verbatim_verify_response(response, body, trust, NULL, &error), VERBATIM_CHECK_FAILED,
          "content: ");
    free(response);
}
END_TEST

START_TEST(an_embedding_has_the_programs_bits_and_verifies_and_replays)
{
    const char *body = "{\"input\":[\"hail\",\"flood\"],\"encoding_format\":\"base64\"}";
    const char *trust = "{\"trust\":\"trust\"}";
    diag err;
    json_t *config;
    assert_ok(json_parse_file("model/config.json", 1 << 10, 0, &config, &err));
    json_object_set_new(config, "architectures", json_pack("[s]", "LlamaModel"));
    save("model/config.json", json_dumps(config, 0));
    json_decref(config);
    assert_ok(make_folders("model/1_Pooling", 0700, &err));
    save("model/1_Pooling/config.json", str_copy("{\"pooling_mode\":\"lasttoken\"}"));
    save("model/modules.json",
         str_copy("[{\"path\":\"\",\"type\":\"sentence_transformers.models.Transformer\"},"
                  "{\"path\":\"1_Pooling\",\"type\":\"sentence_transformers.models.Pooling\"}]"));
    save("requests", str_copy(body));
    char *response = answer_once(body), *error;
    const json_t *vectors = json_member(take(str_copy(response)), "data");
    ck_assert_uint_eq(json_array_size(vectors), 2);
    ck_assert(json_equal(vectors,
                         json_member(take(program_says("run -m model --input requests")), "data")));
    expect_receipts("completed", 2);

    save("trust", program_says("log key"));
    succeeds(verbatim_verify_response(response, body, trust, NULL, &error));
    char *first = strstr(response, json_member_text(json_array_get(vectors, 0), "embedding"));
    *first = *first == 'A' ? 'B' : 'A';
    fails(verbatim_verify_response(response, body, trust, NULL, &error), VERBATIM_CHECK_FAILED,
          "content: ");
    free(response);
}
END_TEST

START_TEST(a_receipt_replays_by_id_and_from_a_bundle)
{
    const char *id = json_member_text(take(answer_once(WHOLE)), "id");
    char *options = str_format("{\"id\":\"%s\",\"model\":\"moved\"}", id), *report, *error;
    char *export = str_format("log export %s -o bundle >/dev/null; '%s' log key", id, PROGRAM);
    save("trust", program_says(export));
    const char *bundle = "{\"bundle\":\"bundle\",\"trust\":\"trust\"}";
    succeeds(verbatim_verify(bundle, NULL, &error));
    succeeds(verbatim_replay(bundle, NULL, &error));

    ck_assert_int_eq(rename("model", "moved"), 0);
    fails(verbatim_replay(bundle, &report, &error), VERBATIM_UNAVAILABLE, "could not be checked");
    expect_the_programs(report, "replay bundle --trust trust --json");
    succeeds(verbatim_replay(options, &report, &error));
    ck_assert_int_eq(json_integer_value(json_member(take(report), "matched")), 1);
    free(options);
    free(export);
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
    tcase_add_test(tests, verify_and_replay_catch_tampering_as_the_program_does);
    tcase_add_loop_test(tests, a_response_verifies_until_it_or_its_request_changes, 0, 2);
    tcase_add_test(tests, an_embedding_has_the_programs_bits_and_verifies_and_replays);
    tcase_add_test(tests, a_receipt_replays_by_id_and_from_a_bundle);
    tcase_add_test(tests, the_hosts_rounding_mode_neither_counts_nor_changes);
    tcase_add_test(tests, a_store_is_kept_when_the_host_changes_its_folder);
    tcase_add_test(tests, the_hosts_signals_wait_for_the_host);
    tcase_add_test(tests, a_store_that_cannot_grow_gives_an_error_in_place_of_the_answer);
}
