#include "audit/store/binding.h"

bool binding_read(sql *db, store_binding *out)
{
    *out = (store_binding){0};
    if (store_format(db) < 2)
        return false;
    sqlite3_stmt *q = sql_query(
        db, "SELECT key_table, content_key, folder, step, mark, last_plain FROM binding", "");
    bool found = sql_row(db, q);
    if (found) {
        snprintf(out->table.text, sizeof out->table.text, "%s", sql_text(q, 0));
        snprintf(out->content_key.text, sizeof out->content_key.text, "%s", sql_text(q, 1));
        out->folder = path_format("%s", sql_text(q, 2));
        out->step = (key_step){sqlite3_column_int64(q, 3), sqlite3_column_int64(q, 4), 0};
        out->last_plain = sqlite3_column_int64(q, 5);
    }
    sql_stop(q);
    if (found && !is_key_table_name(out->table.text)) {
        diag damage;
        diag_set(&damage, ERR_CHECK_FAILED, "the store is damaged: it names no key table");
        sql_fail(db, &damage);
        return false;
    }
    return found;
}

void binding_insert(sql *db, const store_binding *b)
{
    sql_run(db, "INSERT INTO binding VALUES (?, ?, ?, ?, ?, ?)", "tttiii", b->table.text,
            b->content_key.text, b->folder.text, b->step.number, b->step.mark, b->last_plain);
}

status binding_find_table(const store_binding *b, const char *store, keyring *ring, key_table **out,
                          diag *err)
{
    if (!ring)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the content of %s is encrypted; give " KEY_FLAGS
                        " (its key store was last at %s)",
                        store, b->folder.text);
    if (keyring_table(ring, b->table.text, out, err) != OK)
        return diag_prefix(err, "the content of %s is encrypted", store);
    return OK;
}

status binding_use_keys(sql *db, const char *store, keyring *ring, diag *err)
{
    store_binding b;
    key_table *table;
    sql_set_keys(db, ring);
    return sql_finish(
        db, binding_read(db, &b) ? binding_find_table(&b, store, ring, &table, err) : OK, err);
}

status binding_secret(sql *db, const char *purpose, secret_key *out, diag *err)
{
    store_binding b;
    key_table *table;
    if (!binding_read(db, &b))
        return sql_check(db, diag_set(err, ERR_UNAVAILABLE, "the store has no content key"), err);
    TRY(keyring_table(sql_keys(db), b.table.text, &table, err));
    *out = key_table_secret(table, purpose);
    return OK;
}

bool binding_key_is_erased(sql *db, const char *owner)
{
    store_binding b;
    key_table *table;
    secret_key key;
    bool erased = false;
    diag unknown;
    bool known = sql_keys(db) && binding_read(db, &b) &&
                 keyring_table(sql_keys(db), b.table.text, &table, &unknown) == OK &&
                 key_table_find(table, owner, &key, &erased, &unknown) == OK;
    secret_forget(&key);
    return known && erased;
}
