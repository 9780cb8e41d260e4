#include "pipeline/text/tokenizer/bpe.h"

#include <stdio.h>

#include "base/json_read.h"
#include "pipeline/text/characters.h"

enum { QUICK_CHARACTERS = 0x180 }; /* covers ASCII and the byte-level alphabet */

/* An id is -1 where the model has no such token. */
struct bpe {
    const lexicon *words;
    merges *merges;
    int32_t character_ids[QUICK_CHARACTERS];
    int32_t byte_ids[256]; /* of <0x00> to <0xFF>, with byte_fallback */
    int32_t unknown;
    bool fuse_unknown, ignore_merges;
    size_t longest; /* the bytes of the longest spelling, so no token is made of more symbols */
};

static int32_t find(const bpe *model, span spelling)
{
    return lexicon_find(model->words, spelling, TOKEN_IN_MODEL);
}

static status check_options(const json_t *json, diag *err)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (json_span(json_member(json, affixes[i])).n)
            return diag_set(err, ERR_BAD_MODEL, "model.%s is not supported", affixes[i]);
    if (json_number_value(json_member(json, "dropout")) != 0)
        return diag_set(err, ERR_BAD_MODEL, "model.dropout is not supported");
    return OK;
}

static void find_single_tokens(bpe *model, bool byte_fallback)
{
    char text[8];
    for (int c = 0; c < QUICK_CHARACTERS; c++) {
        size_t n = (size_t)utf8proc_encode_char(c, (uint8_t *)text);
        model->character_ids[c] = find(model, (span){text, n});
    }
    for (unsigned byte = 0; byte < COUNT_OF(model->byte_ids); byte++) {
        snprintf(text, sizeof text, "<0x%02X>", byte);
        model->byte_ids[byte] = byte_fallback ? find(model, span_of(text)) : -1;
    }
}

status bpe_new(const json_t *json, const lexicon *words, bpe **out, diag *err)
{
    bpe *model = *out = mem_new(1, sizeof *model);
    TRY(check_options(json, err));
    model->words = words;
    model->fuse_unknown = json_is_true(json_member(json, "fuse_unk"));
    model->ignore_merges = json_is_true(json_member(json, "ignore_merges"));
    find_single_tokens(model, json_is_true(json_member(json, "byte_fallback")));
    model->longest = 1;
    for (int32_t id = 0; id < lexicon_size(words); id++)
        model->longest = MAX(model->longest, lexicon_spelling(words, id).n);

    const char *unknown = json_member_text(json, "unk_token");
    model->unknown = unknown ? find(model, span_of(unknown)) : -1;
    if (unknown && model->unknown < 0)
        return diag_set(err, ERR_BAD_MODEL, "model.unk_token \"%.80s\" is not in model.vocab",
                        unknown);
    return merges_new(json_member(json, "merges"), words, &model->merges, err);
}

void bpe_free(bpe *model)
{
    if (!model)
        return;
    merges_free(model->merges);
    free(model);
}

/* A word on its way into `out`. Its symbols are merged one run at a time, a run ending where no
 * merge can reach across. SentencePiece files make the whole text one word, so this is what keeps
 * their queue short, and what lets them stop at the limit. */
typedef struct {
    const bpe *model;
    merge_scratch *scratch;
    token_list *out;
    size_t run;        /* where the symbols that are not merged yet begin */
    bool owes_unknown; /* held back, to be fused with the next */
} word_state;

static void merge_run(word_state *w)
{
    token_list *out = w->out;
    if (out->n > w->run)
        w->run += merges_apply(w->model->merges, out->at + w->run, out->n - w->run, w->scratch);
    out->n = w->run;
}

static void add_symbol(word_state *w, int32_t id)
{
    token_list *out = w->out;
    if (out->n > w->run && !merges_may_join(w->model->merges, out->at[out->n - 1], id))
        merge_run(w);
    vec_push(out, id);
}

static void settle_unknown(word_state *w)
{
    if (w->owes_unknown)
        add_symbol(w, w->model->unknown);
    w->owes_unknown = false;
}

static bool add_as_bytes(word_state *w, span character)
{
    for (size_t i = 0; i < character.n; i++)
        if (w->model->byte_ids[(uint8_t)character.at[i]] < 0)
            return false;
    for (size_t i = 0; i < character.n; i++)
        add_symbol(w, w->model->byte_ids[(uint8_t)character.at[i]]);
    return true;
}

/* As in the library, a character with no token, no bytes and no unk_token is dropped, and its
 * neighbours may merge; and fallback bytes overtake an unknown token that is held back. */
static void add_character(word_state *w, int32_t c, span character)
{
    const bpe *model = w->model;
    int32_t id = c < QUICK_CHARACTERS ? model->character_ids[c] : find(model, character);
    if (id >= 0) {
        settle_unknown(w);
        add_symbol(w, id);
    } else if (!add_as_bytes(w, character) && model->unknown >= 0) {
        if (!model->fuse_unknown)
            settle_unknown(w);
        w->owes_unknown = true;
    }
}

bool bpe_encode(const bpe *model, span word, size_t limit, merge_scratch *scratch, token_list *out)
{
    int32_t whole = model->ignore_merges && word.n <= model->longest ? find(model, word) : -1;
    if (whole >= 0) {
        vec_push(out, whole);
        return out->n <= limit;
    }
    word_state w = {.model = model, .scratch = scratch, .out = out, .run = out->n};
    for (size_t at = 0; at < word.n;) {
        size_t start = at;
        int32_t c = character_next(word, &at);
        add_character(&w, c, span_between(word, start, at));
        if (out->n > limit && w.run + (out->n - w.run) / model->longest > limit)
            return false;
    }
    settle_unknown(&w);
    merge_run(&w);
    return out->n <= limit;
}
