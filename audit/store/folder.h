/* A store's folder as a writing process holds it: the lock by which writers take turns, and the
 * files that it has open, which must stay the ones that the store's path names. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/diag.h"

typedef struct {
    char text[17];
} random_name;

/* Sixteen random hex digits. */
random_name random_name_new(void);

/* How long anything waits for another process to let go of the store. */
enum { STORE_PATIENCE_SECONDS = 10 };

typedef struct {
    char *path;         /* absolute, with its links as they were given */
    int lock;           /* a file descriptor, or -1 */
    struct stat own[4]; /* the lock, and SQLite's three files */
} store_folder;

/* Creates the folder if need be. Refuses a network file system. Close it even after a failure. */
status store_folder_open(const char *path, store_folder *out, diag *err);
void store_folder_close(store_folder *f);

/* Waits for this process's turn to write. */
status store_folder_lock(store_folder *f, diag *err);
void store_folder_unlock(store_folder *f);

/* Call the first once the database is open. The second is then ERR_UNAVAILABLE whenever the path
 * leads to other files, or to none. */
status store_folder_note_files(store_folder *f, diag *err);
status store_folder_check_files(const store_folder *f, diag *err);

/* Whether one folder is the other or lies in it. Neither need exist yet. */
bool folders_overlap(const char *one, const char *other);
