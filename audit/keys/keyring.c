#include "audit/keys/keyring.h"

#include <unistd.h>

typedef struct {
    char *name;
    key_table *table;
} named_table;

struct keyring {
    VEC(p256_key *) keys;
    str_list folders;
    VEC(named_table) tables;
    bool writes;
};

static status open_parts(keyring *ring, const key_options *o, diag *err)
{
    if (!o->n_keys || !o->n_folders)
        return diag_set(err, ERR_BAD_INPUT, "give both " KEY_FLAGS ", or neither");
    if (ring->writes && (o->n_keys > 1 || o->n_folders > 1))
        return diag_set(err, ERR_BAD_INPUT, "to write to a store, give " KEY_FLAGS " once each");
    for (size_t i = 0; i < o->n_folders; i++) {
        if (!*o->folders[i])
            return diag_set(err, ERR_BAD_INPUT, "--content-key-store is empty");
        vec_push(&ring->folders, path_absolute(o->folders[i]));
    }
    for (size_t i = 0; i < o->n_keys; i++) {
        p256_key *key;
        if (p256_open(o->keys[i], &key, err) != OK)
            return diag_prefix(err, "--content-key");
        vec_push(&ring->keys, key);
    }
    return OK;
}

status keyring_open(const key_options *o, bool writes, keyring **out, diag *err)
{
    *out = NULL;
    if (!o || (!o->n_keys && !o->n_folders))
        return OK;
    keyring *ring = mem_new(1, sizeof *ring);
    ring->writes = writes;
    status s = open_parts(ring, o, err);
    if (s == OK)
        *out = ring;
    else
        keyring_free(ring);
    return s;
}

void keyring_free(keyring *ring)
{
    if (!ring)
        return;
    vec_foreach (named_table, each, &ring->tables) {
        key_table_close(each->table);
        free(each->name);
    }
    for (size_t i = 0; i < ring->keys.n; i++)
        p256_close(ring->keys.at[i]);
    vec_free(&ring->tables);
    vec_free(&ring->keys);
    str_list_free(&ring->folders);
    free(ring);
}

status keyring_table(keyring *ring, const char *name, key_table **out, diag *err)
{
    *out = NULL;
    if (!ring)
        return diag_set(err, ERR_UNAVAILABLE, "its content is encrypted; give " KEY_FLAGS);
    vec_foreach (named_table, each, &ring->tables)
        if (strcmp(each->name, name) == 0) {
            *out = each->table;
            return OK;
        }
    vec_foreach (char *, folder, &ring->folders) {
        if (!is_file(key_table_path(*folder, name).text))
            continue;
        TRY(key_table_open(*folder, name, ring->writes, ring->keys.at, ring->keys.n, out, err));
        vec_push(&ring->tables, (named_table){str_copy(name), *out});
        return OK;
    }
    const char *first = ring->folders.at[0];
    if (access(first, R_OK | X_OK) != 0)
        return diag_errno(err, ERR_UNAVAILABLE,
                          "its keys are in keys-%s.db, but the key store %s cannot be opened", name,
                          first);
    return diag_set(
        err, ERR_UNAVAILABLE,
        "its keys are in keys-%s.db, which is not in the key store %s%s; name the right "
        "one with --content-key-store",
        name, first, ring->folders.n > 1 ? " or the others" : "");
}

key_table *keyring_opened(const keyring *ring, size_t i)
{
    return ring && i < ring->tables.n ? ring->tables.at[i].table : NULL;
}

const char *keyring_folder(const keyring *ring)
{
    return ring->folders.at[0];
}

p256_key *keyring_key(const keyring *ring)
{
    return ring->keys.at[0];
}
