#include "tests/fuzz/forger.h"

#include <unistd.h>

#include "audit/record/envelope.h"
#include "audit/record/opening.h"
#include "audit/verify/trust.h"
#include "base/json_write.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_RECORDS = 16, LEVELS = 5 };

const signing_key *forger_key(void)
{
    static signing_key key;
    if (!key.public.id[0])
        key = signing_key_from_seed((const uint8_t[32]){0});
    return &key;
}

const log_identity *forger_identity(void)
{
    static log_identity identity;
    if (!identity.origin[0])
        identity = identity_make("fuzz", &forger_key()->public);
    return &identity;
}

const char *forger_trust_file(void)
{
    buf line = {0};
    trust_write_line(&line, forger_identity(), span_of(""));
    const char *path = scratch_file("trust.jsonl", buf_span(&line));
    buf_free(&line);
    return path;
}

typedef struct {
    frontier tree;
    digest nodes[MAX_RECORDS][LEVELS]; /* by their last leaf */
    json_t *digests;                   /* of the latest opening of each name */
    VEC(char *) files;
} forgery;

/* Frees `name` and `bytes`. */
static void add_file(forgery *f, char *name, buf *bytes)
{
    scratch_file(name, buf_span(bytes));
    vec_push(&f->files, temporary(name));
    buf_free(bytes);
}

static void add_opening(forgery *f, span part)
{
    const char *end = memchr(part.at, '\n', MIN(part.n, OPENING_MAX_NAME + 1));
    if (!end)
        return;
    size_t n = (size_t)(end - part.at);
    const char *name = temporary(mem_copy(part.at, n));
    salt fixed = {0};
    memset(fixed.hex, '0', sizeof fixed.hex - 1);
    salted_opening o = opening_salt((opening){name, {end + 1, part.n - n - 1}}, fixed);
    digest_text hex = digest_hex(o.subject.digest);
    json_object_set_new(f->digests, name, json_pack("{ss}", "sha256", hex.text));
    add_file(f, str_format("bundle/openings/%s", hex.text), &o.bytes);
}

static void write_statement(const forgery *f, span part, buf *out)
{
    json_t *statement = next_json(&(span){part.at, part.n}), *each;
    size_t i;
    json_object_set_new(json_member(statement, "predicate"), "origin",
                        json_string(forger_identity()->origin));
    json_array_foreach (json_member(statement, "subject"), i, each) {
        json_t *known = json_object_get(f->digests, json_span(json_member(each, "name")).at);
        if (known)
            json_object_set(each, "digest", known);
    }
    if (statement)
        jw_value(out, NULL, statement);
    else
        buf_add_span(out, part);
}

static void add_record(forgery *f, span part)
{
    size_t index = f->tree.size;
    if (index == MAX_RECORDS)
        return;
    buf payload = {0}, envelope = {0};
    hash_list completed;
    write_statement(f, part, &payload);
    envelope_write(&envelope, buf_span(&payload), forger_key());
    frontier_push(&f->tree, merkle_leaf(buf_span(&envelope)), &completed);
    memcpy(f->nodes[index], completed.at, completed.n * sizeof(digest));
    add_file(f, str_format("bundle/records/%zu.json", index), &envelope);
    buf_free(&payload);
}

static bool read_node(void *self, int level, uint64_t last, digest *out)
{
    *out = ((const forgery *)self)->nodes[last][level];
    return true;
}

static void add_proofs(forgery *f)
{
    buf note = {0}, text = {0};
    checkpoint_sign(&note, frontier_head(&f->tree), forger_identity(), forger_key());
    for (size_t i = 0; i < f->tree.size; i++) {
        hash_list proof;
        require(prove_inclusion((node_source){read_node, f}, i, f->tree.size, &proof));
        proof_write(&text, PROOF_INCLUSION, i, &proof, buf_span(&note));
        add_file(f, str_format("bundle/proofs/%zu", i), &text);
    }
    add_file(f, str_copy("bundle/checkpoint"), &note);
}

static void damage(const forgery *f, span part)
{
    const char *name = f->files.at[(uint8_t)part.at[1] % f->files.n];
    if (part.n == 2)
        unlink(scratch(name));
    else
        scratch_file(name, (span){part.at + 2, part.n - 2});
}

const char *forge_bundle(span input)
{
    const char *folder = scratch_folder("bundle");
    scratch_folder("bundle/records");
    scratch_folder("bundle/proofs");
    scratch_folder("bundle/openings");
    forgery f = {.digests = json_object()};
    span harm = {0};
    while (input.n) {
        span part = next_part(&input);
        if (span_starts_with(part, span_of("{")))
            add_record(&f, part);
        else if (span_starts_with(part, span_of("!")))
            harm = part;
        else
            add_opening(&f, part);
    }
    add_proofs(&f);
    if (harm.n > 1)
        damage(&f, harm);
    json_decref(f.digests);
    vec_free(&f.files);
    return folder;
}
