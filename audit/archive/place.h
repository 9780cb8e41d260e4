/* Where an archive is, and the names of its objects (docs/spec/archive.md). An object's `key` is
 * always its name after the archive's prefix. */
#pragma once

#include "audit/store/folder.h"
#include "base/hash.h"

enum { ARCHIVE_MAX_PREFIX = 512, ARCHIVE_MAX_FILE_NAME = 255 };

#define ARCHIVE_STORES "stores/"
#define ARCHIVE_MODELS "models/"

typedef struct {
    char bucket[64];
    char prefix[ARCHIVE_MAX_PREFIX + 2]; /* empty, or with a final slash */
    random_name store;                   /* the one that the URL names; or "" for all */
} archive_place;

bool is_archive_url(const char *text);

/* From s3://BUCKET/PREFIX, perhaps with /stores/NAME after it. Failure is ERR_BAD_INPUT. */
status archive_place_parse(const char *url, archive_place *out, diag *err);

typedef struct {
    char text[1024];
} archive_text;

archive_text archive_url(const archive_place *place, const char *key);
archive_text archive_store_url(const archive_place *place, const char *store);

/* A store is named for its first log. False if no writer gives such an origin. */
bool archive_store_name(const char *origin, random_name *out);

/* Segments are numbered from 1. */
archive_text segment_key(const char *store, uint64_t number);
bool segment_key_parse(const char *key, random_name *store, uint64_t *number);

archive_text model_key(const char *model_hex, const char *file);
/* Whether it has that form, and as a path would stay within its model's folder. */
bool is_model_key(span key);
