#include "text/tokenizer/lexicon.h"

#include <xxhash.h>

#include "base/clock.h"

/* A slot holds an id plus one in its low bits, or 0. Its high bits are those of the spelling's
 * hash, which spares most probes a look at the spelling. */
enum { SLOT_ID_MASK = 2 * SPELLINGS_MAX_IDS - 1 };

struct lexicon {
    int32_t size;
    buf text;         /* every spelling, in order of id */
    uint32_t *starts; /* [size + 1], into `text` */
    uint8_t *roles;   /* [size] */
    table_shape shape;
    uint32_t *slots;
};

table_shape table_shape_for(size_t entries)
{
    size_t slots = 8;
    while (slots < entries + entries / 2)
        slots *= 2;
    return (table_shape){slots - 1, (uint64_t)(clock_seconds() * 1e9)};
}

static int32_t id_in_slot(uint32_t slot)
{
    return (int32_t)(slot & SLOT_ID_MASK) - 1;
}

/* The slot that holds `spelling`, or the empty one where it belongs. */
static uint32_t *slot_for(const lexicon *words, span spelling, uint32_t *tag)
{
    uint64_t hash = XXH3_64bits_withSeed(spelling.at, spelling.n, words->shape.seed);
    *tag = (uint32_t)(hash >> 32) & ~(uint32_t)SLOT_ID_MASK;
    for (;; hash++) {
        uint32_t *slot = &words->slots[hash & words->shape.mask];
        if (!*slot || ((*slot ^ *tag) <= SLOT_ID_MASK &&
                       span_equal(lexicon_spelling(words, id_in_slot(*slot)), spelling)))
            return slot;
    }
}

static status fill(lexicon *words, const spelling_list *tokens, diag *err)
{
    words->size = (int32_t)tokens->n;
    words->starts = mem_new(tokens->n + 1, sizeof *words->starts);
    words->roles = mem_new(tokens->n, sizeof *words->roles);
    words->shape = table_shape_for(tokens->n);
    words->slots = mem_new(words->shape.mask + 1, sizeof *words->slots);
    for (int32_t id = 0; id < words->size; id++) {
        span spelling = listed_spelling(tokens->at[id]);
        buf_add_span(&words->text, spelling);
        words->starts[id + 1] = (uint32_t)words->text.n;
        if (!(words->roles[id] = tokens->at[id].roles))
            continue;
        uint32_t tag, *slot = slot_for(words, spelling, &tag);
        if (*slot)
            return diag_set(err, ERR_BAD_MODEL, "token \"%.80s\" has two ids, %d and %d",
                            spelling.at, id_in_slot(*slot), id);
        *slot = tag | (uint32_t)(id + 1);
    }
    return OK;
}

status lexicon_new(const json_t *file, lexicon **out, diag *err)
{
    *out = mem_new(1, sizeof **out);
    spelling_list tokens = {0};
    status s = spellings_read(file, &tokens, err);
    if (s == OK)
        s = fill(*out, &tokens, err);
    vec_free(&tokens);
    return s;
}

void lexicon_free(lexicon *words)
{
    if (!words)
        return;
    buf_free(&words->text);
    free(words->starts);
    free(words->roles);
    free(words->slots);
    free(words);
}

int32_t lexicon_size(const lexicon *words)
{
    return words->size;
}

span lexicon_spelling(const lexicon *words, int32_t id)
{
    if (id < 0 || id >= words->size)
        return span_of("");
    return (span){words->text.at + words->starts[id], words->starts[id + 1] - words->starts[id]};
}

unsigned lexicon_roles(const lexicon *words, int32_t id)
{
    return 0 <= id && id < words->size ? words->roles[id] : 0;
}

int32_t lexicon_find(const lexicon *words, span spelling, unsigned roles)
{
    uint32_t tag;
    int32_t id = id_in_slot(*slot_for(words, spelling, &tag));
    return lexicon_roles(words, id) & roles ? id : -1;
}
