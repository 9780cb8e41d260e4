/* P-256 keys' files, and key tables. SQLite reads a table's pages, so its values are mutated. */
#include "audit/keys/key_table.h"
#include "audit/store/sql.h"
#include "tests/fuzz/fuzz.h"

#define TABLE "0123456789abcdef"

static void make_table(const char *folder, p256_key *key, secret_key *kept)
{
    key_table *t;
    secret_key erased;
    bool drawn;
    require_ok(key_table_create(folder, TABLE, key, &err));
    require_ok(key_table_open(folder, TABLE, true, &key, 1, &t, &err));
    require_ok(key_table_begin(t, &(key_step){0}, &err));
    require_ok(key_table_provide(t, "kept", kept, &drawn, &err));
    require_ok(key_table_provide(t, "erased", &erased, &drawn, &err));
    key_table_erase(t, "erased", key_table_keep(t, span_of("{}"), span_of("why"), "origin"));
    require_ok(key_table_end(t, OK, &err));
    key_table_close(t);
}

/* A part's first byte says which value the rest replaces. */
static void damage(const char *folder, span input)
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
    for (span part; (part = next_part(&input)).n;)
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
    kept_record erasure = {0};
    str_list owners = {0};
    require_ok(key_table_erasure(t, "erased", &erasure, &err));
    require_ok(key_table_handover(t, "origin", &erasure.envelope, &err));
    require_ok(key_table_list_erased(t, "", 8, &owners, &err));
    str_list_free(&owners);
    buf_free(&erasure.envelope);
    buf_free(&erasure.reason);
}

/* Parts: a private key in PEM, and then changes to a table that was made with it. */
void fuzz_keys(span input)
{
    p256_key *key;
    key_table *t;
    secret_key kept;
    if (!sometimes(accepted(p256_open(scratch_file("key.pem", next_part(&input)), &key, &err))))
        return;
    const char *folder = scratch_folder("keys");
    make_table(folder, key, &kept);
    damage(folder, input);
    if (sometimes(accepted(key_table_open(folder, TABLE, false, &key, 1, &t, &err))))
        read_table(t, &kept);
    key_table_close(t);
    p256_close(key);
}
