/* P-256 keys' files, and key tables. SQLite reads a table's pages, so its values are mutated. */
#include "audit/keys/keyring.h"
#include "audit/record/envelope.h"
#include "audit/store/sql.h"
#include "audit/verify/erasure.h"
#include "audit/verify/reader_state.h"
#include "tests/fuzz/forger.h"
#include "tests/fuzz/fuzz.h"

#define TABLE "0123456789abcdef"

static int64_t keep_signed(key_table *t, span statement, span reason, const char *closes)
{
    buf envelope = {0};
    envelope_write(&envelope, statement, forger_key());
    int64_t number = key_table_keep(t, buf_span(&envelope), reason, closes);
    buf_free(&envelope);
    return number;
}

static void make_table(const char *folder, p256_key *key, span *input, secret_key *kept)
{
    key_table *t;
    secret_key erased;
    bool drawn;
    require_ok(key_table_create(folder, TABLE, key, &err));
    require_ok(key_table_open(folder, TABLE, true, &key, 1, &t, &err));
    require_ok(key_table_begin(t, &(key_step){0}, &err));
    require_ok(key_table_provide(t, "kept", kept, &drawn, &err));
    require_ok(key_table_provide(t, "erased", &erased, &drawn, &err));
    span erasure = next_part(input), reason = next_part(input), handover = next_part(input);
    key_table_erase(t, "erased", keep_signed(t, erasure, reason, NULL));
    keep_signed(t, handover, span_of(""), forger_identity()->origin);
    require_ok(key_table_end(t, OK, &err));
    key_table_close(t);
}

/* A part's first byte says which value the rest replaces. */
static void damage(const char *folder, span *input)
{
    static const char *const changes[] = {"UPDATE identity SET content_key = ?",
                                          "UPDATE identity SET drawn = ?",
                                          "UPDATE identity SET wrapped = ?",
                                          "UPDATE keys SET wrapped = ? WHERE n = 1",
                                          "UPDATE keys SET wrapped = ? WHERE n = 2",
                                          "UPDATE records SET envelope = ?",
                                          "UPDATE records SET reason = ?",
                                          "UPDATE erased SET owner = ?",
                                          "UPDATE erased SET record = ?",
                                          "UPDATE step SET number = ?"};
    sql *db;
    require_ok(sql_open(key_table_path(folder, TABLE).text, SQLITE_OPEN_READWRITE, &db, &err));
    for (span part; (part = next_part(input)).n;)
        sql_run(db, changes[(uint8_t)(part.at[0] - '0') % COUNT_OF(changes)], "b",
                (span){part.at + 1, part.n - 1});
    require_ok(sql_finish(db, OK, &err));
    sql_close(db);
}

/* Damage never gives another key, brings back an erased one, or passes for an erasure. */
static void read_table(key_table *t, const secret_key *kept)
{
    secret_key found;
    bool is_erased;
    if (sometimes(accepted(key_table_find(t, "kept", &found, &is_erased, &err))))
        require(!is_erased && memcmp(&found, kept, sizeof found) == 0);
    if (sometimes(accepted(key_table_find(t, "erased", &found, &is_erased, &err))))
        require(is_erased);
    str_list owners = {0};
    require_ok(key_table_list_erased(t, "", 8, &owners, &err));
    str_list_free(&owners);
}

/* As the reader of a copy that was made before the erasure. */
static void read_erasure(const char *copy, keyring *ring)
{
    audit_reader *reader;
    if (!sometimes(accepted(audit_reader_open(&copy, 1, forger_trust_file(), &reader, &err))))
        return;
    source *src = reader->sources.at[0];
    require_ok(source_use_keys(src, ring, &err));
    json_t *said;
    if (sometimes(accepted(audit_load_erasure(reader, (audit_place){0}, "erased", &said, &err)))) {
        require(json_member_text(said, "time") && json_member_text(said, "cause"));
        sometimes(strcmp(src->erasure.origin, forger_identity()->origin) != 0);
    }
    json_decref(said);
    audit_reader_free(reader);
}

/* Parts: a private key in PEM; what a table made with it keeps, which is the statement of an
 * erasure, the opening of its reason, and the statement of a handover; changes to that table; an
 * empty one; and forge_bundle's. */
void fuzz_keys(span input)
{
    const char *pem = scratch_file("key.pem", next_part(&input));
    p256_key *key;
    key_table *t;
    keyring *ring;
    secret_key kept;
    if (!sometimes(accepted(p256_open(pem, &key, &err))))
        return;
    const char *folder = scratch_folder("keys");
    make_table(folder, key, &input, &kept);
    p256_close(key);
    damage(folder, &input);
    key_options options = {{pem}, {folder}, 1, 1};
    require_ok(keyring_open(&options, false, &ring, &err));
    if (sometimes(accepted(keyring_table(ring, TABLE, &t, &err)))) {
        read_table(t, &kept);
        read_erasure(forge_bundle(input), ring);
    }
    keyring_free(ring);
}
