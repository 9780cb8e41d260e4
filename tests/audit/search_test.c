/* Random searches of a random store, against the filter's own reading of what was written. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/random.h"
#include "tests/audit/fixture.h"

static _Atomic int seconds_back;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    now->tv_sec -= clock == CLOCK_REALTIME ? seconds_back : 0;
    return result;
}

static rng dice;

static bool one_in(uint64_t n)
{
    return rng_next(&dice) % n == 0;
}

#define ANY(list) (list)[rng_next(&dice) % COUNT_OF(list)]

/* The accents and the Kelvin sign have two spellings each. */
static const char *const own[] = {"user",      "safety_identifier", "request_id",
                                  "custom_id", "prompt_version",    "trace_id"};
static const char *const keys[] = {"a",         "b",         "a.b",    "",          "\u00e9",
                                   "e\u0301",   "\u212a",    "K",      "user",      "trace_id",
                                   "custom_id", "request.a", "\u0301", "metadata.a"};
static const char *const texts[] = {"x",      "",  "7",   "true", "Jos\u00e9", "Jose\u0301",
                                    "\u212a", "K", "a=b", "\"\\", "null"};
static const char *const literals[] = {"7", "7.0", "-0.0", "1e30", "true", "null", "[]", "{}"};
static const char *const policies[] = {"p@1", "p@2", "\u00e9@1", "e\u0301@2", "p", "e\u0301"};
static const char *const models[] = {"sha256:0123aa", "sha256:abcdef"};
static const char *const endings[] = {"completed", "failed"};

static json_t *any_value(int depth);

static json_t *any_object(int depth)
{
    json_t *object = json_object();
    for (int n = rng_between(&dice, 1, 3); n > 0; n--) {
        const char *key = ANY(keys);
        json_object_set_new(object, key, any_value(depth));
    }
    return object;
}

static json_t *any_value(int depth)
{
    if (depth && one_in(4))
        return any_object(depth - 1);
    if (depth && one_in(4)) {
        json_t *first = any_value(depth - 1);
        return json_pack("[oo]", first, any_value(depth - 1));
    }
    return one_in(3) ? json_loads(ANY(literals), JSON_DECODE_ANY, NULL) : json_string(ANY(texts));
}

static char *text_of(json_t *value)
{
    buf text = {0};
    json_add_plain(&text, value);
    json_decref(value);
    return buf_release(&text);
}

/* The caller owns *context and *request. Some are as release 0.1.0 wrote them, and some are so long
 * that they are compressed, or have more terms than the index takes. */
static void send_any(audit_writer *w, exchange *x, json_t **context, char **request)
{
    bool is_event = one_in(8), is_old = !is_event && one_in(4);
    json_t *body = json_object(), *c = *context = json_pack("{so}", "metadata", any_object(2));
    for (int i = one_in(200) ? 600 : 0; i > 0; i--)
        json_object_set_new(json_member(c, "metadata"), path_format("k%d", i).text, json_true());
    for (size_t i = 0; i < COUNT_OF(own); i++)
        json_object_set_new(is_old && (i == 1 || i == 3) ? body : c, own[i],
                            one_in(2) ? json_null() : any_value(1));
    if (one_in(2))
        json_object_set_new(c, "caller", json_string(ANY(texts)));
    if (is_event)
        json_object_set_new(c, "event_type", json_string(ANY(texts)));
    char *text = text_of(json_incref(c));
    json_object_update(c, body);
    question q = { *request = text_of(body), text, .policy = ANY(policies)};
    q.model = ANY(models);
    if (one_in(3))
        q.parts = ",\"base\":{\"digest\":\"sha256:0123aa\",\"name\":\"the/base\"},"
                  "\"adapter\":{\"digest\":\"sha256:555555\"}";
    q.ending = ANY(endings);
    (is_event ? send_event : send_admission)(w, q, x);
    if (!is_event)
        send_result(w, x);
    free(text);
}

/* Two writers take turns, as two processes would. */
static void write_some(audit_writer *const *writers, json_t *contexts)
{
    enum { AT_ONCE = 50 };
    diag err;
    exchange x[AT_ONCE];
    json_t *context[AT_ONCE];
    char *request[AT_ONCE];
    for (size_t i = 0; i < AT_ONCE; i++)
        send_any(writers[one_in(2)], &x[i], &context[i], &request[i]);
    for (size_t i = 0; i < AT_ONCE; i++) {
        for (int records = x[i].request ? 2 : 1; records > 0; records--)
            wait_for_record(&x[i], &err);
        assert_ok(err.code);
        json_object_set_new(contexts, x[i].id, context[i]);
        free(request[i]);
    }
}

/* Their contexts become null. */
static void erase_some(const char *store, json_t *contexts)
{
    diag err;
    upkeep_counts counts;
    upkeep_options o = upkeep_of(store);
    VEC(const char *) ids = {0};
    const char *id;
    json_t *context;
    json_object_foreach (contexts, id, context)
        if (one_in(40)) {
            vec_push(&ids, id);
            json_object_set_new(contexts, id, json_null());
        }
    assert_ok(store_erase(&o, ids.at, ids.n, 0, &counts, &err));
    vec_free(&ids);
}

typedef struct {
    json_t *predicate;
    const json_t *context;
    bool is_event;
    int64_t ms;
} step;

typedef VEC(step) step_list;

/* A list of everything does not ask the index. */
static step_list list_steps(const char *store, const json_t *contexts)
{
    diag err;
    step_list all = {0};
    audit_reader *reader;
    audit_filter everything = {0};
    assert_ok(audit_reader_open(&store, 1, NULL, &reader, &err));
    assert_ok(audit_reader_use_keys(reader, &fixture_keys, &err));
    audit_selection *selection = audit_select(reader, &everything);
    for (const audit_listing *l; audit_selection_next(selection, &l, &err) == OK && l;) {
        step s = {json_deep_copy(l->predicate), json_member(contexts, l->id), l->is_event, 0};
        time_parse(l->time, &s.ms);
        vec_push(&all, s);
    }
    audit_selection_free(selection);
    audit_reader_free(reader);
    ck_assert_uint_eq(all.n, json_object_size(contexts));
    return all;
}

static char *any_condition(void)
{
    buf text = {0};
    if (one_in(3)) {
        buf_add_text(&text, one_in(2) ? "request." : "");
        buf_add_text(&text, ANY(own));
    } else {
        buf_add_text(&text, one_in(3) ? "metadata." : "");
        buf_add_text(&text, ANY(keys));
        if (one_in(3))
            buf_printf(&text, ".%s", ANY(keys));
    }
    if (!one_in(8)) {
        char *value = text_of(any_value(one_in(8)));
        buf_printf(&text, "=%s", value);
        free(value);
    }
    return buf_release(&text);
}

/* Its conditions go into `where`. */
static audit_filter any_filter(const step_list *all, str_list *where)
{
    static const char *const digits[] = {"01",    "0123",    "sha256:abcde", "sha256:0123aa",
                                         "55555", "the/base"};
    audit_filter f = {0};
    for (bool more = !one_in(8); more; more = one_in(4))
        vec_push(where, any_condition());
    f.where = (const char *const *)where->at;
    f.n_where = where->n;
    f.since_ms = one_in(4) ? all->at[rng_next(&dice) % all->n].ms : 0;
    f.until_ms = one_in(4) ? all->at[rng_next(&dice) % all->n].ms : 0;
    f.policy = one_in(6) ? ANY(policies) : NULL;
    f.model = one_in(8) ? ANY(digits) : NULL;
    f.status = one_in(8) ? ANY(endings) : NULL;
    f.caller = one_in(10) ? ANY(texts) : NULL;
    f.event_type = one_in(16) ? ANY(texts) : NULL;
    f.kind = !one_in(6) ? NULL : one_in(2) ? "event" : "receipt";
    return f;
}

/* As selected_ids. Returns how many a hold would cover. */
static uint64_t read_plainly(const step_list *all, const audit_filter *f, buf *out)
{
    uint64_t covered = 0, erased = 0;
    audit_filter coarse = {.since_ms = f->since_ms,
                           .until_ms = f->until_ms,
                           .kind = filter_takes_events(f) ? NULL : "receipt"};
    vec_foreach (const step, s, all) {
        const char *name;
        erased += !s->context && filter_has_references(f) &&
                  (s->is_event || filter_takes_receipts(f)) &&
                  filter_accepts_predicate(&coarse, s->predicate, s->is_event);
        if ((!s->context && filter_has_references(f)) ||
            !filter_accepts_predicate(f, s->predicate, s->is_event))
            continue;
        filter_match match = filter_match_context(f, s->context, &name);
        covered += match != FILTER_MISSES && s->context;
        if (match != FILTER_MISSES)
            buf_printf(out, "%s ",
                       match == FILTER_MATCHES ? json_member_text(s->predicate, "id")
                                               : "ambiguous");
    }
    if (erased)
        buf_printf(out, "%" PRIu64 " erased", erased);
    return covered;
}

static void assert_hold_covers(const char *store, const audit_filter *f, uint64_t covered)
{
    diag err;
    hold_name name;
    size_t released;
    upkeep_counts counts;
    upkeep_options o = upkeep_of(store), dry = o;
    dry.dry_run = true;
    assert_ok(store_hold_standing(&o, f, "words", NULL, 0, &name, &counts, &err));
    assert_ok(store_expire(&dry, clock_unix_ms() + 1000, &counts, &err));
    ck_assert_uint_eq(counts.held, covered);
    assert_ok(store_release_standing(&o, name.text, NULL, 0, &released, &counts, &err));
}

/* The second time, with a content key. */
START_TEST(a_search_finds_what_the_filter_accepts)
{
    int rounds = soaking() ? 160 : 12, searches = soaking() ? 1000 : 80, fruitful = 0;
    const char *store = scratch_path("store");
    json_t *contexts = json_object();
    dice.state = (uint64_t)_i;
    if (_i)
        use_content_keys();
    audit_writer *writers[2] = {open_writer(store)};
    writers[1] = open_writer(store);
    for (int round = 1; round <= rounds; round++) {
        seconds_back = one_in(3) ? rng_between(&dice, 1, 3) : 0;
        write_some(writers, contexts);
        if (round == rounds / 3)
            rotate_key(store);
        if (round % (rounds / 2) == 0)
            erase_some(store, contexts);
    }
    seconds_back = 0;
    audit_writer_close(writers[0]);
    audit_writer_close(writers[1]);
    ck_assert_int_gt(query_sql(store, "SELECT runs FROM index_state"), 3);
    ck_assert_int_gt(query_sql(store, "SELECT max(seq) % 256 FROM records"), 20);

    step_list all = list_steps(store, contexts);
    for (int i = 0; i < searches; i++) {
        str_list where = {0};
        buf want = {0};
        audit_filter f = i ? any_filter(&all, &where) : (audit_filter){.caller = ""};
        uint64_t covered = read_plainly(&all, &f, &want);
        char *found = selected_ids(store, f, 0, 0);
        ck_assert_msg(strcmp(found, buf_span(&want).at) == 0,
                      "search %d (%s): %.900s is not %.900s", i, where.n ? where.at[0] : "", found,
                      buf_span(&want).at);
        if (covered && fruitful++ % (searches / 5) == 0)
            assert_hold_covers(store, &f, covered);
        free(found);
        buf_free(&want);
        str_list_free(&where);
    }
    ck_assert_int_gt(fruitful, searches / 4);
    assert_verifies((target){.path = store});
    vec_foreach (step, s, &all)
        json_decref(s->predicate);
    vec_free(&all);
    json_decref(contexts);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_search_finds_what_the_filter_accepts, 0, 2);
}
