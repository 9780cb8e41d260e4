/* Which tokens each KV page holds, so that a sequence can start from another's work, to the token.
 * A hash only finds a candidate: its scope, the history before it and its tokens are compared. */
#pragma once

#include "base/hash.h"

typedef struct prefix_cache prefix_cache;

/* From `position` on, tokens are shared only among equal fences. A `tag` of 0 is no fence. */
typedef struct {
    int32_t position;
    uint64_t tag;
} cache_fence;

/* Whose tokens they are. */
typedef struct {
    digest name;
    cache_fence fence;
    digest adapter; /* the job's */
} cache_scope;

/* Whether the first n positions under one may be shared with the other. */
bool scopes_share(const cache_scope *a, const cache_scope *b, int32_t n);

/* Where a page sits: after page `before` (-1 at the start), which is full and still recorded. */
typedef struct {
    const cache_scope *scope;
    int32_t before;
    int32_t start; /* the position of its first token */
} page_place;

prefix_cache *prefix_cache_new(int32_t n_pages, size_t n_buckets);
void prefix_cache_free(prefix_cache *c);

/* The page at `place` that starts with the most of the n <= PAGE_TOKENS `tokens`. Returns how many
 * it has, and if any, sets *page. */
int32_t prefix_cache_find(const prefix_cache *c, page_place place, const int32_t *tokens, int32_t n,
                          int32_t *page);

/* `page` now holds `tokens`, which continue those recorded for it before. */
void prefix_cache_record(prefix_cache *c, int32_t page, page_place place, const int32_t *tokens,
                         int32_t n);

/* A number for all the tokens up to the end of a full page, or for none if `page` is -1. */
uint64_t prefix_cache_history(const prefix_cache *c, int32_t page);

bool prefix_cache_has(const prefix_cache *c, int32_t page);
void prefix_cache_forget(prefix_cache *c, int32_t page);
