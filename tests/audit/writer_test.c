#include <linux/magic.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "audit/store/lookup.h"
#include "audit/store/policies.h"
#include "base/file.h"
#include "base/json_read.h"
#include "tests/audit/fixture.h"

static atomic_long disk_type, disk_free = 1L << 40;

/* Stands in for the system's, so that a test can say what kind of disk the store is on. */
int statfs(const char *path, struct statfs *out) /* NOLINT(readability-inconsistent-*) */
{
    (void)path;
    *out = (struct statfs){.f_type = disk_type, .f_bsize = 1, .f_blocks = 1, .f_bavail = disk_free};
    return 0;
}

static int mode_of(const char *path)
{
    struct stat info;
    ck_assert_int_eq(stat(path, &info), 0);
    return (int)info.st_mode & 0777;
}

START_TEST(a_receipt_comes_back_whole_from_a_private_store)
{
    diag err;
    const char *store = scratch_path("store");
    ck_assert_int_eq(mkdir(store, 0755), 0);
    audit_writer *w = open_writer(store);
    exchange x = answer(w, (question){"Why?", .context = "{\"caller\":\"web\"}"});

    audit_receipt *r;
    assert_ok(load_receipt((target){.path = store}, x.id, &r, &err));
    ck_assert(span_is(r->request, "Why?") && span_is(r->job, "Why?") && span_is(r->trace, "Why?"));
    ck_assert(span_is(r->manifest, "{\"version\":\"test\"}"));
    ck_assert(digest_equal(sha256(r->envelope), x.envelope));
    ck_assert_str_eq(predicate_text(r->predicate, "policy", "id"), "default@1");
    ck_assert_int_eq(json_integer_value(json_member(r->predicate, "tokens")), 3);
    ck_assert_str_ne(x.request_salt.hex, x.output_salt.hex);

    buf envelope = {0};
    char *caller;
    audit_lookup *lookup;
    assert_ok(audit_lookup_open(store, NULL, &lookup, &err));
    assert_ok(audit_find_receipt(lookup, x.id, &envelope, &caller, &err));
    ck_assert(span_equal(buf_span(&envelope), r->envelope));
    ck_assert_str_eq(caller, "web");
    free(caller);
    erase_receipt(store, x.id);
    assert_fails(audit_find_receipt(lookup, x.id, &envelope, &caller, &err), ERR_BAD_INPUT,
                 "no receipt");

    ck_assert_int_eq(mode_of(store), 0700);
    ck_assert_int_eq(mode_of(scratch_path("store/audit.db")), 0600);
    ck_assert_int_eq(mode_of(scratch_path("store/audit.db-wal")), 0600);
    buf_free(&envelope);
    audit_receipt_free(r);
    audit_lookup_close(lookup);
    audit_writer_close(w);
}
END_TEST

enum { CLIENTS = 4, ANSWERS_EACH = 25 };

typedef struct {
    audit_writer *writer;
    audit_lookup *lookup;
} process;

static void *answer_many(void *self)
{
    const process *p = self;
    diag err;
    exchange x;
    buf note = {0};
    bool failed = false;
    for (int i = 0; i < ANSWERS_EACH; i++)
        failed |= try_answer(p->writer, (question){0}, &x, &err) != OK ||
                  audit_latest_checkpoint(p->lookup, &note, &err) != OK;
    buf_free(&note);
    return failed ? self : NULL;
}

START_TEST(writers_readers_and_a_rotation_share_one_store)
{
    const char *store = scratch_path("store");
    diag err;
    process processes[] = {{.writer = open_writer(store)}, {.writer = open_writer(store)}};
    for (size_t i = 0; i < COUNT_OF(processes); i++)
        assert_ok(audit_lookup_open(store, NULL, &processes[i].lookup, &err));
    pthread_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        ck_assert_int_eq(pthread_create(&clients[i], NULL, answer_many, &processes[i % 2]), 0);
    const char *early = save_checkpoint(store, "early");
    assert_verifies((target){.path = store});
    rotate_key(store);
    assert_verifies((target){.path = store});
    for (int i = 0; i < CLIENTS; i++) {
        void *failed;
        pthread_join(clients[i], &failed);
        ck_assert_ptr_null(failed);
    }
    for (size_t i = 0; i < COUNT_OF(processes); i++) {
        audit_lookup_close(processes[i].lookup);
        audit_writer_close(processes[i].writer);
    }
    ck_assert_uint_eq(
        assert_verifies((target){store, save_trust(store, "trust"), .checkpoint = early}),
        CLIENTS * ANSWERS_EACH);
}
END_TEST

START_TEST(recovery_interrupts_the_dead_and_never_the_living)
{
    diag err;
    const char *store = scratch_path("store");
    exchange dead, living;
    int ids[2];
    ck_assert_int_eq(pipe(ids), 0);
    pid_t child = fork();
    if (child == 0) {
        send_admission(open_writer(store), (question){.policy = "extract@2"}, &dead);
        wait_for_record(&dead, &err);
        write_all(ids[1], (span){dead.id, sizeof dead.id});
        raise(SIGKILL);
    }
    ck_assert_int_eq(read(ids[0], dead.id, sizeof dead.id), sizeof dead.id);
    waitpid(child, NULL, 0);
    audit_report *v = report_on((target){.path = store});
    ck_assert(audit_report_status(v) == OK && v->open_requests == 1 && v->records == 2);
    audit_report_free(v);

    audit_writer *w = open_writer(store);
    send_admission(w, (question){0}, &living);
    assert_ok(wait_for_record(&living, &err));
    audit_writer_close(open_writer(store));
    send_result(w, &living);
    assert_ok(wait_for_record(&living, &err));
    audit_writer_close(w);

    target t = {.path = store};
    assert_loads(t, dead.id, "interrupted", RECEIPT_INTERRUPTED);
    assert_loads(t, living.id, "completed", RECEIPT_REPLAYABLE);
    ck_assert_uint_eq(assert_verifies(t), 2);
}
END_TEST

START_TEST(a_rotated_log_closes_after_its_last_open_request)
{
    diag err;
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    assert_ok(audit_record_policies(w, span_of("the file"), NULL, 0, "start", &err));
    exchange slow;
    send_admission(w, (question){0}, &slow);
    assert_ok(wait_for_record(&slow, &err));
    rotate_key(store);
    answer(w, (question){0});
    ck_assert_int_eq(query_sql(store, "SELECT log FROM records WHERE kind = 'result'"), 1);
    ck_assert_int_eq(query_sql(store, "SELECT count(*) FROM records WHERE kind = 'close'"), 0);
    ck_assert_int_eq(query_sql(store, "SELECT max(log) FROM records WHERE kind = 'policy'"), 1);

    send_result(w, &slow);
    assert_ok(wait_for_record(&slow, &err));
    ck_assert_int_eq(query_sql(store, "SELECT count(*) FROM records WHERE kind = 'close'"), 2);
    audit_writer_close(w);
    target t = {store, .trust = save_trust(store, "trust")};
    ck_assert(folder_holds(t.trust, "until"));
    ck_assert_uint_eq(assert_verifies(t), 2);
    assert_loads(t, slow.id, "completed", RECEIPT_REPLAYABLE);
}
END_TEST

START_TEST(a_policy_id_has_one_content_and_files_have_a_history)
{
    diag err;
    exchange x;
    const char *store = scratch_path("store");
    audit_policy first = {"p@1", sha256(span_of("a"))}, changed = {"p@1", sha256(span_of("b"))};
    audit_writer *w = open_writer(store);
    assert_ok(audit_record_policies(w, span_of("one"), &first, 1, "start", &err));
    assert_ok(audit_record_policies(w, span_of("one"), &first, 1, "again", &err));
    ck_assert_int_eq(query_sql(store, "SELECT count(*) FROM records WHERE kind = 'policy'"), 1);
    rotate_key(store);
    assert_fails(audit_record_policies(w, span_of("bad"), &changed, 1, "edit", &err), ERR_BAD_INPUT,
                 "p@1 with other content");
    assert_fails(try_answer(w, (question){.policy = "p@1", .policy_content = "b"}, &x, &err),
                 ERR_BAD_INPUT, "p@1 with other content");
    answer(w, (question){.policy = "p@1", .policy_content = "a"});
    assert_ok(audit_record_policies(w, span_of("two"), NULL, 0, "edit", &err));
    assert_ok(audit_record_replay(w, span_of("{\"matched\":1}"), span_of("{}"), "a check", &err));
    assert_fails(audit_record_replay(w, span_of("{\"index\":1}"), span_of("{}"), "a check", &err),
                 ERR_BAD_INPUT, "the log's own");
    audit_writer_close(w);

    policy_history history;
    assert_ok(policy_history_read(store, 10, &history, &err));
    ck_assert_uint_eq(history.n, 2);
    ck_assert_str_eq(history.at[0].file.at, "two");
    ck_assert_str_eq(history.at[1].file.at, "one");
    policy_history_free(&history);
    ck_assert_uint_eq(assert_verifies((target){.path = store}), 1);
}
END_TEST

static status probe(audit_writer *w, diag *err)
{
    exchange x;
    send_probe(w, &x);
    return wait_for_record(&x, err);
}

START_TEST(a_full_disk_stops_admissions_but_not_results_or_erasure)
{
    diag err;
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    exchange open, refused;
    send_admission(w, (question){0}, &open);
    assert_ok(wait_for_record(&open, &err));
    assert_ok(probe(w, &err));
    disk_free = 30 << 20;
    assert_fails(probe(w, &err), ERR_UNAVAILABLE, "is full");
    assert_fails(try_answer(w, (question){0}, &refused, &err), ERR_UNAVAILABLE, "is full");
    send_event(w, (question){0}, &refused);
    assert_fails(wait_for_record(&refused, &err), ERR_UNAVAILABLE, "is full");
    send_result(w, &open);
    assert_ok(wait_for_record(&open, &err));
    erase_receipt(store, open.id);
    disk_free = 60 << 20;
    assert_ok(probe(w, &err));
    answer(w, (question){0});
    audit_writer_close(w);
    ck_assert_uint_eq(assert_verifies((target){.path = store}), 2);
}
END_TEST

START_TEST(a_result_that_cannot_be_written_is_withheld_and_later_interrupted)
{
    diag err;
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    exchange lost;
    send_admission(w, (question){0}, &lost);
    assert_ok(wait_for_record(&lost, &err));

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, usual.rlim_max});
    send_result(w, &lost);
    status s = wait_for_record(&lost, &err);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_fails(s, ERR_UNAVAILABLE, "cannot use the store");

    answer(w, (question){0});
    assert_loads((target){.path = store}, lost.id, "interrupted", RECEIPT_INTERRUPTED);
    audit_writer_close(w);
    ck_assert_uint_eq(assert_verifies((target){.path = store}), 2);
}
END_TEST

static status try_opening(const char *store, const char *key, diag *err)
{
    audit_writer *w;
    status s = audit_writer_open(&(audit_options){store, .signing_key = key}, &w, err);
    audit_writer_close(w);
    return s;
}

START_TEST(a_store_that_cannot_be_written_safely_is_refused)
{
    diag err;
    const char *store = scratch_path("store"), *backup = scratch_path("backup");
    disk_type = NFS_SUPER_MAGIC;
    assert_fails(try_opening(store, NULL, &err), ERR_BAD_INPUT, "network file system");
    disk_type = 0;

    audit_writer *w = open_writer(store);
    answer(w, (question){0});
    assert_ok(store_backup(store, backup, &(buf){0}, &err));
    assert_fails(store_backup(store, backup, &(buf){0}, &err), ERR_BAD_INPUT, "exists already");
    audit_writer_close(w);
    ck_assert_uint_eq(assert_verifies((target){backup, .trust = save_trust(store, "trust")}), 1);
    ck_assert(folder_holds(store, "PRIVATE KEY") && !folder_holds(backup, "PRIVATE KEY"));
    assert_fails(try_opening(backup, NULL, &err), ERR_UNAVAILABLE, "sealed");

    run_sql(store, "UPDATE records SET hashes = zeroblob(32) WHERE idx = 2");
    assert_fails(try_opening(store, NULL, &err), ERR_CHECK_FAILED, "do not match its checkpoint");
    run_sql(store, "PRAGMA user_version = 1000");
    assert_fails(try_opening(store, NULL, &err), ERR_UNAVAILABLE, "has format 1000");
}
END_TEST

START_TEST(a_log_keeps_to_its_own_key)
{
    diag err;
    signing_key key;
    int64_t open_requests;
    const char *store = scratch_path("store"), *moved = scratch_path("moved.pem");
    const char *first = scratch_path("first.pem"), *second = scratch_path("second.pem");
    assert_ok(signing_key_create(first, &key, &err));
    assert_ok(signing_key_create(second, &key, &err));
    assert_ok(try_opening(store, first, &err));
    ck_assert(!folder_holds(store, "PRIVATE KEY"));
    assert_fails(try_opening(store, second, &err), ERR_BAD_INPUT, "log rotate");

    ck_assert_int_eq(rename(first, moved), 0);
    assert_fails(try_opening(store, NULL, &err), ERR_UNAVAILABLE, "needs its key");
    assert_ok(try_opening(store, moved, &err));
    upkeep_options o = upkeep_of(store);
    assert_fails(store_rotate(&o, moved, &open_requests, &err), ERR_BAD_INPUT, "needs a new key");
    assert_ok(store_rotate(&o, second, &open_requests, &err));
    assert_fails(try_opening(store, moved, &err), ERR_BAD_INPUT, "is not the key");
    assert_ok(try_opening(store, second, &err));
    assert_fails(try_opening(store, save_trust(store, "trust"), &err), ERR_BAD_INPUT, "Ed25519");
    assert_verifies((target){store, .trust = scratch_path("trust")});
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_receipt_comes_back_whole_from_a_private_store);
    tcase_add_test(tests, writers_readers_and_a_rotation_share_one_store);
    tcase_add_test(tests, recovery_interrupts_the_dead_and_never_the_living);
    tcase_add_test(tests, a_rotated_log_closes_after_its_last_open_request);
    tcase_add_test(tests, a_policy_id_has_one_content_and_files_have_a_history);
    tcase_add_test(tests, a_full_disk_stops_admissions_but_not_results_or_erasure);
    tcase_add_test(tests, a_result_that_cannot_be_written_is_withheld_and_later_interrupted);
    tcase_add_test(tests, a_store_that_cannot_be_written_safely_is_refused);
    tcase_add_test(tests, a_log_keeps_to_its_own_key);
}
