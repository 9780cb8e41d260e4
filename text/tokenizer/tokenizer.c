/* Text flows through five stages, each handing pieces to the next as it finds them:
 *
 *   added tokens -> normalizer -> normalized added tokens -> pre-tokenizer -> model
 *
 * Only read_model, run_model and tokenizer_decode know which kind the model is. */
#include "text/tokenizer/tokenizer.h"

#include "base/json_read.h"
#include "base/utf8.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoding.h"
#include "text/tokenizer/frame.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/wordpiece.h"

/* Merging counts places in 32 bits. */
_Static_assert((uint64_t)TOKENIZER_MAX_TEXT * STEPS_MAX_GROWTH * STEPS_MAX_GROWTH < 3ULL << 30,
               "a word fits, with room for prefixes");

struct tokenizer {
    lexicon *words;
    /* The least voice that may spell each token: VOICE_CONTROL if it is special, VOICE_MARKED if it
     * is only a marker, and otherwise VOICE_TEXT. It is all that a view has of its own. */
    uint8_t *least_voices;
    added_set *raw_added, *normalized_added;
    step_list normalizer, pre_tokenizer;
    token_frames frames;
    bpe *bpe; /* one of these three is the model */
    unigram *unigram;
    wordpiece *pieces;
    decoder decoder; /* unused by WordPiece */
};

static uint8_t *least_voices_new(const lexicon *words)
{
    uint8_t *voices = mem_new((size_t)lexicon_size(words), 1);
    for (int32_t id = 0; id < lexicon_size(words); id++)
        voices[id] = lexicon_roles(words, id) & TOKEN_SPECIAL ? VOICE_CONTROL : VOICE_TEXT;
    return voices;
}

static status read_model(tokenizer *t, const json_t *file, diag *err)
{
    const json_t *model = json_member(file, "model");
    bool pieces = spellings_model_is(file, "WordPiece"), merging = spellings_model_is(file, "BPE");
    if (!pieces && !merging && !spellings_model_is(file, "Unigram"))
        return diag_set(err, ERR_BAD_MODEL,
                        "model %.80s is not supported; BPE, Unigram and WordPiece are",
                        spellings_model_type(file));
    TRY(lexicon_new(file, &t->words, err));
    t->least_voices = least_voices_new(t->words);
    if (pieces)
        return wordpiece_new(file, t->words, &t->pieces, err);
    TRY(decoder_read(file, &t->decoder, err));
    token_rights plain = {t->least_voices, VOICE_TEXT};
    return merging ? bpe_new(model, t->words, &t->decoder, plain, &t->bpe, err)
                   : unigram_new(model, t->words, &t->unigram, err);
}

static status read_parts(tokenizer *t, const json_t *file, diag *err)
{
    TRY(read_model(t, file, err));
    TRY(steps_read_normalizer(json_member(file, "normalizer"), &t->normalizer, err));
    TRY(steps_read_pre_tokenizer(json_member(file, "pre_tokenizer"), &t->pre_tokenizer, err));
    TRY(added_sets_new(json_member(file, "added_tokens"), t->words, &t->normalizer, &t->raw_added,
                       &t->normalized_added, err));
    return frames_read(json_member(file, "post_processor"), t->words, &t->frames, err);
}

status tokenizer_new(const json_t *file, tokenizer **out, diag *err)
{
    *out = mem_new(1, sizeof **out);
    if (read_parts(*out, file, err) == OK)
        return OK;
    tokenizer_free(*out);
    *out = NULL;
    return diag_prefix(err, "tokenizer.json");
}

void tokenizer_free(tokenizer *t)
{
    if (!t)
        return;
    lexicon_free(t->words);
    free(t->least_voices);
    added_set_free(t->raw_added);
    added_set_free(t->normalized_added);
    steps_free(&t->normalizer);
    steps_free(&t->pre_tokenizer);
    bpe_free(t->bpe);
    unigram_free(t->unigram);
    free(t->pieces);
    frames_free(&t->frames);
    free(t);
}

/* All that one encoding changes. */
typedef struct {
    const tokenizer *t;
    step_runner normalizer, pre_tokenizer;
    merge_scratch scratch;
    word_tokens word, respelled;
    token_list *out;
    size_t max_tokens, limit; /* the limit is on out->n */
    uint32_t *offsets;        /* [limit], beside `out`; or NULL */
} encoding;

static status too_many_tokens(const encoding *e, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT, "the text has more than %zu tokens", e->max_tokens);
}

static status add_id(encoding *e, int32_t id, uint32_t offset, diag *err)
{
    if (e->out->n == e->limit)
        return too_many_tokens(e, err);
    if (e->offsets)
        e->offsets[e->out->n] = offset;
    vec_push(e->out, id);
    return OK;
}

static uint32_t origin_at(piece p, size_t at)
{
    return p.origins ? p.origins[at] : 0;
}

static status run_model(encoding *e, span word, voice most, word_tokens *out, diag *err)
{
    size_t room = e->limit - e->out->n;
    token_rights rights = {e->t->least_voices, most};
    out->n = 0;
    if (e->t->pieces)
        wordpiece_encode(e->t->pieces, word, rights, out);
    else if (e->t->unigram)
        unigram_encode(e->t->unigram, word, rights, out);
    else
        TRY(bpe_encode(e->t->bpe, word, rights, room, &e->scratch, out, err));
    return out->n <= room ? OK : too_many_tokens(e, err);
}

/* Whether the model's own vocabulary has made a token from a spelling that may not make it. The
 * unknown token, where it stands for something else, is not spelled. */
static bool is_forged(const encoding *e, int32_t id, piece source)
{
    return e->t->least_voices[id] > piece_voice(source, 0, source.text.n) &&
           span_equal(lexicon_spelling(e->t->words, id), source.text);
}

static status add_respelled(encoding *e, piece source, diag *err)
{
    TRY(run_model(e, source.text, piece_voice(source, 0, source.text.n), &e->respelled, err));
    vec_foreach (const word_token, token, &e->respelled)
        TRY(add_id(e, token->id, origin_at(source, 0), err));
    return OK;
}

static status encode_word(void *context, piece word, diag *err)
{
    encoding *e = context;
    /* Only BPE can respell a part of a word: the others' tokens depend on the rest of it. */
    voice most = e->t->bpe ? VOICE_CONTROL : piece_voice(word, 0, word.text.n);
    TRY(run_model(e, word.text, most, &e->word, err));
    size_t at = 0;
    vec_foreach (const word_token, token, &e->word) {
        piece source = piece_part(word, at, at + token->width);
        if (word.voices && is_forged(e, token->id, source))
            TRY(add_respelled(e, source, err));
        else
            TRY(add_id(e, token->id, origin_at(word, at), err));
        at += token->width;
    }
    return OK;
}

/* Adds the tokens of `set` that are in `p`, and sends the gaps between them on to `next`. */
static status cut_added(encoding *e, const added_set *set, piece p, step_runner *next, diag *err)
{
    added_search search = {.set = set, .least_voices = e->t->least_voices, .whole = p};
    for (;;) {
        piece gap;
        int32_t id = added_next(&search, &gap);
        TRY(steps_run(next, gap, err));
        if (id < 0)
            return OK;
        TRY(add_id(e, id, origin_at(p, search.start), err));
    }
}

static status encode_normalized(void *context, piece p, diag *err)
{
    encoding *e = context;
    return cut_added(e, e->t->normalized_added, p, &e->pre_tokenizer, err);
}

static status encode_framed(encoding *e, piece whole, const token_frame *frame, diag *err)
{
    vec_foreach (const int32_t, id, &frame->before)
        TRY(add_id(e, *id, 0, err));
    if (whole.text.n)
        TRY(cut_added(e, e->t->raw_added, whole, &e->normalizer, err));
    uint32_t end = whole.text.n ? origin_at(whole, whole.text.n - 1) + 1 : 0;
    vec_foreach (const int32_t, id, &frame->after)
        TRY(add_id(e, *id, end, err));
    return OK;
}

static status check_text(span text, diag *err)
{
    if (text.n > TOKENIZER_MAX_TEXT)
        return diag_set(err, ERR_BAD_INPUT, "the text has more than %d bytes", TOKENIZER_MAX_TEXT);
    size_t valid = utf8_valid_prefix(text.at, text.n);
    if (valid < text.n)
        return diag_set(err, ERR_BAD_INPUT, "the text is not UTF-8 (byte 0x%02x at offset %zu)",
                        (uint8_t)text.at[valid], valid);
    return OK;
}

/* `e` has its tokenizer, its list, its most tokens and any offsets, and is otherwise zeros. */
static status encode(encoding e, piece whole, bool add_special, diag *err)
{
    const tokenizer *t = e.t;
    size_t start = e.out->n;
    e.normalizer = (step_runner){.steps = &t->normalizer, .sink = encode_normalized, .context = &e};
    e.pre_tokenizer = (step_runner){.steps = &t->pre_tokenizer, .sink = encode_word, .context = &e};
    e.limit = start + MIN(e.max_tokens, SIZE_MAX - start);
    status s = encode_framed(&e, whole, add_special ? &t->frames.single : &(token_frame){0}, err);
    if (s != OK)
        e.out->n = start;
    step_runner_free(&e.normalizer);
    step_runner_free(&e.pre_tokenizer);
    merge_scratch_free(&e.scratch);
    vec_free(&e.word);
    vec_free(&e.respelled);
    return s;
}

/* The caller frees the result. */
static uint8_t *voice_of_each_byte(span text, const voice_runs *runs)
{
    uint8_t *voices = mem_new(text.n + 1, 1);
    size_t at = 0;
    vec_foreach (const voice_run, run, runs) {
        size_t end = MAX(at, MIN(run->end, text.n));
        memset(voices + at, (int)run->voice, end - at);
        at = end;
    }
    return voices;
}

status tokenizer_encode_voiced(const tokenizer *t, span text, const voice_runs *voices,
                               bool add_special, size_t max_tokens, token_list *out, diag *err)
{
    TRY(check_text(text, err));
    uint8_t *each = voices ? voice_of_each_byte(text, voices) : NULL;
    status s = encode((encoding){.t = t, .out = out, .max_tokens = max_tokens},
                      (piece){.text = text, .at_start = true, .voices = each}, add_special, err);
    free(each);
    return s;
}

status tokenizer_encode(const tokenizer *t, span text, bool add_special, size_t max_tokens,
                        token_list *out, diag *err)
{
    return tokenizer_encode_voiced(t, text, NULL, add_special, max_tokens, out, err);
}

static status encode_part(const tokenizer *t, span text, size_t trusted, token_list *out, diag *err)
{
    voice_runs voices = {.at = &(voice_run){trusted, VOICE_CONTROL}, .n = 1};
    return tokenizer_encode_voiced(t, text, &voices, false, SIZE_MAX, out, err);
}

/* A separator that is made of ordinary tokens has no other spelling to give way to. */
static status refuse_separator(const tokenizer *t, const token_list *ids, diag *err)
{
    const token_list *separator = &t->frames.pair.between;
    bool ordinary = separator->n > 0;
    vec_foreach (const int32_t, id, separator)
        ordinary &= t->least_voices[*id] == VOICE_TEXT;
    for (size_t at = 0; ordinary && at + separator->n <= ids->n; at++)
        if (memcmp(ids->at + at, separator->at, separator->n * sizeof *ids->at) == 0)
            return diag_set(err, ERR_BAD_INPUT,
                            "the text spells the separator of a pair, which this tokenizer does "
                            "not list as a special token");
    return OK;
}

static status encode_parts(const tokenizer *t, const tokenizer_input *in, token_list *first,
                           token_list *second, diag *err)
{
    if (!first->n)
        TRY(encode_part(t, in->first, in->trusts_all ? SIZE_MAX : in->trusted, first, err));
    if (!in->is_pair)
        return OK;
    TRY(encode_part(t, in->second, in->trusts_all ? SIZE_MAX : 0, second, err));
    if (in->trusts_all)
        return OK;
    TRY(refuse_separator(t, first, err));
    return refuse_separator(t, second, err);
}

status tokenizer_encode_input(const tokenizer *t, const tokenizer_input *in, encoded_input *out,
                              diag *err)
{
    token_list own_first = {0}, second = {0}, *first = in->first_ids ? in->first_ids : &own_first;
    const token_frame *frame = in->is_pair ? &t->frames.pair : &t->frames.single;
    *out = (encoded_input){0};
    status s = encode_parts(t, in, first, &second, err);
    if (s == OK)
        s = frame_input(frame, in, first, &second, out, err);
    vec_free(&own_first);
    vec_free(&second);
    return s;
}

static bool locate_in(const tokenizer *t, piece whole, bool add_special, const token_list *ids,
                      uint32_t *offsets)
{
    token_list again = {0};
    diag ignored;
    encoding e = {.t = t, .out = &again, .max_tokens = ids->n, .offsets = offsets};
    bool same = encode(e, whole, add_special, &ignored) == OK && again.n == ids->n &&
                (!again.n || memcmp(again.at, ids->at, again.n * sizeof *again.at) == 0);
    vec_free(&again);
    return same;
}

bool tokenizer_locate(const tokenizer *t, span text, const token_list *ids, uint32_t *offsets)
{
    diag ignored;
    if (check_text(text, &ignored) != OK)
        return false;
    uint32_t *origins = mem_new(text.n + 1, sizeof *origins);
    for (size_t at = 1; at < text.n; at++)
        origins[at] = origins[at - 1] + ((text.at[at] & 0xc0) != 0x80);
    piece whole = {.text = text, .at_start = true, .origins = origins};
    bool found =
        locate_in(t, whole, true, ids, offsets) || locate_in(t, whole, false, ids, offsets);
    free(origins);
    return found;
}

void tokenizer_set_marker(tokenizer *t, int32_t id)
{
    if (lexicon_roles(t->words, id))
        t->least_voices[id] = MAX(t->least_voices[id], VOICE_MARKED);
}

tokenizer *tokenizer_view_new(const tokenizer *t)
{
    tokenizer *view = mem_copy(t, sizeof *t);
    view->least_voices = mem_copy(t->least_voices, (size_t)lexicon_size(t->words));
    return view;
}

void tokenizer_view_free(tokenizer *view)
{
    free(view->least_voices);
    free(view);
}

void tokenizer_decode(const tokenizer *t, const int32_t *ids, size_t n, bool skip_special, buf *out)
{
    token_list kept = {0};
    for (size_t i = 0; i < n; i++) {
        unsigned roles = lexicon_roles(t->words, ids[i]);
        if (roles && !(skip_special && roles & TOKEN_SPECIAL))
            vec_push(&kept, ids[i]);
    }
    if (t->pieces)
        wordpiece_decode(t->pieces, kept.at, kept.n, out);
    else
        decode_ids(&t->decoder, t->words, kept.at, kept.n, out);
    vec_free(&kept);
}

int32_t tokenizer_size(const tokenizer *t)
{
    return lexicon_size(t->words);
}

int32_t tokenizer_find(const tokenizer *t, span spelling)
{
    return lexicon_find(t->words, spelling, TOKEN_IN_MODEL | TOKEN_ADDED);
}

span tokenizer_spelling(const tokenizer *t, int32_t id)
{
    return lexicon_spelling(t->words, id);
}

bool tokenizer_is_added(const tokenizer *t, int32_t id)
{
    return lexicon_roles(t->words, id) & TOKEN_ADDED;
}

bool tokenizer_in_model(const tokenizer *t, int32_t id)
{
    return lexicon_roles(t->words, id) & TOKEN_IN_MODEL;
}

bool tokenizer_strips_first_space(const tokenizer *t)
{
    return t->decoder.strips_first_space || t->decoder.drops_first_marks;
}
