/* A private folder under TMPDIR, for as long as a reader needs it. One that a killed process left
 * goes when the next is made. Any thread may call. */
#pragma once

#include "base/diag.h"

typedef struct temp_folder temp_folder;

status temp_folder_new(temp_folder **out, diag *err);
void temp_folder_free(temp_folder *f); /* removes it; accepts NULL */
const char *temp_folder_path(const temp_folder *f);

/* For a program, before it starts any thread: while it has such a folder, a SIGINT, SIGTERM or
 * SIGHUP that would end it removes the folder first. */
void temp_folders_go_on_signals(void);
