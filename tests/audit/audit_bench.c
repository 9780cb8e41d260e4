/* How fast a store takes receipts, and how verifying and searching it grow.
 *
 *   audit_bench NEW_FOLDER [RECORDS]
 *   audit_bench NEW_FOLDER --search [RECEIPTS [CONTENT_KEY NEW_KEY_STORE]]
 *
 * The store grows with the writer's queue kept full and every commit flushed. A million records
 * take about 4 GB. In the first form it grows to RECORDS (50,000 by default) in three doublings.
 * After each, it is verified in a fresh process; the first time, also on one thread. In the second
 * it is searched at a tenth of RECEIPTS (a million by default), and at all of them. */
#include <semaphore.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "audit/store/writer.h"
#include "audit/verify/export.h"
#include "audit/verify/verify.h"
#include "base/device/cpu.h"
#include "base/file.h"
#include "base/random.h"

enum { IN_FLIGHT = 2048, RECEIPTS_PER_CASE = 4, USERS = 10000, SAMPLE = 20 };

#define DIGEST "\"sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\""

static const char provenance[] =
    "{\"model\":{\"digest\":" DIGEST ",\"name\":\"HuggingFaceTB/SmolLM2-135M-Instruct\"},"
    "\"container\":{\"digest\":null,\"source\":null},\"cuda\":{\"runtime\":null,\"driver\":null},"
    "\"mode\":\"invariant\",\"arithmetic\":\"portable-1\","
    "\"policy\":{\"id\":\"default@1\",\"digest\":" DIGEST "}}";

static char filler[1024];
static sem_t free_slots;
static key_options keys;

static void must(status s, const diag *err)
{
    if (s != OK) {
        fprintf(stderr, "%s\n", err->message);
        exit(1);
    }
}

static void on_receipt(void *context, const audit_written *written)
{
    (void)context;
    must(written->failure ? written->failure->code : OK, written->failure);
    sem_post(&free_slots);
}

static double processor_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static char *context_of(long i)
{
    return str_format(
        "{\"format\":1,\"caller\":\"web\",\"user\":\"user-%ld\",\"safety_identifier\":null,"
        "\"request_id\":\"request-%ld\",\"custom_id\":null,\"prompt_version\":\"v3\","
        "\"metadata\":{\"case\":\"%ld\",\"step\":\"step-%ld\"},\"endpoint\":\"chat\",\"route\":"
        "null,"
        "\"policy\":\"default@1\",\"clock_ms\":1769851800250,\"drawn_seed\":"
        "\"1234567890123456789\","
        "\"limits\":{\"context\":8192,\"max_tokens\":1024}}",
        i / RECEIPTS_PER_CASE % USERS, i, i / RECEIPTS_PER_CASE, i % RECEIPTS_PER_CASE);
}

static void append(const char *folder, long done, long receipts)
{
    const opening answered[] = {{"output", {filler, 400}}, {"trace", {filler, 1024}}};
    diag err;
    audit_writer *w;
    must(audit_writer_open(&(audit_options){.folder = folder, .keys = &keys}, &w, &err), &err);
    double start = clock_seconds(), processor = processor_seconds();
    for (long i = 0; i < receipts; i++) {
        sem_wait(&free_slots);
        char *context = context_of(done + i);
        const opening asked[] = {
            {"request", {filler, 400}}, {"context", span_of(context)}, {"job", {filler, 800}}};
        audit_request *r = audit_admit(w, span_of(provenance), asked, COUNT_OF(asked), NULL, NULL);
        free(context);
        audit_finish(w, r, "completed", span_of("{\"tokens\":64}"), answered, COUNT_OF(answered),
                     on_receipt, NULL);
    }
    audit_writer_close(w);
    printf("append %8ld receipts: %6.0f a second, %.0f us of processor time each\n", receipts,
           (double)receipts / (clock_seconds() - start),
           1e6 * (processor_seconds() - processor) / (double)receipts);
}

/* getrusage would count the parent's memory too. */
static long peak_megabytes(void)
{
    diag err;
    buf text = {0};
    must(file_read("/proc/self/status", 1 << 16, &text, &err), &err);
    long kilobytes = strtol(strstr(text.at, "VmHWM:") + strlen("VmHWM:"), NULL, 10);
    buf_free(&text);
    return kilobytes / 1024;
}

static void verify(const char *folder, int threads)
{
    diag err;
    audit_report *v;
    double start = clock_seconds();
    must(verify_logs(&folder, 1, &(verify_options){.threads = threads}, &v, &err), &err);
    double seconds = clock_seconds() - start;
    must(audit_report_status(v), &(diag){.message = "the store does not verify"});
    printf("verify %8ld records on %d threads: %6.0f a second, %.2f cores busy, peak %ld MB\n",
           (long)v->records, threads, (double)v->records / seconds, processor_seconds() / seconds,
           peak_megabytes());
    audit_report_free(v);
}

static void verify_in_new_process(char *folder, char *which)
{
    pid_t child;
    int result = 1;
    fflush(stdout);
    if (posix_spawn(&child, "/proc/self/exe", NULL, NULL,
                    (char *[]){"audit_bench", folder, which, NULL}, environ) != 0 ||
        waitpid(child, &result, 0) < 0 || result != 0)
        exit(1);
}

/* ---- Searching ---- */

/* Opens the store, selects, and with `bundle` exports. Returns the microseconds that it took. */
static uint64_t time_selection(const char *folder, const audit_filter *filter, uint64_t sample,
                               const char *bundle)
{
    diag err;
    audit_reader *reader;
    double start = clock_seconds();
    must(audit_reader_open(&folder, 1, NULL, &reader, &err), &err);
    must(audit_reader_use_keys(reader, &keys, &err), &err);
    audit_selection *selection = audit_select(reader, filter);
    bundle_writer *writer = bundle_writer_new(reader);
    if (sample)
        must(audit_selection_draw(selection, (uint64_t)(start * 1e6), sample, &err), &err);
    uint64_t found = 0;
    for (const audit_listing *listed;; found++) {
        must(audit_selection_next(selection, &listed, &err), &err);
        if (!listed)
            break;
        audit_receipt *receipt = NULL;
        if (bundle)
            must(bundle_add(writer, listed->place, &receipt, &err), &err);
        audit_receipt_free(receipt);
    }
    if (found != (sample ? sample : RECEIPTS_PER_CASE))
        must(ERR_CHECK_FAILED, &(diag){.message = "a search missed receipts"});
    if (bundle)
        must(bundle_write(writer, bundle, &err), &err);
    bundle_writer_free(writer);
    audit_selection_free(selection);
    audit_reader_free(reader);
    double seconds = clock_seconds() - start;
    if (bundle)
        must(remove_tree(bundle, &err), &err);
    return (uint64_t)(seconds * 1e6);
}

static void search(const char *folder, long receipts)
{
    enum { TRIES = 51, FIND = 0, EXPORT, DRAW, TASKS };
    uint64_t took[TASKS][TRIES];
    path_text bundle = path_format("%s/bundle", folder);
    for (long i = 0; i < TRIES; i++)
        for (long task = FIND; task < TASKS; task++) { /* a case from anywhere, and none twice */
            char *which = str_format("case=%ld", receipts / RECEIPTS_PER_CASE * (TASKS * i + task) /
                                                     (TASKS * (long)TRIES));
            audit_filter filter = {.where = (const char *const *)&which, .n_where = task != DRAW};
            took[task][i] = time_selection(folder, &filter, task == DRAW ? SAMPLE : 0,
                                           task == EXPORT ? bundle.text : NULL);
            free(which);
        }
    for (int task = FIND; task < TASKS; task++)
        sort_numbers(took[task], TRIES);
    const size_t middle = TRIES / 2;
    printf("search %8ld receipts: median %.2f ms to find a case, %.2f to find and export one, %.2f "
           "to draw %d\n",
           receipts, (double)took[FIND][middle] / 1e3, (double)took[EXPORT][middle] / 1e3,
           (double)took[DRAW][middle] / 1e3, SAMPLE);
}

static void grow_and_search(const char *folder, long receipts)
{
    append(folder, 0, receipts / 10);
    search(folder, receipts / 10);
    append(folder, receipts / 10, receipts - receipts / 10);
    search(folder, receipts);
}

static void grow_and_verify(char *folder, long receipts)
{
    for (long done = 0, share = 4; share >= 1; done = receipts / share, share /= 2) {
        append(folder, done, receipts / share - done);
        verify_in_new_process(folder, "--verify");
        if (done == 0)
            verify_in_new_process(folder, "--verify-on-one-thread");
    }
}

int main(int argc, char **argv)
{
    const char *option = argc > 2 ? argv[2] : "50000";
    if (strncmp(option, "--verify", strlen("--verify")) == 0) {
        verify(argv[1], strcmp(option, "--verify") == 0 ? cpu_usable_cores() : 1);
        return 0;
    }
    bool searches = strcmp(option, "--search") == 0;
    long receipts = !searches  ? strtol(option, NULL, 10) / 2
                    : argc > 3 ? strtol(argv[3], NULL, 10)
                               : 1000000;
    if (argc < 2 || is_folder(argv[1]) || receipts < (searches ? 10 * SAMPLE : 4)) {
        fprintf(stderr,
                "usage: audit_bench NEW_FOLDER [RECORDS | --search [RECEIPTS [KEY KEY_STORE]]]\n");
        return 2;
    }
    if (searches && argc > 5)
        keys = (key_options){{argv[4]}, {argv[5]}, 1, 1};
    rng random = {1};
    for (size_t i = 0; i < sizeof filler; i++)
        filler[i] = (char)rng_between(&random, 'a', 'z');
    sem_init(&free_slots, 0, IN_FLIGHT);
    if (searches)
        grow_and_search(argv[1], receipts);
    else
        grow_and_verify(argv[1], receipts);
    diag err;
    must(remove_tree(argv[1], &err), &err);
    return 0;
}
