#include <unistd.h>

#include "tests/audit/fixture.h"

static const question questions[] = {
    {.context = "{\"caller\":\"web\",\"user\":\"ann\",\"metadata\":{\"case\":\"4711\"}}",
     .policy = "extract@1"},
    {.context = "{\"caller\":\"batch\",\"metadata\":{\"case\":4711,\"note\":\"a \\\"b\\\" é\"}}",
     .policy = "extract@2",
     .ending = "cancelled"},
    {.context =
         "{\"request_id\":\"4711\",\"prompt_version\":\"v3\",\"metadata\":{\"case\":\"47110\"}}",
     .policy = "extractor@1",
     .model = "sha256:abcd",
     .mode = "fast"},
};

static exchange answers[COUNT_OF(questions)];

/* What is left of the selection, as the numbers of its questions; "+" stands for any other. */
static void assert_rest(audit_selection *selection, const char *want)
{
    diag err;
    buf got = {0};
    for (const audit_listing *listed;;) {
        assert_ok(audit_selection_next(selection, &listed, &err));
        if (!listed)
            break;
        size_t i = 0;
        while (i < COUNT_OF(answers) && strcmp(answers[i].id, listed->id) != 0)
            i++;
        buf_add_char(&got, "012+"[i]);
    }
    ck_assert_str_eq(buf_span(&got).at, want);
    buf_free(&got);
}

static void assert_selects(audit_reader *reader, audit_filter filter, const char *want)
{
    audit_selection *selection = audit_select(reader, &filter);
    assert_rest(selection, want);
    audit_selection_free(selection);
}

static audit_filter where(const char *const *conditions, size_t n)
{
    return (audit_filter){.where = conditions, .n_where = n};
}

START_TEST(a_filter_selects_alike_in_a_store_and_in_a_bundle)
{
    diag err;
    const char *path = scratch_path("store");
    audit_writer *w = open_writer(path);
    answers[0] = answer(w, questions[0]);
    usleep(2000);
    int64_t between = clock_unix_ms();
    answers[1] = answer(w, questions[1]);
    rotate_key(path);
    answers[2] = answer(w, questions[2]);
    audit_writer_close(w);
    const char *trust = save_trust(path, "trust");
    if (_i)
        path = export_all(path, "bundle", NULL);

    audit_reader *r;
    assert_ok(audit_reader_open(&path, 1, NULL, &r, &err));
    assert_selects(r, (audit_filter){0}, "012");
    assert_selects(r, (audit_filter){(const char *[]){answers[2].id, answers[0].id}, .n_ids = 2},
                   "20");
    assert_selects(r, (audit_filter){.since_ms = between}, "12");
    assert_selects(r, (audit_filter){.until_ms = between}, "0");
    assert_selects(r, (audit_filter){.policy = "extract"}, "01");
    assert_selects(r, (audit_filter){.policy = "extract@2"}, "1");
    assert_selects(r, (audit_filter){.model = "abc"}, "2");
    assert_selects(r, (audit_filter){.status = "cancelled"}, "1");
    assert_selects(r, (audit_filter){.caller = "web"}, "0");
    assert_selects(r, where((const char *[]){"case=4711"}, 1), "01");
    assert_selects(r, where((const char *[]){"case=4711", "user=ann"}, 2), "0");
    assert_selects(r, where((const char *[]){"note=a \"b\" é"}, 1), "1");
    assert_selects(r, where((const char *[]){"request_id=4711", "prompt_version=v3"}, 2), "2");
    assert_selects(r, where((const char *[]){"case=47"}, 1), "");
    audit_reader_free(r);

    audit_receipt *none;
    target t = {path, .trust = trust};
    assert_loads(t, answers[1].id, "cancelled", RECEIPT_REPLAYABLE);
    assert_loads(t, answers[2].id, "completed", RECEIPT_FAST_MODE);
    assert_fails(load_receipt(t, "rcpt-0", &none, &err), ERR_BAD_INPUT, "no receipt rcpt-0");
}
END_TEST

START_TEST(a_selection_follows_several_live_stores)
{
    diag err;
    const char *stores[] = {scratch_path("a"), scratch_path("b")};
    audit_writer *a = open_writer(stores[0]), *b = open_writer(stores[1]);
    answers[1] = answer(b, questions[1]);
    answers[0] = answer(a, questions[0]);
    audit_reader *reader;
    assert_ok(audit_reader_open(stores, 2, NULL, &reader, &err));
    audit_filter all = {0};
    audit_selection *selection = audit_select(reader, &all);
    assert_rest(selection, "01");
    assert_rest(selection, "");

    rotate_key(stores[0]);
    answer(a, (question){0});
    answers[2] = answer(b, questions[2]);
    const audit_listing *listed;
    audit_receipt *receipt;
    assert_ok(audit_selection_next(selection, &listed, &err));
    assert_ok(audit_load(reader, listed->place, &receipt, &err));
    assert_rest(selection, "2");

    audit_receipt_free(receipt);
    audit_selection_free(selection);
    audit_reader_free(reader);
    audit_writer_close(a);
    audit_writer_close(b);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_filter_selects_alike_in_a_store_and_in_a_bundle, 0, 2);
    tcase_add_test(tests, a_selection_follows_several_live_stores);
}
