/* How fast a store takes receipts, and how verifying it grows.
 *
 *   audit_bench NEW_FOLDER [RECORDS]
 *
 * The store grows to RECORDS (50,000 by default; a million takes about 4 GB) in three doublings,
 * with the writer's queue kept full and every commit flushed. After each, it is verified in a fresh
 * process; the first time, also on one thread. */
#include <semaphore.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "audit/store/writer.h"
#include "audit/verify/verify.h"
#include "base/device/cpu.h"
#include "base/file.h"

enum { IN_FLIGHT = 2048 };

#define DIGEST "\"sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\""

static const char provenance[] =
    "{\"model\":{\"digest\":" DIGEST ",\"name\":\"HuggingFaceTB/SmolLM2-135M-Instruct\"},"
    "\"container\":{\"digest\":null,\"source\":null},\"cuda\":{\"runtime\":null,\"driver\":null},"
    "\"mode\":\"invariant\",\"arithmetic\":\"portable-1\","
    "\"policy\":{\"id\":\"default@1\",\"digest\":" DIGEST "}}";

static char filler[1024];
static sem_t free_slots;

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

static void append(const char *folder, long receipts)
{
    const opening asked[] = {
        {"request", {filler, 400}}, {"context", {filler, 400}}, {"job", {filler, 800}}};
    const opening answered[] = {{"output", {filler, 400}}, {"trace", {filler, 1024}}};
    diag err;
    audit_writer *w;
    must(audit_writer_open(&(audit_options){.folder = folder}, &w, &err), &err);
    double start = clock_seconds(), processor = processor_seconds();
    for (long i = 0; i < receipts; i++) {
        sem_wait(&free_slots);
        audit_request *r = audit_admit(w, span_of(provenance), asked, COUNT_OF(asked), NULL, NULL);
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

int main(int argc, char **argv)
{
    const char *option = argc > 2 ? argv[2] : "50000";
    if (strncmp(option, "--verify", strlen("--verify")) == 0) {
        verify(argv[1], strcmp(option, "--verify") == 0 ? cpu_usable_cores() : 1);
        return 0;
    }
    long receipts = strtol(option, NULL, 10) / 2;
    if (argc < 2 || is_folder(argv[1]) || receipts < 4) {
        fprintf(stderr, "usage: audit_bench NEW_FOLDER [RECORDS]\n");
        return 2;
    }
    memset(filler, 'x', sizeof filler);
    sem_init(&free_slots, 0, IN_FLIGHT);
    for (long done = 0, share = 4; share >= 1; done = receipts / share, share /= 2) {
        append(argv[1], receipts / share - done);
        verify_in_new_process(argv[1], "--verify");
        if (done == 0)
            verify_in_new_process(argv[1], "--verify-on-one-thread");
    }
    diag err;
    must(remove_tree(argv[1], &err), &err);
    return 0;
}
