#include "text/tokenizer/added.h"

#include "base/json_read.h"
#include "base/unicode/properties.h"

typedef struct {
    int32_t id;
    bool single_word, lstrip, rstrip;
    uint16_t lead; /* bytes that the normalizer put before its spelling; any voice may write them */
} added_token;

/* A trie over bytes. Links are places in `nodes` plus one, so that 0 is none. */
typedef struct {
    uint32_t child, sibling;
    uint8_t byte;
    bool ends_token;
    added_token token;
} trie_node;

struct added_set {
    uint32_t roots[256]; /* by first byte */
    VEC(trie_node) nodes;
};

static trie_node *node_at(const added_set *set, uint32_t link)
{
    return &set->nodes.at[link - 1];
}

static uint32_t sibling_with(const added_set *set, uint32_t link, uint8_t byte)
{
    while (link && node_at(set, link)->byte != byte)
        link = node_at(set, link)->sibling;
    return link;
}

/* Of two tokens that normalize alike, the first is kept. */
static void insert(added_set *set, span text, added_token token)
{
    vec_reserve(&set->nodes, set->nodes.n + text.n); /* so that `children` stays valid */
    uint32_t *children = &set->roots[(uint8_t)text.at[0]];
    for (size_t i = 0; i < text.n; i++) {
        uint32_t link = sibling_with(set, *children, (uint8_t)text.at[i]);
        if (!link) {
            vec_push(&set->nodes, (trie_node){.sibling = *children, .byte = (uint8_t)text.at[i]});
            link = *children = (uint32_t)set->nodes.n;
        }
        trie_node *node = node_at(set, link);
        if (i + 1 == text.n && !node->ends_token) {
            node->ends_token = true;
            node->token = token;
        }
        children = &node->child;
    }
}

typedef struct {
    added_set *set;
    added_token token;
} insertion;

static status insert_piece(void *context, piece p, diag *err)
{
    insertion *new = context;
    if (p.text.n > ADDED_MAX_BYTES || new->set->nodes.n + p.text.n > ADDED_MAX_TOTAL_BYTES)
        return diag_set(err, ERR_BAD_MODEL, "an added token may have %d bytes, and all of them %d",
                        ADDED_MAX_BYTES, ADDED_MAX_TOTAL_BYTES);
    while (p.voices && new->token.lead < p.text.n && p.voices[new->token.lead] == VOICE_CONTROL)
        new->token.lead++;
    insert(new->set, p.text, new->token);
    return OK;
}

static status add_token(const json_t *json, int32_t id, const step_list *normalizer, added_set *raw,
                        added_set *normalized, diag *err)
{
    insertion new = {raw, {.id = id}};
    new.token.single_word = json_is_true(json_member(json, "single_word"));
    new.token.lstrip = json_is_true(json_member(json, "lstrip"));
    new.token.rstrip = json_is_true(json_member(json, "rstrip"));
    piece content = {.text = json_span(json_member(json, "content")), .at_start = true};
    if (!json_is_true(json_member(json, "normalized")))
        return insert_piece(&new, content, err);

    new.set = normalized;
    uint8_t *voices = mem_new(content.text.n + 1, 1); /* VOICE_TEXT, which tells a prefix apart */
    content.voices = voices;
    step_runner runner = {.steps = normalizer, .sink = insert_piece, .context = &new};
    status s = steps_run(&runner, content, err);
    step_runner_free(&runner);
    free(voices);
    return s;
}

status added_sets_new(const json_t *list, const lexicon *words, const step_list *normalizer,
                      added_set **raw, added_set **normalized, diag *err)
{
    *raw = mem_new(1, sizeof **raw);
    *normalized = mem_new(1, sizeof **normalized);
    int32_t next_id = 0;
    for (int32_t id = 0; id < lexicon_size(words); id++)
        next_id += (lexicon_roles(words, id) & TOKEN_IN_MODEL) != 0;

    size_t i;
    const json_t *json;
    json_array_foreach (list, i, json) {
        int32_t id = lexicon_find(words, json_span(json_member(json, "content")), TOKEN_ADDED);
        /* The library numbers new tokens itself, whatever the file says. */
        if (!(lexicon_roles(words, id) & TOKEN_IN_MODEL) && id != next_id++)
            return diag_set(err, ERR_BAD_MODEL, "added_tokens[%zu] has id %d, but the next is %d",
                            i, id, next_id - 1);
        if (add_token(json, id, normalizer, *raw, *normalized, err) != OK)
            return diag_prefix(err, "added_tokens[%zu]", i);
    }
    return OK;
}

void added_set_free(added_set *set)
{
    if (set)
        vec_free(&set->nodes);
    free(set);
}

static bool may_spell(const added_search *search, const added_token *token, size_t start,
                      size_t end)
{
    return piece_voice(search->whole, start + token->lead, end) >= search->least_voices[token->id];
}

/* The longest token that may be spelled from `start` on, or NULL. */
static const added_token *longest_at(const added_search *search, size_t start, size_t *end)
{
    const added_set *set = search->set;
    span text = search->whole.text;
    const added_token *found = NULL;
    uint32_t link = set->roots[(uint8_t)text.at[start]];
    for (size_t at = start + 1; link; at++) {
        const trie_node *node = node_at(set, link);
        if (node->ends_token && may_spell(search, &node->token, start, at)) {
            found = &node->token;
            *end = at;
        }
        link = at < text.n ? sibling_with(set, node->child, (uint8_t)text.at[at]) : 0;
    }
    return found;
}

static bool is_word_character(int32_t c)
{
    return unicode_has(c, UNICODE_STEP_WORD);
}

static bool stands_alone(span text, size_t start, size_t end)
{
    return (start == 0 || !is_word_character(character_previous(text, &start))) &&
           (end == text.n || !is_word_character(character_next(text, &end)));
}

static size_t space_before(span text, size_t start, size_t floor)
{
    for (size_t at = start; at > floor && unicode_is_white_space(character_previous(text, &at));)
        start = at;
    return MAX(start, floor);
}

/* Remembers the run, since tokens that are white space themselves may be found inside it. */
static size_t space_after(added_search *search, size_t end)
{
    span text = search->whole.text;
    end = MAX(end, search->space_end);
    for (size_t at = end; at < text.n && unicode_is_white_space(character_next(text, &at));)
        end = at;
    return search->space_end = end;
}

int32_t added_next(added_search *search, piece *gap)
{
    span text = search->whole.text;
    while (search->set->nodes.n && search->searched < text.n) {
        size_t start = search->searched, end = start + 1;
        const added_token *token = longest_at(search, start, &end);
        search->searched = end;
        if (!token || (token->single_word && !stands_alone(text, start, end)))
            continue;
        if (token->lstrip)
            start = space_before(text, start, search->taken);
        if (token->rstrip)
            end = space_after(search, end);
        if (start >= end) /* the token before has taken all of it */
            continue;
        *gap = piece_part(search->whole, search->taken, MAX(start, search->taken));
        search->start = start;
        search->taken = end;
        return token->id;
    }
    *gap = piece_part(search->whole, search->taken, text.n);
    return -1;
}
