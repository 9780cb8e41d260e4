/* Reading a whole archive into local stores, and finding what was done to it. Every object is read
 * at its first version, which is the one that was locked. */
#pragma once

#include <jansson.h>

#include "audit/archive/place.h"
#include "base/mem.h"

typedef struct {
    char *url, *folder;
    uint64_t records;
    json_t *files; /* from the key of each of its models' files to its SHA-256 in hex */
} archived_store;

/* All zeros is empty. */
typedef struct {
    archive_place place;
    VEC(archived_store) stores; /* those of which anything could be read */
    str_list faults;            /* each names an object that was deleted, overwritten or damaged */
    const char *loss;           /* the first of those that cost records, or NULL */
    str_list absent_models; /* in hex: those that a replay needs, and that have not been uploaded */
    uint64_t unlocked;      /* segments that show no lock in compliance mode, or one that ended */
    uint64_t uncovered;     /* records that no checkpoint follows yet, which are left out */
} archive_reading;

void archive_reading_free(archive_reading *r); /* the contents */

/* Puts each store in a folder of its own in `folder`. With `only_one`, that is `folder` itself, and
 * an archive of several is ERR_BAD_INPUT. A fault is no failure. Free `out` in any case. */
status archive_download(const char *url, const char *folder, bool only_one, archive_reading *out,
                        diag *err);
