/* A new folder that appears whole and durable, or not at all. Only its owner can read it. */
#pragma once

#include "base/diag.h"

typedef struct {
    char *path; /* where to write meanwhile */
    char *final_path;
} partial_folder;

/* ERR_BAD_INPUT if something other than an empty folder is at `path` already. */
status partial_folder_begin(const char *path, partial_folder *out, diag *err);

/* Moves it into place if `s` is OK, and otherwise removes it. Returns the first failure. */
status partial_folder_end(partial_folder *partial, status s, diag *err);
