/* A new folder that appears whole and durable, or not at all. Only its owner can read it. */
#pragma once

#include "base/diag.h"

typedef struct {
    char *path; /* where to write meanwhile */
    char *final_path;
} draft_folder;

/* ERR_BAD_INPUT if something other than an empty folder is at `path` already. */
status draft_folder_begin(const char *path, draft_folder *out, diag *err);

/* Moves it into place if `s` is OK, and otherwise removes it. Returns the first failure. */
status draft_folder_end(draft_folder *draft, status s, diag *err);
