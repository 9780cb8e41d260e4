#include "audit/log/merkle.h"

digest merkle_leaf(span bytes)
{
    sha256_stream *stream = sha256_begin();
    sha256_add(stream, "\0", 1);
    sha256_add(stream, bytes.at, bytes.n);
    return sha256_end(stream);
}

static digest join(digest left, digest right)
{
    sha256_stream *stream = sha256_begin();
    sha256_add(stream, "\1", 1);
    sha256_add(stream, left.bytes, sizeof left.bytes);
    sha256_add(stream, right.bytes, sizeof right.bytes);
    return sha256_end(stream);
}

void frontier_push(frontier *f, digest leaf, hash_list *completed)
{
    size_t level = 0;
    completed->at[0] = leaf;
    for (; f->size >> level & 1; level++)
        completed->at[level + 1] = join(f->subtrees[level], completed->at[level]);
    f->subtrees[level] = completed->at[level];
    completed->n = level + 1;
    f->size++;
}

tree_head frontier_head(const frontier *f)
{
    if (f->size == 0)
        return (tree_head){0, sha256(span_of(""))};
    int lowest = __builtin_ctzll(f->size);
    digest root = f->subtrees[lowest];
    for (int level = lowest + 1; level < MERKLE_MAX_LEVELS; level++)
        if (f->size >> level & 1)
            root = join(f->subtrees[level], root);
    return (tree_head){f->size, root};
}

/* The frontier of the `size` leaves from `first`, which is a multiple of its largest subtree. */
static bool load_range(node_source nodes, uint64_t first, uint64_t size, frontier *out)
{
    out->size = size;
    for (int level = 0; level < MERKLE_MAX_LEVELS; level++)
        if (size >> level & 1 &&
            !nodes.read(nodes.self, level, first + (size >> level << level) - 1,
                        &out->subtrees[level]))
            return false;
    return true;
}

bool frontier_load(node_source nodes, uint64_t size, frontier *out)
{
    return load_range(nodes, 0, size, out);
}

static bool add_root(node_source nodes, uint64_t first, uint64_t size, hash_list *proof)
{
    frontier range;
    if (!load_range(nodes, first, size, &range))
        return false;
    proof->at[proof->n++] = frontier_head(&range).root;
    return true;
}

/* The largest power of two below `size`, which is at least 2. */
static uint64_t left_size(uint64_t size)
{
    return (uint64_t)1 << (63 - __builtin_clzll(size - 1));
}

/* RFC 6962's PATH, for the leaf `index` among the `size` from `first`. */
static bool path(node_source nodes, uint64_t index, uint64_t first, uint64_t size, hash_list *proof)
{
    if (size == 1)
        return true;
    uint64_t k = left_size(size);
    if (index < k)
        return path(nodes, index, first, k, proof) && add_root(nodes, first + k, size - k, proof);
    return path(nodes, index - k, first + k, size - k, proof) && add_root(nodes, first, k, proof);
}

bool prove_inclusion(node_source nodes, uint64_t index, uint64_t size, hash_list *proof)
{
    proof->n = 0;
    return index < size && path(nodes, index, 0, size, proof);
}

/* RFC 6962's SUBPROOF. The verifier already has the root of an old tree that starts at leaf 0. */
static bool subproof(node_source nodes, uint64_t old, uint64_t first, uint64_t size,
                     hash_list *proof)
{
    if (old == size)
        return first == 0 || add_root(nodes, first, size, proof);
    uint64_t k = left_size(size);
    if (old <= k)
        return subproof(nodes, old, first, k, proof) && add_root(nodes, first + k, size - k, proof);
    return subproof(nodes, old - k, first + k, size - k, proof) && add_root(nodes, first, k, proof);
}

bool prove_consistency(node_source nodes, uint64_t old_size, uint64_t size, hash_list *proof)
{
    proof->n = 0;
    return old_size > 0 && old_size <= size && subproof(nodes, old_size, 0, size, proof);
}

/* A walk from a node up to the root, where `last` numbers the last node of the current level. */
typedef struct {
    uint64_t node, last;
    digest root;
    digest prefix; /* the root of the tree that ends with the starting node */
} climb;

static bool climb_to_root(climb *c, const digest *siblings, size_t n)
{
    size_t used = 0;
    for (; c->last > 0; c->node >>= 1, c->last >>= 1) {
        bool has_left = c->node & 1;
        if (!has_left && c->node == c->last)
            continue;
        if (used == n)
            return false;
        digest sibling = siblings[used++];
        c->root = has_left ? join(sibling, c->root) : join(c->root, sibling);
        if (has_left)
            c->prefix = join(sibling, c->prefix);
    }
    return used == n;
}

bool inclusion_holds(digest leaf, uint64_t index, tree_head head, const hash_list *proof)
{
    climb c = {index, head.size - 1, leaf, leaf};
    return index < head.size && climb_to_root(&c, proof->at, proof->n) &&
           digest_equal(c.root, head.root);
}

bool consistency_holds(tree_head old, tree_head head, const hash_list *proof)
{
    if (old.size == 0 || old.size > head.size)
        return false;
    if (old.size == head.size)
        return proof->n == 0 && digest_equal(old.root, head.root);
    if (proof->n == 0)
        return false;
    /* Start at the old tree's last whole subtree, which the proof leaves out if it is that tree. */
    int level = __builtin_ctzll(old.size);
    size_t given = old.size >> level == 1 ? 0 : 1;
    digest start = given ? proof->at[0] : old.root;
    climb c = {(old.size - 1) >> level, (head.size - 1) >> level, start, start};
    return climb_to_root(&c, proof->at + given, proof->n - given) &&
           digest_equal(c.prefix, old.root) && digest_equal(c.root, head.root);
}
