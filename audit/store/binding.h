/* What ties a store to its key table, once it has a content key; for readers, and for the steps
 * that a writer's transaction takes in both. The order of those is what makes a kill harmless:
 *
 * 1. A key is durable before any record whose content needs it.
 * 2. A key is erased only after the signed record that erases it is durable, and the table keeps
 * that record. Until then the record waits in `owed_to_keys`, and the next transaction carries it
 * over.
 * 3. A writer refuses a table that is not in step with its store. So an older table loses no keys
 *    unnoticed, and an older store, which may lack a hold, erases none. */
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

/* Lets `db` read content with the keyring, which it borrows. ERR_UNAVAILABLE, naming what is
 * missing, if the store has a content key and this keyring cannot open its table. */
status binding_use_keys(sql *db, const char *store, keyring *ring, diag *err);

/* A secret for what is derived from the content of a store that has a content key, such as an
 * index. It is the same for the life of the store, and erasure does not reach what is made with it.
 */
status binding_secret(sql *db, const char *purpose, secret_key *out, diag *err);

/* Whether the key is gone, even if this copy of the store does not say so. */
bool binding_key_is_erased(sql *db, const char *owner);

/* Appends an opening as it is stored, for a copy that can never be erased. ERR_UNAVAILABLE if it is
 * erasable and not encrypted. */
status binding_copy_opening(sql *db, record_place place, const char *name, buf *out, bool *found,
                            diag *err);

/* Whether one folder is the other or lies in it. Neither need exist yet. */
bool folders_overlap(const char *one, const char *other);

/* ---- For a writer ---- */

typedef enum {
    KEYS_AS_BOUND, /* the store must have this content key already */
    KEYS_IF_BOUND, /* a store that has none stays so */
    KEYS_BIND,     /* a store that has none gets this one */
    KEYS_REJOIN,   /* the table is accepted even if it is out of step */
} key_use;

/* All zeros is closed. */
typedef struct {
    keyring *ring;
    key_table *table; /* NULL if the store has no content key */
    store_binding binding;
    bool begun, changed, holds; /* of this transaction */
} key_writer;

/* Under the store's lock, with `w->ring` set. `writer` is the name of its presence. */
status key_writer_open(key_writer *w, sql *db, const char *store, key_use use, const char *writer,
                       diag *err);

/* Just after the store's transaction begins, just before it commits, and just after. The second is
 * due whatever happened before it, and returns the first failure. */
status key_writer_begin(key_writer *w, sql *db, const char *store, const stored_logs *logs,
                        diag *err);
status key_writer_commit(key_writer *w, sql *db, status s, diag *err);
status key_writer_confirm(key_writer *w, diag *err);

/* Stores a record's openings in the rows after *last, and moves that on. `owner` is the id whose
 * key they get. Errors stay in `db`. */
void key_writer_store(key_writer *w, sql *db, const char *owner, const salted_opening *openings,
                      size_t n, int64_t *last);
/* Tells it of each record that is appended. */
void key_writer_note(key_writer *w, sql *db, record_kind kind, record_place place);
