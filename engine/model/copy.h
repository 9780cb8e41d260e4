/* Copies of a model that nobody's later change to the original can reach. */
#pragma once

#include "engine/model/files.h"

typedef struct {
    /* Hash the files that are there already, even those that nothing has written to since. */
    bool distrusts;
    bool is_shared;                 /* other processes may be making the same copy */
    const model_progress *progress; /* or NULL */
} copy_options;

/* Makes the folder `to` hold the listed files, and leaves alone those that it has intact. A file is
 * cloned where the file system can, and is never a link. It appears only whole, checked and
 * durable. A copy that would leave the disk nearly full is refused before it begins. */
status model_copy(const char *from, const model_files *files, const char *to, copy_options options,
                  diag *err);
