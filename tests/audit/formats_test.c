/* The standard formats, against public vectors. ../shared/data/audit/README.md names their origins.
 */
#include "audit/log/checkpoint.h"
#include "audit/record/envelope.h"
#include "audit/record/record.h"
#include "audit/verify/trust.h"
#include "base/file.h"
#include "base/json_read.h"
#include "tests/support/support.h"

static buf read_vector(const char *name)
{
    diag err;
    buf text = {0};
    char *relative = str_format("data/audit/%s", name);
    assert_ok(file_read(shared_path(relative), 1 << 20, &text, &err));
    free(relative);
    return text;
}

static json_t *read_json_vector(const char *name)
{
    diag err;
    json_t *value;
    buf text = read_vector(name);
    assert_ok(json_parse(buf_span(&text), 0, &value, &err));
    buf_free(&text);
    return value;
}

START_TEST(roots_match_the_rfc_6962_vectors)
{
    json_t *vectors = read_json_vector("rfc6962/roots.json");
    frontier tree = {0};
    size_t size;
    const json_t *root;
    json_array_foreach (json_member(vectors, "root_hex_by_size"), size, root) {
        digest_text got = digest_hex(frontier_head(&tree).root);
        ck_assert_str_eq(got.text, json_string_value(root));
        buf leaf = {0};
        hash_list completed;
        hex_decode(&leaf, json_span(json_array_get(json_member(vectors, "leaves_hex"), size)));
        frontier_push(&tree, merkle_leaf(buf_span(&leaf)), &completed);
        buf_free(&leaf);
    }
    ck_assert_uint_eq(size, 9);
    json_decref(vectors);
}
END_TEST

static bool read_hash(const json_t *text, digest *out)
{
    buf bytes = {0};
    bool ok = base64_decode(&bytes, json_span(text)) && bytes.n == sizeof *out;
    if (ok)
        memcpy(out, bytes.at, bytes.n);
    buf_free(&bytes);
    return ok;
}

/* From the text, since these reach 2^64 - 1. */
static uint64_t read_number(const char *line, const char *key)
{
    return strtoull(strstr(line, key) + strlen(key) + strlen("\":"), NULL, 10);
}

static bool case_holds(const char *line, const json_t *c, bool is_inclusion)
{
    hash_list proof = {0};
    const json_t *hash;
    json_array_foreach (json_member(c, "proof"), proof.n, hash)
        if (!read_hash(hash, &proof.at[proof.n]))
            return false;
    tree_head old = {read_number(line, is_inclusion ? "leafIdx" : "size1"), {{0}}};
    tree_head head = {read_number(line, is_inclusion ? "treeSize" : "size2"), {{0}}};
    if (!read_hash(json_member(c, is_inclusion ? "leafHash" : "root1"), &old.root) ||
        !read_hash(json_member(c, is_inclusion ? "root" : "root2"), &head.root))
        return false;
    return is_inclusion ? inclusion_holds(old.root, old.size, head, &proof)
                        : consistency_holds(old, head, &proof);
}

START_TEST(proofs_match_the_rfc_6962_vectors)
{
    diag err;
    buf text = read_vector(_i ? "rfc6962/inclusion.jsonl" : "rfc6962/consistency.jsonl");
    size_t cases = 0, accepted = 0;
    for (char *rest, *line = strtok_r(text.at, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest), cases++) {
        if (strstr(line, "sizes-are-equal-one-and-proof-is-empty"))
            continue; /* valid, but with roots that are not 32 bytes long */
        json_t *c;
        assert_ok(json_parse(span_of(line), JSON_DECODE_INT_AS_REAL, &c, &err));
        bool holds = case_holds(strstr(line, "\",\""), c, _i); /* past the file's name */
        ck_assert_msg(holds != json_is_true(json_member(c, "wantErr")), "%s", line);
        accepted += holds;
        json_decref(c);
    }
    ck_assert_uint_eq(cases, 98);
    ck_assert_uint_eq(accepted, _i ? 6 : 5);
    buf_free(&text);
}
END_TEST

START_TEST(signed_bytes_match_the_dsse_vector)
{
    json_t *example = read_json_vector("dsse/example.json");
    buf want = read_vector("dsse/pae.bin"), got = {0};
    envelope_signed_bytes(&got, json_member_text(example, "payloadType"),
                          json_span(json_member(example, "body")));
    ck_assert(span_equal(buf_span(&got), buf_span(&want)));
    buf_free(&want);
    buf_free(&got);
    json_decref(example);
}
END_TEST

START_TEST(notes_match_the_c2sp_and_go_vectors)
{
    log_identity c2sp, go;
    buf vkey = read_vector("signed-note/c2sp.vkey"), note = read_vector("signed-note/c2sp.note");
    ck_assert(identity_parse((span){vkey.at, strcspn(vkey.at, "\n")}, &c2sp));
    ck_assert_int_eq(note_verify(buf_span(&note), &c2sp), NOTE_SIGNED);

    json_t *example = read_json_vector("signed-note/go-example.json");
    ck_assert(identity_parse(json_span(json_member(example, "vkey")), &go));
    ck_assert_int_eq(note_verify(buf_span(&note), &go), NOTE_OTHER_KEY);
    note.at[0] ^= 1;
    ck_assert_int_eq(note_verify(buf_span(&note), &c2sp), NOTE_FORGED);

    buf seed = {0}, made = {0};
    ck_assert(hex_decode(&seed, json_span(json_member(example, "published_example_seed_hex"))));
    signing_key key = signing_key_from_seed((const uint8_t *)seed.at);
    note_sign(&made, json_span(json_member(example, "text")), &go, &key);
    ck_assert_str_eq(made.at, json_member_text(example, "note"));
    json_decref(example);
    buf_free(&vkey);
    buf_free(&note);
    buf_free(&seed);
    buf_free(&made);
}
END_TEST

enum { LEAVES = 70 };

static bool read_node(void *self, int level, uint64_t last, digest *out)
{
    const hash_list *completed = &((const hash_list *)self)[last];
    *out = completed->at[level];
    return (size_t)level < completed->n;
}

START_TEST(every_proof_that_a_tree_gives_holds)
{
    hash_list *nodes = mem_new(LEAVES, sizeof *nodes), proof;
    node_source stored = {read_node, nodes};
    tree_head heads[LEAVES];
    frontier tree = {0}, loaded;
    for (uint64_t last = 0; last < LEAVES; last++) {
        frontier_push(&tree, merkle_leaf((span){(const char *)&last, sizeof last}), &nodes[last]);
        tree_head head = heads[last] = frontier_head(&tree);
        ck_assert(frontier_load(stored, head.size, &loaded));
        ck_assert(digest_equal(frontier_head(&loaded).root, head.root));
        for (uint64_t i = 0; i <= last; i++)
            ck_assert_msg(prove_inclusion(stored, i, head.size, &proof) &&
                              inclusion_holds(nodes[i].at[0], i, head, &proof) &&
                              !inclusion_holds(nodes[i].at[0], i ^ 1, head, &proof) &&
                              prove_consistency(stored, i + 1, head.size, &proof) &&
                              consistency_holds(heads[i], head, &proof),
                          "leaf %d of %d", (int)i, (int)head.size);
    }
    free(nodes);
}
END_TEST

START_TEST(a_record_of_a_later_version_is_refused_by_name)
{
    diag err;
    signing_key key = signing_key_from_seed((uint8_t[32]){1});
    buf envelope = {0};
    record r;
    envelope_write(&envelope,
                   span_of("{\"_type\":\"https://in-toto.io/Statement/v1\","
                           "\"predicateType\":\"urn:verbatim:result:v2\"}"),
                   &key);
    assert_fails(record_read(buf_span(&envelope), &key.public, &r, &err), ERR_UNAVAILABLE,
                 "urn:verbatim:result:v2");
    buf_free(&envelope);
}
END_TEST

static status read_trust_text(const buf *text, trust_list *trust, diag *err)
{
    TRY(file_write(scratch_path("trust"), buf_span(text), 0600, err));
    return trust_read(scratch_path("trust"), trust, err);
}

START_TEST(trust_files_concatenate_and_name_their_faults)
{
    diag err;
    trust_list trust;
    signing_key key = signing_key_from_seed((uint8_t[32]){1});
    signing_key other = signing_key_from_seed((uint8_t[32]){2});
    log_identity log = identity_make("a/log", &key.public);
    log_identity impostor = identity_make("a/log", &other.public);
    buf text = {0}, until = {0};
    assert_fails(read_trust_text(&text, &trust, &err), ERR_BAD_INPUT, "lists no log");

    checkpoint_sign(&until, (tree_head){.size = 7}, &log, &key);
    buf_add_text(&text, "\xef\xbb\xbf ");
    trust_write_line(&text, &log, buf_span(&until));
    buf_add_text(&text, "\r\n\xef\xbb\xbf ");
    trust_write_line(&text, &log, span_of(""));
    assert_ok(read_trust_text(&text, &trust, &err));
    ck_assert(trust.n == 1 && trust.at[0].retired && trust.at[0].until.size == 7);
    vec_free(&trust);

    trust_write_line(&text, &impostor, span_of(""));
    assert_fails(read_trust_text(&text, &trust, &err), ERR_BAD_INPUT,
                 "line 4: the log a/log is listed with two keys");
    buf_truncate(&text, 0);
    trust_write_line(&text, &impostor, buf_span(&until));
    assert_fails(read_trust_text(&text, &trust, &err), ERR_BAD_INPUT, "line 1: \"until\"");
    buf_free(&text);
    buf_free(&until);
}
END_TEST

void add_tests(TCase *tests)
{
    if (shared_path("data/audit")) {
        tcase_add_test(tests, roots_match_the_rfc_6962_vectors);
        tcase_add_loop_test(tests, proofs_match_the_rfc_6962_vectors, 0, 2);
        tcase_add_test(tests, signed_bytes_match_the_dsse_vector);
        tcase_add_test(tests, notes_match_the_c2sp_and_go_vectors);
    }
    tcase_add_test(tests, every_proof_that_a_tree_gives_holds);
    tcase_add_test(tests, a_record_of_a_later_version_is_refused_by_name);
    tcase_add_test(tests, trust_files_concatenate_and_name_their_faults);
}
