#include "text/tokenizer/bpe.h"

#include <stdio.h>

#include "base/json_read.h"
#include "base/unicode/characters.h"

enum { QUICK_CHARACTERS = 0x180 }; /* covers ASCII and the byte-level alphabet */

/* An id is -1 where the model has no such token. */
struct bpe {
    const lexicon *words;
    const decoder *decoder;
    merges *merges;
    int32_t character_ids[QUICK_CHARACTERS];
    int32_t byte_ids[256]; /* of <0x00> to <0xFF>, with byte_fallback */
    int32_t unknown;
    word_tokens stand_in; /* of U+FFFD; none if the model cannot spell it */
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
    for (int c = 0; c < QUICK_CHARACTERS; c++)
        model->character_ids[c] = find(model, character_spell(c, text));
    for (unsigned byte = 0; byte < COUNT_OF(model->byte_ids); byte++) {
        snprintf(text, sizeof text, "<0x%02X>", byte);
        model->byte_ids[byte] = byte_fallback ? find(model, span_of(text)) : -1;
    }
}

static void find_stand_in(bpe *model, token_rights plain)
{
    span replacement = span_of("\xef\xbf\xbd");
    buf spelled = {0};
    if (model->decoder->byte_level)
        byte_level_spell(replacement, &spelled);
    else
        buf_add_span(&spelled, replacement);
    merge_scratch scratch = {0};
    word_tokens tokens = {0};
    diag ignored;
    if (bpe_encode(model, buf_span(&spelled), plain, SIZE_MAX, &scratch, &tokens, &ignored) == OK)
        model->stand_in = tokens;
    else
        vec_free(&tokens);
    merge_scratch_free(&scratch);
    buf_free(&spelled);
}

status bpe_new(const json_t *json, const lexicon *words, const decoder *d, token_rights plain,
               bpe **out, diag *err)
{
    bpe *model = *out = mem_new(1, sizeof *model);
    TRY(check_options(json, err));
    model->words = words;
    model->decoder = d;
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
    TRY(merges_new(json_member(json, "merges"), words, &model->merges, err));
    find_stand_in(model, plain);
    return OK;
}

void bpe_free(bpe *model)
{
    if (!model)
        return;
    merges_free(model->merges);
    vec_free(&model->stand_in);
    free(model);
}

/* A word on its way into `out`. Its symbols are merged one run at a time, a run ending where no
 * merge can reach across. SentencePiece files make the whole text one word, so this is what keeps
 * their queue short, and what lets them stop at the limit. */
typedef struct {
    const bpe *model;
    token_rights rights;
    merge_scratch *scratch;
    word_tokens *out;
    size_t run;       /* where the symbols that are not merged yet begin */
    uint32_t unknown; /* the width of an unknown token that is held back, to fuse with the next */
} word_state;

static void merge_run(word_state *w)
{
    word_tokens *out = w->out;
    if (out->n > w->run)
        w->run += merges_apply(w->model->merges, out->at + w->run, out->n - w->run, w->rights,
                               w->scratch);
    out->n = w->run;
}

static void add_symbol(word_state *w, int32_t id, size_t width)
{
    word_tokens *out = w->out;
    if (out->n > w->run && !merges_may_join(w->model->merges, out->at[out->n - 1].id, id))
        merge_run(w);
    vec_push(out, (word_token){id, (uint32_t)width});
}

static void settle_unknown(word_state *w)
{
    if (w->unknown)
        add_symbol(w, w->model->unknown, w->unknown);
    w->unknown = 0;
}

static bool add_as_bytes(word_state *w, span character)
{
    for (size_t i = 0; i < character.n; i++)
        if (!may_make(w->rights, w->model->byte_ids[(uint8_t)character.at[i]]))
            return false;
    for (size_t i = 0; i < character.n; i++)
        add_symbol(w, w->model->byte_ids[(uint8_t)character.at[i]], 1);
    return true;
}

static status refuse(const bpe *model, span character, diag *err)
{
    buf bytes = {0};
    decoder_add_bytes(&(decoder){.byte_level = model->decoder->byte_level}, character, &bytes);
    if (bytes.n == 1)
        diag_field(err, "prompt", "this model has no token for the byte 0x%02x; remove it",
                   (uint8_t)bytes.at[0]);
    else
        diag_field(err, "prompt", "this model has no token for the character U+%04X; remove it",
                   (unsigned)character_next(character, &(size_t){0}));
    buf_free(&bytes);
    return ERR_BAD_INPUT;
}

/* The library would drop the character, and so join its neighbours. */
static status add_stand_in(word_state *w, span character, diag *err)
{
    const word_tokens *tokens = &w->model->stand_in;
    if (!tokens->n)
        return refuse(w->model, character, err);
    merge_run(w);
    for (size_t i = 0; i < tokens->n; i++) {
        if (!may_make(w->rights, tokens->at[i].id))
            return refuse(w->model, character, err);
        vec_push(w->out,
                 (word_token){tokens->at[i].id, i + 1 < tokens->n ? 0 : (uint32_t)character.n});
    }
    w->run = w->out->n;
    return OK;
}

/* As in the library, fallback bytes overtake an unknown token that is held back. */
static status add_character(word_state *w, int32_t c, span character, diag *err)
{
    const bpe *model = w->model;
    int32_t id = c < QUICK_CHARACTERS ? model->character_ids[c] : find(model, character);
    if (may_make(w->rights, id)) {
        settle_unknown(w);
        add_symbol(w, id, character.n);
    } else if (!add_as_bytes(w, character)) {
        if (!may_make(w->rights, model->unknown))
            return add_stand_in(w, character, err);
        if (!model->fuse_unknown)
            settle_unknown(w);
        w->unknown += (uint32_t)character.n;
    }
    return OK;
}

status bpe_encode(const bpe *model, span word, token_rights rights, size_t limit,
                  merge_scratch *scratch, word_tokens *out, diag *err)
{
    word_state w = {
        .model = model, .rights = rights, .scratch = scratch, .out = out, .run = out->n};
    int32_t whole = model->ignore_merges && word.n <= model->longest ? find(model, word) : -1;
    if (may_make(rights, whole)) {
        vec_push(out, (word_token){whole, (uint32_t)word.n});
        return OK;
    }
    for (size_t at = 0; at < word.n;) {
        size_t start = at;
        int32_t c = character_next(word, &at);
        TRY(add_character(&w, c, span_between(word, start, at), err));
        if (out->n > limit && w.run + (out->n - w.run) / model->longest > limit)
            return OK;
    }
    settle_unknown(&w);
    merge_run(&w);
    return OK;
}
