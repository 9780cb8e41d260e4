#include "engine/decode/grammar/trie.h"

#include "base/unicode/characters.h"
#include "base/utf8.h"

/* U+2028 and U+2029 are left out because a regular expression's "." leaves them out. */
const char_range plain_chars[TRIE_PLAIN_RANGES] = {
    {' ', '"' - 1},
    {'"' + 1, '\\' - 1},
    {'\\' + 1, 0x2027},
    {0x202a, FIRST_SURROGATE - 1},
    {LAST_SURROGATE + 1, LAST_CHAR},
};

typedef struct {
    span bytes;
    int32_t id;
} token;

typedef VEC(token) token_set;

static bool is_plain(int32_t c)
{
    for (size_t i = 0; i < TRIE_PLAIN_RANGES; i++)
        if (c >= (int32_t)plain_chars[i].low && c <= (int32_t)plain_chars[i].high)
            return true;
    return false;
}

/* The length in characters, or SIZE_MAX unless all are plain. */
static size_t plain_length(span bytes)
{
    size_t length = 0;
    for (; bytes.n; length++) {
        int32_t c;
        size_t n = character_read(bytes, &c);
        if (!n) /* any unfinished character can still become a plain one */
            return utf8_is_unfinished(bytes) ? length + 1 : SIZE_MAX;
        if (!is_plain(c))
            return SIZE_MAX;
        bytes = (span){bytes.at + n, bytes.n - n};
    }
    return length;
}

static int compare_tokens(const void *left, const void *right)
{
    const token *a = left, *b = right;
    int order = span_compare(a->bytes, b->bytes);
    return order ? order : a->id < b->id ? -1 : 1;
}

/* The tokens that a grammar can allow, sorted, each spelling once. */
static token_set distinct_tokens(const vocab *v, token_index *index)
{
    token_set tokens = {0};
    vec_reserve(&tokens, (size_t)vocab_size(v) + 1);
    for (int32_t id = 0; id < vocab_size(v); id++)
        if (vocab_bytes(v, id).n && !vocab_is_special(v, id))
            vec_push(&tokens, (token){vocab_bytes(v, id), id});
    qsort(tokens.at, tokens.n, sizeof *tokens.at, compare_tokens);
    size_t kept = 0;
    for (size_t i = 0; i < tokens.n; i++) {
        index->longest = MAX(index->longest, tokens.at[i].bytes.n);
        if (kept && span_equal(tokens.at[kept - 1].bytes, tokens.at[i].bytes))
            vec_push(&index->twins, (token_twin){tokens.at[i].id, tokens.at[kept - 1].id});
        else
            tokens.at[kept++] = tokens.at[i];
    }
    tokens.n = kept;
    return tokens;
}

/* A node whose children are still to be made from the tokens below it. */
typedef struct {
    size_t node, depth, first, end;
} subtree;

static trie trie_of(const token_set *tokens)
{
    trie t = {0};
    VEC(subtree) todo = {0};
    vec_push(&t, (trie_node){.token = -1});
    vec_push(&todo, (subtree){.end = tokens->n});
    while (todo.n) {
        subtree s = todo.at[--todo.n];
        if (s.first < s.end && tokens->at[s.first].bytes.n == s.depth)
            t.at[s.node].token = tokens->at[s.first++].id;
        t.at[s.node].first_child = (uint32_t)t.n;
        for (size_t end = s.first; s.first < s.end; s.first = end) {
            char byte = tokens->at[s.first].bytes.at[s.depth];
            while (end < s.end && tokens->at[end].bytes.at[s.depth] == byte)
                end++;
            vec_push(&todo, (subtree){t.n, s.depth + 1, s.first, end});
            vec_push(&t, (trie_node){.token = -1, .byte = (uint8_t)byte});
            t.at[s.node].n_children++;
        }
    }
    vec_free(&todo);
    return t;
}

/* Moves the plain tokens out of `tokens`, into the ready masks. */
static void take_plain_tokens(token_index *index, token_set *tokens)
{
    size_t words = index->words, kept = 0;
    index->longest_plain = MIN(index->longest, (size_t)TRIE_LONGEST_PLAIN);
    index->plain_masks = mem_new((index->longest_plain + 1) * words + 1, sizeof(uint32_t));
    for (size_t i = 0; i < tokens->n; i++) {
        token t = tokens->at[i];
        size_t length = plain_length(t.bytes);
        if (length <= index->longest_plain)
            index->plain_masks[length * words + (size_t)t.id / 32] |= 1u << t.id % 32;
        else
            tokens->at[kept++] = t;
    }
    tokens->n = kept;
    for (size_t i = 0; i < index->longest_plain * words; i++)
        index->plain_masks[i + words] |= index->plain_masks[i];
}

token_index *token_index_new(const vocab *v)
{
    token_index *index = mem_new(1, sizeof *index);
    index->words = CEIL_DIV((size_t)vocab_size(v), 32);
    token_set tokens = distinct_tokens(v, index);
    index->all = trie_of(&tokens);
    take_plain_tokens(index, &tokens);
    index->not_plain = trie_of(&tokens);
    vec_free(&tokens);
    return index;
}

void token_index_free(token_index *index)
{
    if (!index)
        return;
    vec_free(&index->all);
    vec_free(&index->not_plain);
    vec_free(&index->twins);
    free(index->plain_masks);
    free(index);
}

int32_t token_index_longest(const token_index *index, span bytes)
{
    int32_t longest = -1;
    const trie_node *node = index->all.at;
    for (size_t i = 0; i < bytes.n; i++) {
        const trie_node *child = index->all.at + node->first_child, *end = child + node->n_children;
        while (child < end && child->byte != (uint8_t)bytes.at[i])
            child++;
        if (child == end)
            break;
        node = child;
        if (node->token >= 0)
            longest = node->token;
    }
    return longest;
}
