/* Whatever happens to a writer or its disk, what it reported durable is there, and the store
 * verifies. A child process writes, and notes each promise in a file before going on. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "audit/store/appender.h"
#include "base/file.h"
#include "base/random.h"
#include "tests/audit/faulty_disk.h"
#include "tests/audit/fixture.h"

typedef struct {
    enum { PROMISED_ADMITTED, PROMISED_RECEIPT, PROMISED_ERASED, COUNTED_OPERATIONS } kind;
    char id[RECEIPT_ID_MAX_BYTES + 1];
    digest envelope;
    int64_t operations;
} promise;

static const char *store, *promises_path;

/* Long enough that, without a content key, each request is a delta from an earlier one. */
static question usual_question(void)
{
    static buf text;
    if (!text.n)
        add_noise(&text, &(rng){1}, 3000);
    return (question){.text = text.at};
}

static void make_promise(promise p, const exchange *x)
{
    if (x) {
        memcpy(p.id, x->id, sizeof p.id);
        p.envelope = x->envelope;
    }
    int fd = open(promises_path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (fd < 0 || !write_all(fd, (span){(const char *)&p, sizeof p}))
        abort();
    close(fd);
}

static void start_afresh(void)
{
    diag err;
    store = scratch_path("store");
    promises_path = scratch_path("promises");
    assert_ok(remove_tree(store, &err));
    assert_ok(remove_tree(promises_path, &err));
    assert_ok(remove_tree(scratch_path("keys"), &err));
}

/* An envelope holds its index, so one that is still there, byte for byte, has not lost its place.
 */
static void check_promise(sql *db, const promise *p)
{
    record_place place, erasure;
    ck_assert_msg(store_find_receipt(db, p->id, &place), "%s has no receipt", p->id);
    if (p->kind == PROMISED_ERASED) {
        ck_assert(store_find_erasure(db, p->id, &erasure));
        ck_assert(!fixture_keys.n_keys || binding_key_is_erased(db, p->id));
        return;
    }
    buf envelope = {0};
    if (p->kind == PROMISED_ADMITTED)
        place = store_admission_of(db, place);
    ck_assert(store_envelope(db, place, &envelope));
    ck_assert_msg(digest_equal(sha256(buf_span(&envelope)), p->envelope), "%s changed", p->id);
    buf_free(&envelope);
}

typedef struct {
    size_t receipts, interrupted;
    int64_t operations;
} tally;

static tally recover_and_check(void)
{
    diag err;
    audit_writer_close(open_writer(store));
    audit_report *v = report_on((target){store, .trust = save_trust(store, "trust")});
    ck_assert_msg(audit_report_status(v) == OK, "%s", v->findings.at[0].message);
    ck_assert_uint_eq(v->open_requests, 0);
    tally t = {.interrupted = json_integer_value(json_object_get(v->statuses, "interrupted"))};
    audit_report_free(v);

    buf bytes = {0};
    sql *db;
    if (is_file(promises_path))
        assert_ok(file_read(promises_path, SIZE_MAX, &bytes, &err));
    keyring *ring;
    assert_ok(store_open_to_read(store, &db, &err));
    assert_ok(keyring_open(&fixture_keys, false, &ring, &err));
    sql_set_keys(db, ring);
    for (size_t at = 0; at + sizeof(promise) <= bytes.n; at += sizeof(promise)) {
        promise p;
        memcpy(&p, bytes.at + at, sizeof p);
        if (p.kind == COUNTED_OPERATIONS)
            t.operations = p.operations;
        else
            check_promise(db, &p);
        t.receipts += p.kind == PROMISED_RECEIPT;
    }
    sql_close(db);
    keyring_free(ring);
    buf_free(&bytes);
    return t;
}

static void await_promise(exchange *x, int kind)
{
    diag err;
    if (wait_for_record(x, &err) == OK)
        make_promise((promise){.kind = kind}, x);
}

static void answer_one(audit_writer *w, exchange *x)
{
    send_admission(w, usual_question(), x);
    await_promise(x, PROMISED_ADMITTED);
    send_result(w, x);
    await_promise(x, PROMISED_RECEIPT);
}

static void sign_one(audit_writer *w, exchange *x)
{
    send_event(w, (question){0}, x);
    await_promise(x, PROMISED_RECEIPT);
}

static void erase_one(const exchange *x)
{
    diag err;
    upkeep_counts counts;
    upkeep_options o = upkeep_of(store);
    if (store_erase(&o, &(const char *){x->id}, 1, 0, &counts, &err) == OK)
        make_promise((promise){.kind = PROMISED_ERASED}, x);
}

static void try_rotating(void)
{
    diag err;
    int64_t open_requests;
    upkeep_options o = upkeep_of(store);
    store_rotate(&o, NULL, &open_requests, &err);
}

static audit_writer *try_opening(diag *err)
{
    audit_writer *w;
    audit_writer_open(&(audit_options){.folder = store, .keys = &fixture_keys}, &w, err);
    return w;
}

/* A store's whole life, one step at a time, so that its disk operations are the same each time. */
static void live_a_short_life(void)
{
    diag err;
    audit_writer *w = try_opening(&err);
    if (!w)
        return;
    exchange first, slow, last, event;
    answer_one(w, &first);
    sign_one(w, &event);
    send_admission(w, usual_question(), &slow);
    await_promise(&slow, PROMISED_ADMITTED);
    try_rotating();
    send_result(w, &slow);
    await_promise(&slow, PROMISED_RECEIPT);
    erase_one(&first);
    erase_one(&event);
    answer_one(w, &last);
    audit_writer_close(w);
}

static tally go_through(void (*life)(void), disk_fault fault, int64_t at)
{
    pid_t child = fork();
    if (child == 0) {
        faulty_disk_install(fault, at);
        life();
        make_promise((promise){COUNTED_OPERATIONS, .operations = faulty_disk_operations()}, NULL);
        _exit(0);
    }
    int result;
    ck_assert_int_eq(waitpid(child, &result, 0), child);
    int wanted = fault >= FAULT_POWER_LOSS && at < INT64_MAX ? EXIT_POWER_LOST : 0;
    ck_assert_msg(WIFEXITED(result) && WEXITSTATUS(result) == wanted,
                  "fault %d at %ld: ended with %x", fault, (long)at, result);
    return recover_and_check();
}

static tally live_with_fault(disk_fault fault, int64_t at)
{
    start_afresh();
    return go_through(live_a_short_life, fault, at);
}

/* The second round has content keys, so the faults strike the key table too. */
START_TEST(a_fault_at_any_disk_operation_breaks_no_promise)
{
    disk_fault fault = _i % N_FAULTS;
    int stride = (_i < N_FAULTS ? 13 : 29) * (brief() ? 3 : 1);
    if (_i >= N_FAULTS)
        use_content_keys();
    tally whole = live_with_fault(fault, INT64_MAX);
    ck_assert_uint_eq(whole.receipts, 4);
    /* Erasing the first request had to store the slow one whole. */
    ck_assert_int_eq(query_sql(store, "SELECT count(*) FROM records a, records r WHERE a.id = r.id"
                                      " AND a.kind = 'admitted' AND r.kind = 'result'"
                                      " AND a.first_opening > r.first_opening"),
                     _i < N_FAULTS);
    size_t points = 0, cut_short = 0, interrupted = 0;
    for (int64_t at = soaking() ? 1 : 1 + 3 * _i; at <= whole.operations;
         at += soaking() ? 1 : stride) {
        tally t = live_with_fault(fault, at);
        points++;
        cut_short += t.receipts < whole.receipts;
        interrupted += t.interrupted;
    }
    ck_assert_uint_gt(cut_short, 0);
    ck_assert(interrupted > 0 || brief() || (_i >= N_FAULTS && !soaking()));
    if (soaking())
        printf("fault %d: %zu points, %zu cut short\n", _i, points, cut_short);
}
END_TEST

static void try_encrypting(void)
{
    diag err;
    upkeep_counts counts;
    upkeep_options o = upkeep_of(store);
    store_encrypt(&o, &counts, &err);
}

static tally encrypt_with_fault(disk_fault fault, int64_t at)
{
    key_options keys = fixture_keys;
    fixture_keys = (key_options){0};
    start_afresh();
    audit_writer *w = open_writer(store);
    answer(w, (question){.text = "Zebulon"});
    sign_event(w, (question){.text = "Zebulon"});
    answer(w, usual_question());
    answer(w, usual_question());
    audit_writer_close(w);
    ck_assert_int_eq(query_sql(store, "SELECT count(*) FROM deltas"), 1);
    ck_assert(folder_holds(store, "Zebulon"));
    fixture_keys = keys;
    tally t = go_through(try_encrypting, fault, at); /* which verifies every opening */
    ck_assert_uint_eq(assert_verifies((target){.path = store}), 3);
    ck_assert_msg(!folder_holds(store, "Zebulon"), "fault %d at %ld left text", fault, (long)at);
    return t;
}

START_TEST(a_fault_while_old_content_is_encrypted_loses_and_leaves_nothing)
{
    use_content_keys();
    int64_t operations = encrypt_with_fault(_i, INT64_MAX).operations;
    ck_assert_int_gt(operations, 20);
    int stride = soaking() ? 1 : brief() ? 39 : 13;
    for (int64_t at = soaking() ? 1 : 1 + 3 * _i; at <= operations; at += stride)
        encrypt_with_fault(_i, at);
    if (soaking())
        printf("fault %d: %ld points in an encryption\n", _i, (long)operations);
}
END_TEST

/* A writer that dies just after its flush leaves a commit that nobody sees until all have closed
 * the store. Putting back the header of the write-ahead log's index makes one. */
static bool hide_a_commit_and_die_in_the_next(void)
{
    diag err;
    appender *a;
    char header[96];
    if (appender_open(&(appender_options){.folder = store, .keys = &fixture_keys}, &a, &err) != OK)
        return false;
    int index = open(path_format("%s-shm", store_database_path(store).text).text, O_RDWR);
    for (int turn = 0; turn < 2; turn++) { /* the first starts the write-ahead log */
        if (pread(index, header, sizeof header, 0) < 0 || append_begin(a, &err) != OK ||
            append_start(a, &err) != OK)
            return false;
        a->keys.changed = true;
        if (append_end(a, OK, &err) != OK)
            return false;
    }
    if (pwrite(index, header, sizeof header, 0) < 0 || append_begin(a, &err) != OK)
        return false;
    a->keys.changed = true;
    return key_writer_commit(&a->keys, a->db, OK, &err) == OK;
}

START_TEST(two_deaths_in_a_row_leave_a_store_in_step_with_its_keys)
{
    start_afresh();
    use_content_keys();
    audit_writer_close(open_writer(store));
    pid_t child = fork();
    if (child == 0)
        _exit(!hide_a_commit_and_die_in_the_next());
    int result;
    ck_assert(waitpid(child, &result, 0) == child && result == 0);
    recover_and_check();
}
END_TEST

static void serve_until_killed(int ready, bool does_upkeep)
{
    enum { AT_ONCE = 8 };
    diag err;
    audit_writer *w = try_opening(&err);
    if (!w)
        fprintf(stderr, "%s\n", err.message);
    if (!w || write(ready, "", 1) != 1)
        _exit(1);
    for (int turn = 0;; turn++) {
        exchange x[AT_ONCE], event;
        for (size_t i = 0; i < AT_ONCE; i++)
            send_admission(w, usual_question(), &x[i]);
        if (does_upkeep && turn == 1)
            try_rotating();
        for (size_t i = 0; i < AT_ONCE; i++) {
            await_promise(&x[i], PROMISED_ADMITTED);
            send_result(w, &x[i]);
        }
        sign_one(w, &event);
        for (size_t i = 0; i < AT_ONCE; i++)
            await_promise(&x[i], PROMISED_RECEIPT);
        if (does_upkeep)
            erase_one(&x[0]);
    }
}

static pid_t start_server(bool does_upkeep)
{
    int ready[2];
    char byte;
    ck_assert_int_eq(pipe(ready), 0);
    pid_t child = fork();
    if (child == 0)
        serve_until_killed(ready[1], does_upkeep);
    close(ready[1]);
    ck_assert_int_eq(read(ready[0], &byte, 1), 1);
    close(ready[0]);
    return child;
}

static void kill_server(pid_t child)
{
    int result;
    kill(child, SIGKILL);
    ck_assert_int_eq(waitpid(child, &result, 0), child);
    ck_assert(WIFSIGNALED(result) && WTERMSIG(result) == SIGKILL);
}

/* Two processes write at once. One dies while the other goes on, and then that dies too. */
START_TEST(killing_writers_under_load_breaks_no_promise)
{
    start_afresh();
    if (_i)
        use_content_keys();
    rng random = {6};
    int rounds = soaking() ? 200 : _i ? 4 : 8;
    for (int round = 0; round < rounds || !is_file(promises_path); round++) {
        pid_t first = start_server(round % 4 == 3), second = start_server(false);
        usleep(rng_between(&random, 0, 30000));
        kill_server(first);
        usleep(rng_between(&random, 0, 10000));
        kill_server(second);
        const char *before = save_checkpoint(store, "checkpoint");
        if (round % 50 == 5) {
            recover_and_check();
            assert_verifies((target){store, .checkpoint = before});
        }
    }
    tally t = recover_and_check();
    ck_assert_uint_gt(t.receipts + t.interrupted, 0);
    if (soaking())
        printf("%d rounds: %zu receipts delivered, %zu interrupted\n", rounds, t.receipts,
               t.interrupted);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_fault_at_any_disk_operation_breaks_no_promise, 0, 2 * N_FAULTS);
    tcase_add_loop_test(tests, a_fault_while_old_content_is_encrypted_loses_and_leaves_nothing, 0,
                        N_FAULTS);
    tcase_add_test(tests, two_deaths_in_a_row_leave_a_store_in_step_with_its_keys);
    tcase_add_loop_test(tests, killing_writers_under_load_breaks_no_promise, 0, 2);
}
