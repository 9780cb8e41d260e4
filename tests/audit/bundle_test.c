#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/record/envelope.h"
#include "audit/verify/bundle.h"
#include "base/file.h"
#include "tests/audit/fixture.h"

static const char *store;
static exchange only;

/* Records 0 to 3 are the start, a policy file, and one request's two. */
static target make_bundle(void)
{
    diag err;
    audit_writer *w = open_writer(store = scratch_path("store"));
    const char *early = save_checkpoint(store, "early");
    assert_ok(audit_record_policies(w, span_of("the policy file"), NULL, 0, "start", &err));
    only = answer(w, (question){0});
    audit_writer_close(w);
    target t = {export_all(store, "bundle", early), save_trust(store, "trust"),
                .checkpoint = early};
    ck_assert_uint_eq(assert_verifies(t), 1);
    return t;
}

static void flip_bit(const char *path, size_t at)
{
    char byte;
    int fd = open(path, O_RDWR);
    bool flipped = pread(fd, &byte, 1, (off_t)at) == 1 &&
                   pwrite(fd, &(char){(char)(byte ^ 1 << at % 7)}, 1, (off_t)at) == 1;
    close(fd);
    ck_assert(flipped);
}

static const struct {
    const char *folder;
    check check;
} parts[] = {{"records", CHECK_SIGNATURE},
             {"openings", CHECK_CONTENT},
             {"proofs", CHECK_INCLUSION},
             {"consistency", CHECK_CONSISTENCY},
             {"", N_CHECKS}};

static void change_each_byte(target t, const char *path, check expected)
{
    diag err;
    buf bytes = {0};
    assert_ok(file_read(path, SIZE_MAX, &bytes, &err));
    for (size_t at = 0; at < bytes.n; at += soaking() || bytes.n - at <= 17 ? 1 : 17) {
        flip_bit(path, at);
        audit_report *v = report_on(t);
        ck_assert_msg(audit_report_status(v) == ERR_CHECK_FAILED &&
                          (expected == N_CHECKS || v->checks[expected].state == CHECK_FAILED),
                      "byte %zu of %s", at, path);
        audit_report_free(v);
        flip_bit(path, at);
    }
    buf_free(&bytes);
}

START_TEST(any_changed_byte_or_missing_file_fails_its_check)
{
    target t = make_bundle();
    const char *aside = scratch_path("aside");
    str_list names = list_folder(path_format("%s/%s", t.path, parts[_i].folder).text);
    size_t files = 0;
    for (size_t i = 0; i < names.n; i++) {
        char *path = str_format("%s/%s/%s", t.path, parts[_i].folder, names.at[i]);
        if (is_file(path) && strcmp(names.at[i], "README.txt") != 0) {
            files++;
            change_each_byte(t, path, parts[_i].check);
            ck_assert_int_eq(rename(path, aside), 0);
            audit_report *v = report_on(t);
            status missing =
                parts[_i].check == CHECK_CONSISTENCY ? ERR_UNAVAILABLE : ERR_CHECK_FAILED;
            bool optional = strcmp(names.at[i], "format") == 0; /* then the format is the first */
            ck_assert_int_eq(audit_report_status(v), optional ? OK : missing);
            audit_report_free(v);
            ck_assert_int_eq(rename(aside, path), 0);
        }
        free(path);
    }
    ck_assert_uint_gt(files, 0);
    assert_verifies(t);
    str_list_free(&names);
}
END_TEST

static void link_as(const char *from, const char *to)
{
    unlink(scratch_path(to));
    ck_assert_int_eq(link(scratch_path(from), scratch_path(to)), 0);
}

START_TEST(a_record_or_proof_under_another_index_is_caught)
{
    target t = make_bundle();
    link_as("bundle/proofs/2", "bundle/proofs/3");
    assert_caught(t, CHECK_INCLUSION, "for another record");
    link_as("bundle/records/2.json", "bundle/records/3.json");
    assert_caught(t, CHECK_COMPLETENESS, "signed as record 2");
    link_as("trust", "bundle/openings/extra");
    assert_caught(t, CHECK_CONTENT, "belongs to no record");
}
END_TEST

START_TEST(a_bundle_counts_only_against_a_trusted_key)
{
    diag err;
    audit_receipt *receipt;
    target t = make_bundle();
    audit_report *v = report_on((target){.path = t.path});
    ck_assert(audit_report_status(v) == ERR_UNAVAILABLE &&
              v->checks[CHECK_SIGNATURE].state == CHECK_UNCHECKED &&
              v->checks[CHECK_COMPLETENESS].state == CHECK_UNCHECKED);
    audit_report_free(v);
    assert_fails(load_receipt((target){.path = t.path}, only.id, &receipt, &err), ERR_UNAVAILABLE,
                 "--trust");
    assert_loads(t, only.id, "completed", RECEIPT_REPLAYABLE);
    ck_assert(folder_holds(t.path, "the policy file"));
}
END_TEST

static void put(char *path, const buf *bytes)
{
    diag err;
    assert_ok(file_write(path, buf_span(bytes), 0600, &err));
    free(path);
}

static bool read_node(void *self, int level, uint64_t last, digest *out)
{
    *out = ((const hash_list *)self)[last].at[level];
    return true;
}

/* Every record, the tree, the checkpoint and the proofs, under the same origin. */
static log_identity sign_again(const char *bundle, const signing_key *key)
{
    diag err;
    hash_list nodes[4], proof;
    frontier tree = {0};
    log_identity forger;
    buf bytes = {0}, note = {0};
    for (uint64_t i = 0; i < COUNT_OF(nodes); i++) {
        record r;
        char *path = str_copy(bundle_record_path(bundle, i).text);
        assert_ok(file_read(path, SIZE_MAX, &bytes, &err));
        assert_ok(record_read(buf_span(&bytes), NULL, &r, &err));
        forger = identity_make(r.origin, &key->public);
        buf statement = {0};
        assert_ok(envelope_open(buf_span(&bytes), NULL, &statement, &err));
        buf_free(&bytes);
        envelope_write(&bytes, buf_span(&statement), key);
        buf_free(&statement);
        put(path, &bytes);
        frontier_push(&tree, merkle_leaf(buf_span(&bytes)), &nodes[i]);
        buf_free(&bytes);
        record_free(&r);
    }
    checkpoint_sign(&note, frontier_head(&tree), &forger, key);
    put(str_format("%s/checkpoint", bundle), &note);
    for (uint64_t i = 0; i < tree.size; i++) {
        ck_assert(prove_inclusion((node_source){read_node, nodes}, i, tree.size, &proof));
        proof_write(&bytes, PROOF_INCLUSION, i, &proof, buf_span(&note));
        put(str_copy(bundle_proof_path(bundle, PROOF_INCLUSION, i).text), &bytes);
        buf_free(&bytes);
    }
    buf_free(&note);
    return forger;
}

START_TEST(a_bundle_signed_again_with_another_key_is_caught)
{
    diag err;
    target t = make_bundle();
    t.checkpoint = NULL;
    signing_key key = signing_key_from_seed((uint8_t[32]){9});
    log_identity forger = sign_again(t.path, &key);
    buf line = {0};
    trust_write_line(&line, &forger, span_of(""));
    put(str_format("%s/trust.jsonl", t.path), &line);
    buf_free(&line);
    assert_verifies((target){t.path, .trust = scratch_path("bundle/trust.jsonl")});

    audit_receipt *receipt;
    assert_caught(t, CHECK_TRUSTED_KEY, "signed with another key");
    assert_fails(load_receipt(t, only.id, &receipt, &err), ERR_CHECK_FAILED, "another key");
}
END_TEST

START_TEST(a_retired_key_needs_a_proof_up_to_its_cut_off)
{
    target before = make_bundle();
    rotate_key(store);
    before.trust = save_trust(store, "trust");
    audit_report *v = report_on(before);
    ck_assert_int_eq(audit_report_status(v), ERR_UNAVAILABLE);
    ck_assert(strstr(v->findings.at[0].message, "ask for it again"));
    audit_report_free(v);
    assert_verifies((target){export_all(store, "after", before.checkpoint), before.trust,
                             .checkpoint = before.checkpoint});

    erase_receipt(store, only.id);
    target erased = {export_all(store, "erased", NULL), .trust = before.trust};
    ck_assert(is_folder(scratch_path("erased/log-2")) && !folder_holds(erased.path, "some text"));
    ck_assert_uint_eq(assert_verifies(erased), 1);
    assert_loads(erased, only.id, "completed", RECEIPT_ERASED);
    diag err;
    assert_ok(remove_tree(scratch_path("erased/log-2"), &err));
    assert_caught(erased, CHECK_CONTENT, "no signed erasure");
}
END_TEST

START_TEST(a_bundle_emptied_of_its_receipts_fails)
{
    diag err;
    target t = make_bundle();
    for (uint64_t i = 1; i < 4; i++) {
        assert_ok(remove_tree(bundle_record_path(t.path, i).text, &err));
        assert_ok(remove_tree(bundle_proof_path(t.path, PROOF_INCLUSION, i).text, &err));
    }
    assert_caught(t, CHECK_COMPLETENESS, "has no receipt");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_changed_byte_or_missing_file_fails_its_check, 0,
                        COUNT_OF(parts));
    tcase_add_test(tests, a_record_or_proof_under_another_index_is_caught);
    tcase_add_test(tests, a_bundle_emptied_of_its_receipts_fails);
    tcase_add_test(tests, a_bundle_counts_only_against_a_trusted_key);
    tcase_add_test(tests, a_bundle_signed_again_with_another_key_is_caught);
    tcase_add_test(tests, a_retired_key_needs_a_proof_up_to_its_cut_off);
}
