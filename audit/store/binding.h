/* What ties a store to its key table, once it has a content key. */
#pragma once

#include "audit/store/content.h"
#include "audit/store/store.h"

typedef struct {
    random_name table; /* "" if the store has no content key */
    key_fingerprint content_key;
    path_text folder; /* where a writer last found the key store: a hint for people */
    key_step step;
    int64_t last_plain; /* the `seq` up to which content may still be in the clear; or 0 */
} store_binding;

/* False if the store has no content key. Errors stay in `db`. */
bool binding_read(sql *db, store_binding *out);
/* For a store that is being restored. Its first writer must then rejoin the table. */
void binding_insert(sql *db, const store_binding *b);

/* `ring` may be NULL. ERR_UNAVAILABLE names what is missing. */
status binding_find_table(const store_binding *b, const char *store, keyring *ring, key_table **out,
                          diag *err);

/* Lets `db` read content with the keyring, which it borrows. ERR_UNAVAILABLE, naming what is
 * missing, if the store has a content key and this keyring cannot open its table. */
status binding_use_keys(sql *db, const char *store, keyring *ring, diag *err);

/* A secret for what is derived from the content of a store that has a content key, such as an
 * index. It is the same for the life of the store, and erasure does not reach what is made with it.
 */
status binding_secret(sql *db, const char *purpose, secret_key *out, diag *err);

/* Whether the key is gone, even if this copy of the store does not say so. */
bool binding_key_is_erased(sql *db, const char *owner);
