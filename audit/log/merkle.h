/* The SHA-256 Merkle tree of RFC 6962: its root, and proofs of inclusion and consistency. */
#pragma once

#include "base/hash.h"

enum { MERKLE_MAX_LEVELS = 64 };

/* A proof, or the nodes that one leaf completes. */
typedef struct {
    digest at[MERKLE_MAX_LEVELS + 1];
    size_t n;
} hash_list;

typedef struct {
    uint64_t size;
    digest root;
} tree_head;

digest merkle_leaf(span bytes);

/* All that a growing tree needs: the root of the whole subtree for each set bit of `size`.
 * All zeros is the empty tree. */
typedef struct {
    uint64_t size;
    digest subtrees[MERKLE_MAX_LEVELS];
} frontier;

/* Adds a leaf. completed->at[k] becomes the root of the 2^k leaves that end with it. */
void frontier_push(frontier *f, digest leaf, hash_list *completed);
tree_head frontier_head(const frontier *f);

/* Stored nodes: `read` gives the root of the 2^level leaves that end with leaf `last`. */
typedef struct {
    bool (*read)(void *self, int level, uint64_t last, digest *out);
    void *self;
} node_source;

/* These are false if a node is missing, or the numbers are out of range. */
bool frontier_load(node_source nodes, uint64_t size, frontier *out);
bool prove_inclusion(node_source nodes, uint64_t index, uint64_t size, hash_list *proof);
bool prove_consistency(node_source nodes, uint64_t old_size, uint64_t size, hash_list *proof);

MUST_CHECK bool inclusion_holds(digest leaf, uint64_t index, tree_head head,
                                const hash_list *proof);
/* No proof starts from the empty tree. */
MUST_CHECK bool consistency_holds(tree_head old, tree_head head, const hash_list *proof);
