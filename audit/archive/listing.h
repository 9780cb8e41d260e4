/* What a bucket has. A lock protects only a version: anyone who may write can still put another on
 * top of it, or a marker that hides it. So objects are always found through their versions. */
#pragma once

#include "audit/archive/s3.h"
#include "base/mem.h"

typedef struct {
    char *id;
    uint64_t size;
} object_version;

typedef struct {
    char *key;
    VEC(object_version) versions; /* the newest first */
    bool has_delete_marker;
} listed_object;

/* All zeros is empty. */
typedef struct {
    VEC(listed_object) objects; /* in order of key, once the listing has ended */
    str_list folders;
} listing;

void listing_free(listing *l); /* the contents */

/* The one that was uploaded first; NULL if there is none, or `object` is NULL. */
const object_version *original_version(const listed_object *object);
const listed_object *listing_find(const listing *l, const char *key); /* or NULL */

/* Each fills the empty `out`. The first lists the keys that begin with `start`; with `after`, only
 * later ones. The second gives the keys of the folders in `folder`. */
status list_objects(s3 *client, const char *start, const char *after, listing *out, diag *err);
status list_folders(s3 *client, const char *folder, listing *out, diag *err);

/* For those two: adding one page, and ending. Names outside `prefix` are passed over. */
bool listing_add_page(listing *l, span page, const char *prefix);
void listing_end(listing *l);
