/* A private folder under TMPDIR, for as long as a reader needs it. One that a killed process left
 * goes when the next is made. Any thread may call. */
#pragma once

#include "base/diag.h"

typedef struct temp_folder temp_folder;

status temp_folder_new(temp_folder **out, diag *err);
void temp_folder_free(temp_folder *f); /* removes it; accepts NULL */
const char *temp_folder_path(const temp_folder *f);

/* For a program that removes them when a signal ends it. It calls the first before it starts any
 * thread, to hear of each new folder. A signal's handler may call the second. */
void temp_folders_announce_to(void (*listener)(void));
void temp_folders_remove_all(void);
