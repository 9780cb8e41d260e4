/* Text flows through five stages, each handing pieces to the next as it finds them:
 *
 *   added tokens -> normalizer -> normalized added tokens -> pre-tokenizer -> model
 *
 * Only read_model, encode_word and tokenizer_decode know which kind the model is. */
#include "pipeline/text/tokenizer/tokenizer.h"

#include <stdio.h>

#include "base/json_read.h"
#include "base/utf8.h"
#include "pipeline/text/tokenizer/added.h"
#include "pipeline/text/tokenizer/bpe.h"
#include "pipeline/text/tokenizer/detokenize.h"
#include "pipeline/text/tokenizer/frame.h"
#include "pipeline/text/tokenizer/wordpiece.h"

/* Merging counts places in 32 bits. */
_Static_assert((uint64_t)TOKENIZER_MAX_TEXT * STEPS_MAX_GROWTH * STEPS_MAX_GROWTH < 3ULL << 30,
               "a word fits, with room for prefixes");

struct tokenizer {
    lexicon *words;
    added_set *raw_added, *normalized_added;
    step_list normalizer, pre_tokenizer;
    token_frame frame;
    bpe *model; /* with `decoder`; or else `pieces` */
    decoder decoder;
    wordpiece *pieces;
};

static status read_model(tokenizer *t, const json_t *file, diag *err)
{
    const json_t *model = json_member(file, "model");
    const char *type = json_member_text(model, "type"); /* the oldest files have none */
    bool pieces = type && strcmp(type, "WordPiece") == 0;
    if (type && !pieces && strcmp(type, "BPE") != 0)
        return diag_set(err, ERR_BAD_MODEL, "model %.80s is not supported; BPE and WordPiece are",
                        type);
    TRY(lexicon_new(file, &t->words, err));
    if (pieces)
        return wordpiece_new(file, t->words, &t->pieces, err);
    TRY(bpe_new(model, t->words, &t->model, err));
    return decoder_read(file, &t->decoder, err);
}

static status read_parts(tokenizer *t, const json_t *file, diag *err)
{
    TRY(read_model(t, file, err));
    TRY(steps_read_normalizer(json_member(file, "normalizer"), &t->normalizer, err));
    TRY(steps_read_pre_tokenizer(json_member(file, "pre_tokenizer"), &t->pre_tokenizer, err));
    TRY(added_sets_new(json_member(file, "added_tokens"), t->words, &t->normalizer, &t->raw_added,
                       &t->normalized_added, err));
    return frame_read(json_member(file, "post_processor"), t->words, &t->frame, err);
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
    added_set_free(t->raw_added);
    added_set_free(t->normalized_added);
    steps_free(&t->normalizer);
    steps_free(&t->pre_tokenizer);
    bpe_free(t->model);
    wordpiece_free(t->pieces);
    frame_free(&t->frame);
    free(t);
}

/* All that one call to tokenizer_encode changes. */
typedef struct {
    const tokenizer *t;
    step_runner normalizer, pre_tokenizer;
    merge_scratch scratch;
    token_list *out;
    size_t max_tokens, limit; /* the limit is on out->n */
} encoding;

static status too_many_tokens(const encoding *e, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT, "the text has more than %zu tokens", e->max_tokens);
}

static status add_ids(encoding *e, const int32_t *ids, size_t n, diag *err)
{
    vec_append(e->out, ids, n);
    return e->out->n <= e->limit ? OK : too_many_tokens(e, err);
}

static status encode_word(void *context, piece word, diag *err)
{
    encoding *e = context;
    if (e->t->pieces) {
        wordpiece_encode(e->t->pieces, word.text, e->out);
        return e->out->n <= e->limit ? OK : too_many_tokens(e, err);
    }
    bool fits = bpe_encode(e->t->model, word.text, e->limit, &e->scratch, e->out);
    return fits ? OK : too_many_tokens(e, err);
}

/* Adds the tokens of `set` that are in `p`, and sends the gaps between them on to `next`. */
static status cut_added(encoding *e, const added_set *set, piece p, step_runner *next, diag *err)
{
    added_search search = {.set = set, .whole = p};
    for (;;) {
        piece gap;
        int32_t id = added_next(&search, &gap);
        TRY(steps_run(next, gap, err));
        if (id < 0)
            return OK;
        TRY(add_ids(e, &id, 1, err));
    }
}

static status encode_normalized(void *context, piece p, diag *err)
{
    encoding *e = context;
    return cut_added(e, e->t->normalized_added, p, &e->pre_tokenizer, err);
}

static status encode_framed(encoding *e, span text, const token_frame *frame, diag *err)
{
    TRY(add_ids(e, frame->before.at, frame->before.n, err));
    if (text.n)
        TRY(cut_added(e, e->t->raw_added, (piece){text, true}, &e->normalizer, err));
    return add_ids(e, frame->after.at, frame->after.n, err);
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

status tokenizer_encode(const tokenizer *t, span text, bool add_special, size_t max_tokens,
                        token_list *out, diag *err)
{
    TRY(check_text(text, err));
    size_t start = out->n;
    encoding e = {
        .t = t,
        .normalizer = {.steps = &t->normalizer, .sink = encode_normalized, .context = &e},
        .pre_tokenizer = {.steps = &t->pre_tokenizer, .sink = encode_word, .context = &e},
        .out = out,
        .max_tokens = max_tokens,
        .limit = start + MIN(max_tokens, SIZE_MAX - start),
    };
    status s = encode_framed(&e, text, add_special ? &t->frame : &(token_frame){0}, err);
    if (s != OK)
        out->n = start;
    step_runner_free(&e.normalizer);
    step_runner_free(&e.pre_tokenizer);
    merge_scratch_free(&e.scratch);
    return s;
}

void tokenizer_decode(const tokenizer *t, const int32_t *ids, size_t n, bool skip_special, buf *out)
{
    if (t->pieces)
        wordpiece_decode(t->pieces, ids, n, skip_special, out);
    else
        detokenize(t->words, &t->decoder, ids, n, skip_special, out);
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

tokenizer_versions tokenizer_library_versions(void)
{
    tokenizer_versions v = {0};
    pattern_versions(v.pcre2, v.pcre2_unicode);
    snprintf(v.utf8proc, sizeof v.utf8proc, "%s", utf8proc_version());
    snprintf(v.utf8proc_unicode, sizeof v.utf8proc_unicode, "%s", utf8proc_unicode_version());
    return v;
}
