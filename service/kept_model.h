/* The copy of a loaded model or adapter that its receipts need, in ARCHIVE/HEX, named by its
 * digest. One thread at a time may call. */
#pragma once

#include "engine/model/copy.h"

typedef struct kept_model kept_model;

/* Borrows `from` and its `files`, and writes nothing. With no `archive`, it is the own one of
 * `store`. */
kept_model *kept_model_new(const char *from, const model_files *files, const char *archive,
                           const char *store);
void kept_model_free(kept_model *k); /* accepts NULL */

/* Makes the copy whole, from the folder that the model was loaded from. What is intact stays, and
 * what does not have the model's digest is refused. `progress` may be NULL. */
status kept_model_save(kept_model *k, const model_progress *progress, diag *err);

/* Each stands for the kinds, sizes and times of the model's files in one folder. */
typedef struct {
    digest copy, source;
} model_stamps;

/* Whether the copy has changed since it was saved, at one `stat` a file. If so, *now is set. Always
 * false while the store that holds the copy is away: saving would put a folder in its place, and
 * no answer leaves then anyway. */
bool kept_model_has_changed(const kept_model *k, model_stamps *now);
