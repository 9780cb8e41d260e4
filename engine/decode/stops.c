#include "engine/decode/stops.h"

#include "base/mem.h"

/* A prefix of some stop string. Node 0 is the empty one, and no node's child. */
typedef struct {
    int32_t child, sibling;
    int32_t fallback; /* its longest proper suffix that is a node too */
    int32_t found, depth;
    uint8_t byte;
} node;

struct stop_matcher {
    VEC(node) nodes;
};

static int32_t child_of(const stop_matcher *m, int32_t parent, uint8_t byte)
{
    int32_t child = m->nodes.at[parent].child;
    while (child && m->nodes.at[child].byte != byte)
        child = m->nodes.at[child].sibling;
    return child;
}

int32_t stop_advance(const stop_matcher *m, int32_t state, uint8_t byte)
{
    int32_t next;
    while (!(next = child_of(m, state, byte)) && state)
        state = m->nodes.at[state].fallback;
    return next;
}

static void insert(stop_matcher *m, const buf *string, int32_t index)
{
    int32_t at = 0;
    for (size_t i = 0; i < string->n; i++) {
        uint8_t byte = (uint8_t)string->at[i];
        int32_t next = child_of(m, at, byte);
        if (!next) {
            next = (int32_t)m->nodes.n;
            vec_push(&m->nodes, (node){.sibling = m->nodes.at[at].child,
                                       .found = -1,
                                       .depth = (int32_t)i + 1,
                                       .byte = byte});
            m->nodes.at[at].child = next;
        }
        at = next;
    }
    if (m->nodes.at[at].found < 0)
        m->nodes.at[at].found = index;
}

/* Shallow nodes first, since a fallback is always shallower. */
static void link_fallbacks(stop_matcher *m)
{
    node *nodes = m->nodes.at;
    int32_t *queue = mem_new(m->nodes.n, sizeof *queue);
    for (size_t head = 0, tail = 1; head < tail; head++) {
        int32_t parent = queue[head];
        for (int32_t child = nodes[parent].child; child; child = nodes[child].sibling) {
            node *n = &nodes[child];
            n->fallback = parent ? stop_advance(m, nodes[parent].fallback, n->byte) : 0;
            if (n->found < 0)
                n->found = nodes[n->fallback].found;
            queue[tail++] = child;
        }
    }
    free(queue);
}

stop_matcher *stop_matcher_new(const buf *strings, size_t n)
{
    stop_matcher *m = mem_new(1, sizeof *m);
    vec_push(&m->nodes, (node){.found = -1});
    for (size_t i = 0; i < n; i++)
        insert(m, &strings[i], (int32_t)i);
    link_fallbacks(m);
    return m;
}

void stop_matcher_free(stop_matcher *m)
{
    if (m)
        vec_free(&m->nodes);
    free(m);
}

int32_t stop_found(const stop_matcher *m, int32_t state)
{
    return m->nodes.at[state].found;
}

size_t stop_pending(const stop_matcher *m, int32_t state)
{
    return (size_t)m->nodes.at[state].depth;
}
