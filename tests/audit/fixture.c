#include "tests/audit/fixture.h"

#include <inttypes.h>
#include <openssl/pem.h>
#include <stdio.h>

#include "audit/store/store.h"
#include "audit/verify/export.h"
#include "audit/verify/trust.h"
#include "base/file.h"

static const char *or_else(const char *text, const char *fallback)
{
    return text ? text : fallback;
}

key_options fixture_keys;

void use_content_keys(void)
{
    fixture_keys = (key_options){{scratch_path("content.pem")}, {scratch_path("keys")}, 1, 1};
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    FILE *file = fopen(fixture_keys.keys[0], "w");
    ck_assert(key && file && PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    fclose(file);
    EVP_PKEY_free(key);
}

static void on_written(void *context, const audit_written *written)
{
    exchange *x = context;
    x->failure = written->failure ? *written->failure : (diag){0};
    if (is_event_id(written->id))
        snprintf(x->id, sizeof x->id, "%s", written->id);
    x->envelope = sha256(written->envelope);
    x->request_salt = written->request_salt;
    x->output_salt = written->output_salt;
    sem_post(&x->settled);
}

void add_noise(buf *text, rng *random, int n)
{
    while (n-- > 0)
        buf_add_char(text, (char)rng_between(random, 'a', 'p'));
}

void send_admission(audit_writer *w, question q, exchange *x)
{
    *x = (exchange){.question = q};
    sem_init(&x->settled, 0, 0);
    span text = span_of(or_else(q.text, "some text"));
    char *fields = str_format(
        "{\"model\":{\"digest\":\"%s\"%s},\"policy\":{\"id\":\"%s\",\"digest\":\"%s\"},"
        "\"container\":{\"digest\":null,\"source\":null},\"mode\":\"%s\"}",
        or_else(q.model, "sha256:0123"), or_else(q.parts, ""), or_else(q.policy, "default@1"),
        digest_label(sha256(span_of(or_else(q.policy_content, "")))).text,
        or_else(q.mode, "invariant"));
    opening openings[] = {
        {"request", text}, {"context", span_of(or_else(q.context, "{}"))}, {"job", text}};
    x->request = audit_admit(w, span_of(fields), openings, COUNT_OF(openings), on_written, x);
    snprintf(x->id, sizeof x->id, "%s", audit_request_id(x->request));
    free(fields);
}

void send_result(audit_writer *w, exchange *x)
{
    span text = span_of(or_else(x->question.text, "some text"));
    opening openings[] = {{"output", text}, {"trace", text}};
    audit_finish(w, x->request, or_else(x->question.ending, "completed"), span_of("{\"tokens\":3}"),
                 openings, COUNT_OF(openings), on_written, x);
}

void send_event(audit_writer *w, question q, exchange *x)
{
    *x = (exchange){.question = q};
    sem_init(&x->settled, 0, 0);
    audit_record_event(w, span_of(or_else(q.text, "some text")), span_of(or_else(q.context, "{}")),
                       on_written, x);
}

void send_probe(audit_writer *w, exchange *x)
{
    *x = (exchange){0};
    sem_init(&x->settled, 0, 0);
    audit_probe(w, true, on_written, x);
}

status wait_for_record(exchange *x, diag *err)
{
    while (sem_wait(&x->settled) != 0)
        ;
    *err = x->failure;
    return err->code;
}

status try_answer(audit_writer *w, question q, exchange *x, diag *err)
{
    send_admission(w, q, x);
    wait_for_record(x, err);
    send_result(w, x);
    return wait_for_record(x, err);
}

upkeep_options upkeep_of(const char *folder)
{
    return (upkeep_options){
        .folder = folder, .reason = "a test", .manifest = span_of("{}"), .keys = &fixture_keys};
}

audit_writer *open_writer(const char *folder)
{
    diag err;
    audit_writer *w;
    audit_options options = {
        .folder = folder, .manifest = span_of("{\"version\":\"test\"}"), .keys = &fixture_keys};
    assert_ok(audit_writer_open(&options, &w, &err));
    return w;
}

exchange answer(audit_writer *w, question q)
{
    diag err;
    exchange x;
    assert_ok(try_answer(w, q, &x, &err));
    return x;
}

exchange sign_event(audit_writer *w, question q)
{
    diag err;
    exchange x;
    send_event(w, q, &x);
    assert_ok(wait_for_record(&x, &err));
    return x;
}

void rotate_key(const char *folder)
{
    diag err;
    int64_t open_requests;
    upkeep_options o = upkeep_of(folder);
    assert_ok(store_rotate(&o, NULL, &open_requests, &err));
}

void erase_receipt(const char *folder, const char *id)
{
    diag err;
    upkeep_counts counts;
    upkeep_options o = upkeep_of(folder);
    assert_ok(store_erase(&o, &id, 1, 0, &counts, &err));
    ck_assert_uint_eq(counts.changed, 1);
}

static const char *save(const char *folder, const char *name, bool as_trust)
{
    diag err;
    sql *db;
    stored_logs logs = {0};
    buf text = {0};
    assert_ok(store_open_to_read(folder, &db, &err));
    assert_ok(as_trust ? store_read_logs(db, &logs, &err)
                       : store_checkpoint(db, NULL, &text, &err));
    for (size_t i = 0; i < logs.n; i++)
        trust_write_line(&text, &logs.at[i].identity,
                         logs.at[i].closed ? buf_span(&logs.at[i].note) : span_of(""));
    const char *path = scratch_path(name);
    assert_ok(file_write(path, buf_span(&text), 0600, &err));
    stored_logs_free(&logs);
    buf_free(&text);
    sql_close(db);
    return path;
}

const char *save_trust(const char *folder, const char *name)
{
    return save(folder, name, true);
}

const char *save_checkpoint(const char *folder, const char *name)
{
    return save(folder, name, false);
}

const char *export_all(const char *folder, const char *name, const char *checkpoint_file)
{
    diag err;
    audit_reader *reader;
    assert_ok(audit_reader_open(&folder, 1, NULL, &reader, &err));
    audit_filter all = {0};
    audit_selection *receipts = audit_select(reader, &all);
    bundle_writer *bundle = bundle_writer_new(reader);
    for (const audit_listing *listed;;) {
        assert_ok(audit_selection_next(receipts, &listed, &err));
        if (!listed)
            break;
        audit_receipt *receipt;
        assert_ok(bundle_add(bundle, listed->place, &receipt, &err));
        audit_receipt_free(receipt);
    }
    if (checkpoint_file)
        assert_ok(bundle_prove_from(bundle, checkpoint_file, &err));
    const char *path = scratch_path(name);
    assert_ok(bundle_write(bundle, path, &err));
    bundle_writer_free(bundle);
    audit_selection_free(receipts);
    audit_reader_free(reader);
    return path;
}

static int64_t use_sql(const char *folder, const char *text, bool is_query)
{
    diag err;
    sql *db;
    char *path = str_format("%s/" STORE_DATABASE, folder);
    assert_ok(sql_open(path, SQLITE_OPEN_READWRITE, &db, &err));
    int64_t value = is_query ? sql_int(db, text, "") : (sql_script(db, text), 0);
    assert_ok(sql_finish(db, OK, &err));
    sql_close(db);
    free(path);
    return value;
}

void run_sql(const char *folder, const char *statements)
{
    use_sql(folder, statements, false);
}

int64_t query_sql(const char *folder, const char *query)
{
    return use_sql(folder, query, true);
}

/* grep does the reading: closing a database file here would drop this process's locks on it. */
bool folder_holds(const char *folder, const char *text)
{
    char *command = str_format("LC_ALL=C grep -rqaE '%s' '%s'", text, folder);
    int result = system(command); /* NOLINT(bugprone-command-processor) */
    free(command);
    ck_assert(WIFEXITED(result) && WEXITSTATUS(result) <= 1);
    return WEXITSTATUS(result) == 0;
}

size_t count_terms_in_files(const char *folder, const uint64_t *terms, size_t n)
{
    diag err;
    buf all = {0};
    char *command = str_format("cat '%s'/audit.db* > '%s'", folder, scratch_path("bytes"));
    ck_assert_int_eq(system(command), 0); /* NOLINT(bugprone-command-processor) */
    assert_ok(file_read(scratch_path("bytes"), SIZE_MAX, &all, &err));
    size_t count = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t stored = htobe64(terms[i]);
        count += memmem(all.at, all.n, &stored, sizeof stored) != NULL;
    }
    buf_free(&all);
    free(command);
    return count;
}

void answer_cases(audit_writer *w, size_t first, size_t n, char *(*context_of)(size_t i))
{
    enum { AT_ONCE = 256 };
    diag err;
    exchange *x = mem_new(AT_ONCE, sizeof *x);
    for (size_t done = 0; done < n; done += AT_ONCE) {
        size_t now = MIN(n - done, AT_ONCE);
        for (size_t k = 0, i = first + done; k < now; k++, i++) {
            char *context = context_of(i);
            send_admission(w, (question){.context = context, .policy = i % 97 ? "p@1" : "rare@1"},
                           &x[k]);
            send_result(w, &x[k]);
            free(context);
        }
        for (size_t k = 0; k < now; k++) {
            while (sem_wait(&x[k].settled) != 0)
                ;
            if (wait_for_record(&x[k], &err) != OK)
                ck_abort_msg("%s", err.message);
        }
    }
    free(x);
}

char *selected_ids(const char *path, audit_filter filter, uint64_t sample, uint64_t seed)
{
    diag err;
    audit_reader *reader;
    buf ids = {0};
    assert_ok(audit_reader_open(&path, 1, NULL, &reader, &err));
    assert_ok(audit_reader_use_keys(reader, &fixture_keys, &err));
    audit_selection *selection = audit_select(reader, &filter);
    if (sample)
        assert_ok(audit_selection_draw(selection, seed, sample, &err));
    const audit_listing *listed;
    status s;
    while ((s = audit_selection_next(selection, &listed, &err)) == ERR_BAD_INPUT || listed)
        buf_printf(&ids, "%s ", listed ? listed->id : "ambiguous");
    assert_ok(s);
    if (audit_selection_unsearched(selection))
        buf_printf(&ids, "%" PRIu64 " erased", audit_selection_unsearched(selection));
    audit_selection_free(selection);
    audit_reader_free(reader);
    return buf_release(&ids);
}

audit_report *report_on(target t)
{
    diag err;
    audit_report *v;
    verify_options options = {t.trust,      &t.checkpoint,           t.checkpoint ? 1 : 0,
                              .threads = 2, .resume_file = t.resume, .keys = &fixture_keys};
    assert_ok(verify_logs(&t.path, 1, &options, &v, &err));
    return v;
}

uint64_t assert_verifies(target t)
{
    audit_report *v = report_on(t);
    ck_assert_msg(audit_report_status(v) == OK, "%s", v->findings.at[0].message);
    uint64_t receipts = v->receipts;
    audit_report_free(v);
    return receipts;
}

void assert_caught(target t, check c, const char *words)
{
    audit_report *v = report_on(t);
    buf all = {0};
    bool named = false;
    for (size_t i = 0; i < v->findings.n; i++) {
        const finding *f = &v->findings.at[i];
        named |= f->check == c && f->failed && strstr(f->message, words);
        buf_printf(&all, "\n%s: %s", check_names[f->check], f->message);
    }
    ck_assert_msg(named && v->checks[c].state == CHECK_FAILED,
                  "no %s failure with \"%s\" in:%.2000s", check_names[c], words, buf_span(&all).at);
    buf_free(&all);
    audit_report_free(v);
}

status load_receipt(target t, const char *id, audit_receipt **out, diag *err)
{
    audit_reader *reader;
    *out = NULL;
    TRY(audit_reader_open(&t.path, 1, t.trust, &reader, err));
    ck_assert_int_eq(audit_reader_use_keys(reader, &fixture_keys, err), OK);
    audit_filter filter = {.ids = &id, .n_ids = 1};
    audit_selection *receipts = audit_select(reader, &filter);
    const audit_listing *listed;
    status s = audit_selection_next(receipts, &listed, err);
    if (s == OK)
        s = audit_load(reader, listed->place, out, err);
    audit_selection_free(receipts);
    audit_reader_free(reader);
    return s;
}

void assert_loads(target t, const char *id, const char *ending, receipt_obstacle obstacle)
{
    diag err;
    audit_receipt *receipt;
    assert_ok(load_receipt(t, id, &receipt, &err));
    ck_assert_str_eq(receipt->status, ending);
    ck_assert_int_eq(receipt->obstacle, obstacle);
    audit_receipt_free(receipt);
}
