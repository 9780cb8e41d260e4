/* What a writing process holds in a store's folder: the lock by which writers take turns, and the
 * locked file that shows it to be alive. The kernel drops both when the process dies. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/diag.h"

typedef struct {
    char text[17];
} random_name;

/* Sixteen random hex digits. */
random_name random_name_new(void);

typedef struct {
    char *path;
    int lock, presence; /* file descriptors, or -1 */
    random_name owner;  /* names this process in live/ */
} store_folder;

/* Creates the folder if need be. Refuses a network file system. Close it even after a failure. */
status store_folder_open(const char *path, store_folder *out, diag *err);
void store_folder_close(store_folder *f);

/* Waits for this process's turn to write. */
status store_folder_lock(store_folder *f, diag *err);
void store_folder_unlock(store_folder *f);

/* These three need the lock. The second removes the files of the dead, which the third relies on.
 */
status store_folder_announce(store_folder *f, diag *err);
void store_folder_sweep(const store_folder *f);
bool store_folder_has_owner(const store_folder *f, const char *owner);

uint64_t store_folder_free_bytes(const store_folder *f);
