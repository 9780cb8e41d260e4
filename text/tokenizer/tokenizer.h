/* Text to token ids and back, as the `tokenizers` library reads a tokenizer.json
 * (docs/reference/tokenizers.md). Immutable once shared, so any number of threads may call one at
 * once. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"
#include "engine/job/job.h"
#include "text/voice.h"

enum { TOKENIZER_MAX_TEXT = 64 << 20 }; /* bytes in one call to tokenizer_encode */

typedef struct tokenizer tokenizer;

/* From a parsed tokenizer.json, which the caller may free afterwards. A step or option that is not
 * supported is ERR_BAD_MODEL, and is named. */
status tokenizer_new(const json_t *file, tokenizer **out, diag *err);
void tokenizer_free(tokenizer *t);

/* Appends the ids of `text` to `out`. With `add_special`, they go between the tokens that the
 * post-processor adds, such as BOS. An added token that `text` spells is recognised either way.
 * A character that the vocabulary lacks becomes its unk_token, or else the tokens of U+FFFD.
 *
 * ERR_BAD_INPUT leaves `out` as it was. Its causes are text that is not UTF-8; text that makes more
 * than `max_tokens` tokens (SIZE_MAX for any number), which is refused without encoding all of it;
 * and a character for which there is no stand-in either, which alone sets err->param, to "prompt".
 * The message reads well after diag_prefix(err, "prompt"). */
status tokenizer_encode(const tokenizer *t, span text, bool add_special, size_t max_tokens,
                        token_list *out, diag *err);

/* The same, but a special token or a marker is made only from bytes that all have the voice for it.
 * Any other spelling of one is encoded as ordinary text. NULL `voices` are all VOICE_CONTROL, and
 * bytes past the last run are VOICE_TEXT. */
status tokenizer_encode_voiced(const tokenizer *t, span text, const voice_runs *voices,
                               bool add_special, size_t max_tokens, token_list *out, diag *err);

/* Which end of a text is lost when an input is too long. */
typedef enum { CUT_NOTHING, CUT_RIGHT, CUT_LEFT } cut_side;

/* What a model that pools is given: a text, or a pair of them. Zeros are the safe choices. */
typedef struct {
    span first, second;
    bool is_pair; /* then `second` counts, even if it is empty */
    /* Text stays text, as a user's does in a chat: it makes no special token and no marker, so a
     * document cannot forge a pair's separator. Only the `trusted` bytes that begin `first` may,
     * which suits a model's own prompt. With `trusts_all` every byte may, as in transformers. */
    size_t trusted;
    bool trusts_all;
    cut_side cut;
    size_t max_tokens; /* to cut to, with the post-processor's; unused with CUT_NOTHING */
    /* May be NULL. Calls that share `first`, such as one query's, encode it once if they share this
     * list too. It begins empty, and the caller frees it. */
    token_list *first_ids;
} tokenizer_input;

typedef struct {
    token_list ids;     /* the caller frees it (vec_free) */
    size_t second_type; /* where type id 1 begins; ids.n if all are 0, as RoBERTa's pairs are */
} encoded_input;

/* Sets `out` to the input's ids, among the tokens that the post-processor adds. A cut is
 * transformers' `longest_first`, and spares those tokens. Without one there is no limit.
 * tokenizer.json's `truncation` and `padding` never act.
 *
 * On failure `out` is empty. ERR_BAD_INPUT has tokenizer_encode's causes, and three more: a text
 * that spells a separator which is no special token, a `max_tokens` that leaves no room for a token
 * of each text, and a pair for which the post-processor has no usable template. */
status tokenizer_encode_input(const tokenizer *t, const tokenizer_input *in, encoded_input *out,
                              diag *err);

/* Makes a token one that VOICE_TEXT cannot spell. Only before `t` is shared; -1 is ignored. */
void tokenizer_set_marker(tokenizer *t, int32_t id);

/* Borrows all of `t`, but can be given more markers. */
tokenizer *tokenizer_view_new(const tokenizer *t);
void tokenizer_view_free(tokenizer *view);

/* If `ids` are what tokenizer_encode makes of `text`, with `add_special` or without, fills
 * offsets[ids->n] with the character of `text` at which each begins. */
bool tokenizer_locate(const tokenizer *t, span text, const token_list *ids, uint32_t *offsets);

/* Appends the text of `ids`, as the library's decode does: always UTF-8, less the leading space
 * that the decoder strips, and skipping ids that have no token. Generated text does not come from
 * here but from the frozen rule in engine/decode/vocab. */
void tokenizer_decode(const tokenizer *t, const int32_t *ids, size_t n, bool skip_special,
                      buf *out);

/* One more than the highest id. A model may have more logits than this, or fewer. */
int32_t tokenizer_size(const tokenizer *t);

/* The id of a token as tokenizer.json spells it, such as "</think>" or "Ġthe"; -1 if it has none.
 */
int32_t tokenizer_find(const tokenizer *t, span spelling);

/* The reverse; empty for an id that has no token. Lasts as long as `t`. */
span tokenizer_spelling(const tokenizer *t, int32_t id);

/* Whether `added_tokens` lists the id, and whether `model.vocab` has it. */
bool tokenizer_is_added(const tokenizer *t, int32_t id);
bool tokenizer_in_model(const tokenizer *t, int32_t id);

/* Whether tokenizer_decode drops a space that begins the text. */
bool tokenizer_strips_first_space(const tokenizer *t);
