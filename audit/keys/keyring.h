/* The content keys and key stores that a command was given. A key store is a folder with a key
 * table for each store that uses it, and each table is opened when it is first needed.
 *
 * One thread at a time may call. NULL is the keyring of a command that was given none. */
#pragma once

#include "audit/keys/key_options.h"
#include "audit/keys/key_table.h"

typedef struct keyring keyring;

/* Sets *out to NULL if `o` is NULL or empty. The tables of one that `writes` can be written. */
status keyring_open(const key_options *o, bool writes, keyring **out, diag *err);
void keyring_free(keyring *ring);

/* The table lasts as long as the keyring. A failure is ERR_UNAVAILABLE, and says what is missing.
 */
status keyring_table(keyring *ring, const char *name, key_table **out, diag *err);

/* Those that have been opened, from 0; then NULL. */
key_table *keyring_opened(const keyring *ring, size_t i);

/* A writer's key store, as an absolute path, and its content key. */
const char *keyring_folder(const keyring *ring);
p256_key *keyring_key(const keyring *ring);
