/* The stored forms of content, and the key table's files. */
#include <zstd.h>

#include "audit/store/binding.h"
#include "audit/store/index.h"
#include "base/random.h"
#include "tests/audit/fixture.h"

static const secret_key key = {{7}};

static buf text_of(size_t n, int letters)
{
    buf text = {0};
    rng random = {n};
    while (text.n < n)
        buf_add_char(&text, (char)('v' + rng_between(&random, 0, letters - 1)));
    return text;
}

static void assert_decodes(span stored, span expected)
{
    diag err;
    buf back = {0};
    assert_ok(content_decode(stored, "request", &key, &back, &err));
    ck_assert(span_equal(buf_span(&back), expected));
    buf_free(&back);
}

/* One letter compresses far past the ratio that a reader allows, and 256 do not compress. */
START_TEST(every_form_gives_the_opening_back)
{
    static const size_t sizes[] = {1, 127, 128, 1023, 1024, 70000, (1 << 20) + 1};
    static const int letters[] = {1, 4, 256};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        buf text = text_of(sizes[i], letters[_i]), compressed = {0}, sealed = {0};
        text.at[0] = 'v';
        content_compress("request", buf_span(&text), &compressed);
        ck_assert((compressed.n > 0) == (sizes[i] >= COMPRESSION_MIN_BYTES && letters[_i] < 256));
        ck_assert_uint_le(compressed.n, text.n / 2);
        span stored = buf_span(compressed.n ? &compressed : &text);
        content_encrypt("0123456789abcdef", "rcpt-1", &key, stored, &sealed);
        assert_decodes(stored, buf_span(&text));
        assert_decodes(buf_span(&sealed), buf_span(&text));
        ck_assert_uint_eq(content_size(NULL, stored), text.n);
        buf_free(&text);
        buf_free(&compressed);
        buf_free(&sealed);
    }
}
END_TEST

START_TEST(any_change_to_encrypted_content_is_caught)
{
    diag err;
    buf sealed = {0}, out = {0};
    content_encrypt("0123456789abcdef", "rcpt-1", &key, span_of("verbatim/request"), &sealed);
    for (size_t i = 1; i < sealed.n; i++) {
        assert_fails(content_decode((span){sealed.at, i}, "request", &key, &out, &err),
                     ERR_CHECK_FAILED, "was changed");
        sealed.at[i] ^= 1;
        assert_fails(content_decode(buf_span(&sealed), "request", &key, &out, &err),
                     ERR_CHECK_FAILED, "was changed");
        sealed.at[i] ^= 1;
    }
    ck_assert_uint_eq(out.n, 0);
    buf_free(&sealed);
}
END_TEST

START_TEST(a_frame_cannot_claim_more_than_its_ratio)
{
    diag err;
    char stored[1024] = {0};
    for (size_t over = 0; over < 2; over++) {
        buf text = text_of(sizeof stored * COMPRESSION_MAX_RATIO + over, 1), out = {0};
        ck_assert(!ZSTD_isError(ZSTD_compress(stored, sizeof stored, text.at, text.n, 1)));
        span frame = {stored, sizeof stored};
        if (over)
            assert_fails(content_decode(frame, "job", &key, &out, &err), ERR_CHECK_FAILED,
                         "over 64 times");
        else
            assert_decodes(frame, buf_span(&text));
        ck_assert_uint_eq(out.capacity, 0);
        buf_free(&text);
    }
    /* A frame that states no size, and one that holds less than it states. */
    buf out = {0};
    assert_fails(
        content_decode((span){"\x28\xb5\x2f\xfd\0\0\x09\0\0x", 10}, "job", &key, &out, &err),
        ERR_CHECK_FAILED, "claims");
    assert_fails(
        content_decode((span){"\x28\xb5\x2f\xfd\x20\x09\x09\0\0x", 10}, "job", &key, &out, &err),
        ERR_CHECK_FAILED, "does not decompress");
    buf_free(&out);
}
END_TEST

/* Searches for a model read manifests as they are stored. */
START_TEST(only_the_specified_forms_are_read)
{
    diag err;
    uint64_t base;
    buf text = text_of(2000, 4), frame = {0}, sealed = {0}, out = {0};
    content_compress("request", buf_span(&text), &frame);
    content_encrypt("0123456789abcdef", "rcpt-1", &key, buf_span(&text), &sealed);
    const buf *forms[] = {&frame, &sealed};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        assert_ok(content_decode(buf_span(forms[i]), "manifest", &key, &out, &err));
        ck_assert(span_equal(buf_span(&out), buf_span(forms[i])));
        buf_free(&out);
    }
    buf_add_char(&frame, 0);
    assert_decodes(buf_span(&frame), buf_span(&text));
    buf_add_char(&frame, 1);
    assert_fails(content_decode(buf_span(&frame), "request", &key, &out, &err), ERR_CHECK_FAILED,
                 "was changed");
    ck_assert(!content_is_delta((span){"\2\0\0\0\0\0\0\0\1verbatim/", 18}, &base));
    buf_free(&text);
    buf_free(&frame);
    buf_free(&sealed);
}
END_TEST

/* RFC 3394, section 4.6. */
START_TEST(keys_are_wrapped_as_the_standard_says)
{
    secret_key under, inner, back;
    for (int i = 0; i < 32; i++) {
        under.bytes[i] = (uint8_t)i;
        inner.bytes[i] = (uint8_t)(i < 16 ? 0x11 * i : i - 16);
    }
    wrapped_key wrapped = secret_wrap(&under, &inner);
    span bytes = {wrapped.bytes, sizeof wrapped.bytes};
    buf hex = {0};
    hex_encode(&hex, bytes);
    ck_assert_str_eq(hex.at, "28c9f404c4b810f4cbccb35cfb87f8263f5786e2d80ed326cbc7f0e71a99f43bfb98"
                             "8b9b7a02dd21");
    ck_assert(secret_unwrap(&under, bytes, &back) && !memcmp(&back, &inner, sizeof back));
    ck_assert(!secret_unwrap(&inner, bytes, &back));
    buf_free(&hex);
}
END_TEST

START_TEST(a_running_writer_stops_while_its_key_store_is_away)
{
    diag err;
    exchange x;
    const char *store = scratch_path("store"), *away = scratch_path("away");
    use_content_keys();
    audit_writer *w = open_writer(store);
    answer(w, (question){0});
    ck_assert_int_eq(rename(fixture_keys.folders[0], away), 0);
    assert_fails(try_answer(w, (question){0}, &x, &err), ERR_UNAVAILABLE, "key store was deleted");
    send_probe(w, &x);
    assert_fails(wait_for_record(&x, &err), ERR_UNAVAILABLE, "key store was deleted");
    ck_assert_int_eq(rename(away, fixture_keys.folders[0]), 0);
    answer(w, (question){0});
    audit_writer_close(w);
    ck_assert_uint_eq(assert_verifies((target){.path = store}), 2);
}
END_TEST

START_TEST(a_store_gets_no_key_under_a_writer_that_has_none)
{
    diag err;
    upkeep_counts counts;
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    use_content_keys();
    upkeep_options o = upkeep_of(store);
    assert_fails(store_encrypt(&o, &counts, &err), ERR_UNAVAILABLE, "stop it first");
    answer(w, (question){0});
    audit_writer_close(w);
    assert_ok(store_encrypt(&o, &counts, &err));
    ck_assert_uint_eq(counts.changed, 2);
}
END_TEST

static char *context_of(size_t i)
{
    return str_format("{\"format\":1,\"user\":\"user-%zu\"}", i);
}

/* How many of user-7's terms, under this key, are in the folder's files. */
static size_t count_user_terms(const char *folder, const term_key *under)
{
    term_list terms = {0};
    json_t *context = json_pack("{ss}", "user", "user-7");
    terms_of_context(under, context, &terms);
    size_t n = count_terms_in_files(folder, terms.at, terms.n);
    json_decref(context);
    vec_free(&terms);
    return n;
}

static term_key index_key(const char *store)
{
    diag err;
    sql *db;
    keyring *ring;
    index_state state;
    assert_ok(store_open_to_read(store, &db, &err));
    assert_ok(keyring_open(&fixture_keys, false, &ring, &err));
    assert_ok(binding_use_keys(db, store, ring, &err));
    assert_ok(index_read_state(db, &state, &err));
    ck_assert(state.has_key && state.runs > 0);
    sql_close(db);
    keyring_free(ring);
    return state.key;
}

static char *user_seven(const char *folder)
{
    return selected_ids(
        folder, (audit_filter){.where = &(const char *){"user=user-7"}, .n_where = 1}, 0, 0);
}

START_TEST(no_backup_has_an_index_that_confirms_a_guess)
{
    diag err;
    const char *store = scratch_path("store"), *backup = scratch_path("backup");
    audit_writer *w = open_writer(store);
    answer_cases(w, 0, RUN_RECORDS / 2 + 8, context_of);
    audit_writer_close(w);
    term_key open = index_key(store);
    ck_assert_uint_gt(count_user_terms(store, &open), 0);
    char *before = user_seven(store);

    use_content_keys();
    audit_writer_close(open_writer(store));
    term_key secret = index_key(store);
    ck_assert_uint_eq(count_user_terms(store, &open), 0);
    ck_assert_uint_gt(count_user_terms(store, &secret), 0);
    ck_assert(!folder_holds(store, "user-"));

    buf needs = {0};
    assert_ok(store_backup(store, backup, &needs, &err));
    ck_assert_uint_eq(count_user_terms(backup, &secret), 0);
    char *found[] = {user_seven(store), user_seven(backup)};
    for (size_t i = 0; i < COUNT_OF(found); i++) {
        ck_assert_str_eq(found[i], before);
        free(found[i]);
    }
    assert_verifies((target){.path = store});

    /* Only the term for having any user is left. */
    *strchr(before, ' ') = '\0';
    erase_receipt(store, before);
    ck_assert_uint_eq(count_user_terms(store, &secret), 1);

    /* A lost key is no fault of the index. */
    str_list files = list_folder(fixture_keys.folders[0]);
    char *loss =
        str_format("ATTACH '%s/%s' AS k; DELETE FROM k.keys WHERE n = 100", fixture_keys.folders[0],
                   files.at[strcmp(files.at[0], "README.txt") == 0]);
    run_sql(store, loss);
    audit_report *v = report_on((target){.path = store});
    ck_assert(audit_report_status(v) == ERR_UNAVAILABLE && v->encrypted == 1);
    audit_report_free(v);
    str_list_free(&files);
    free(loss);
    free(before);
    buf_free(&needs);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_form_gives_the_opening_back, 0, 3);
    tcase_add_test(tests, any_change_to_encrypted_content_is_caught);
    tcase_add_test(tests, a_frame_cannot_claim_more_than_its_ratio);
    tcase_add_test(tests, only_the_specified_forms_are_read);
    tcase_add_test(tests, keys_are_wrapped_as_the_standard_says);
    tcase_add_test(tests, no_backup_has_an_index_that_confirms_a_guess);
    tcase_add_test(tests, a_running_writer_stops_while_its_key_store_is_away);
    tcase_add_test(tests, a_store_gets_no_key_under_a_writer_that_has_none);
}
