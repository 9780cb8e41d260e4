/* The steps that a writer's transaction takes in a store and in its key table. Their order is what
 * makes a kill harmless:
 *
 * 1. A key is durable before any record whose content needs it.
 * 2. A key is erased only after the signed record that erases it is durable, and the table keeps
 * that record. Until then the record waits in `owed_to_keys`, and the next transaction carries it
 * over.
 * 3. A writer refuses a table that is not in step with its store. So an older table loses no keys
 *    unnoticed, and an older store, which may lack a hold, erases none. */
#pragma once

#include "audit/store/binding.h"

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
