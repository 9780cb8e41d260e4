/* A key table: the file keys-NAME.db in a key store, which has the keys of one store's content.
 *
 * Each owner (a receipt, an event or a standing hold, by its id) has a random key, wrapped under
 * the table's secret, which is wrapped for the content key. A row of keys is only ever appended or
 * overwritten in place, and no index holds one, so no stale copy outlives it: see store/scrub.h.
 *
 * One thread at a time may call. Every failure is ERR_UNAVAILABLE, since it says nothing against
 * the log. */
#pragma once

#include "audit/keys/cipher.h"
#include "audit/keys/p256.h"
#include "audit/store/folder.h"
#include "base/file.h"

typedef struct key_table key_table;

bool is_key_table_name(const char *text); /* as random_name_new gives them */
path_text key_table_path(const char *folder, const char *name);

/* "sha256:" and the digest of the public key in DER. */
typedef struct {
    char text[72];
} key_fingerprint;
key_fingerprint content_key_fingerprint(const p256_key *key);

/* Makes a new table, durably, in a folder that exists. */
status key_table_create(const char *folder, const char *name, p256_key *key, diag *err);

/* Unlocks it with whichever of `keys` is its content key. */
status key_table_open(const char *folder, const char *name, bool writes, p256_key *const *keys,
                      size_t n_keys, key_table **out, diag *err);
void key_table_close(key_table *t); /* accepts NULL */

/* A secret that lasts as long as the table, for what is derived from content. */
secret_key key_table_secret(const key_table *t, const char *purpose);

/* An owner that the table never had is a failure. */
status key_table_find(key_table *t, const char *owner, secret_key *out, bool *erased, diag *err);

/* A signed record that the table keeps as it was told it. Nothing is verified. */
typedef struct {
    buf envelope, reason; /* the second is an opening */
} kept_record;

/* Fills the empty `out` with what erased the owner's key, if anything did. */
status key_table_erasure(key_table *t, const char *owner, kept_record *out, diag *err);
/* Appends the first owners after `after`, in order, whose keys were erased. */
status key_table_list_erased(key_table *t, const char *after, size_t most, str_list *out,
                             diag *err);
/* Appends the envelope of the record by which the log `origin` named its successor, if any. */
status key_table_handover(key_table *t, const char *origin, buf *out, diag *err);

/* Copies it as it is at one moment into the folder `to`. This needs no key. */
status key_table_copy(const char *folder, const char *name, const char *to, diag *err);

/* ---- Writing, for the holder of the store's lock ---- */

/* The table and its store each keep the step that they took last, which shows when either is an
 * older copy. The table commits first, so it also keeps the mark that the store had until then. */
typedef struct {
    int64_t number, mark, mark_before;
} key_step;

/* Call key_table_end whatever this returns. It fails if the path now leads to other files. */
status key_table_begin(key_table *t, key_step *last, diag *err);
/* Commits durably if `s` is OK, and otherwise rolls back. Returns the first failure. */
status key_table_end(key_table *t, status s, diag *err);

/* Between those two. */
void key_table_set_step(key_table *t, key_step step);
/* Finds the owner's key, or draws one. *drawn is set if it does, and otherwise left alone. */
status key_table_provide(key_table *t, const char *owner, secret_key *out, bool *drawn, diag *err);
/* Returns a number for key_table_erase. `closes` is the origin that it hands over from, or NULL. */
int64_t key_table_keep(key_table *t, span envelope, span reason, const char *closes);
void key_table_erase(key_table *t, const char *owner, int64_t kept);

/* Erased keys stay in the write-ahead log until this. *emptied is false if a reader is in the way.
 */
status key_table_empty_wal(key_table *t, bool *emptied, diag *err);
