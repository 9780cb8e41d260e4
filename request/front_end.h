/* The front end: what a model brings to making a job and showing its outcome. Immutable, so any
 * thread may use one. */
#pragma once

#include "engine/decode/vocab/vocab.h"
#include "engine/job/job.h"
#include "engine/model/model.h"
#include "request/abilities.h"
#include "text/tokenizer/tokenizer.h"

/* Raise this with any change to the job that a request gives, or the message that an outcome gives:
 * in this folder, the tokenizer, the template interpreter or the grammar compilers. Replay uses it
 * to tell a later fix from tampering. */
enum { FRONT_END_REVISION = 4 };

typedef struct front_end_variants front_end_variants;

typedef struct {
    arch model;
    digest adapter;              /* as a job has it */
    const vocab *vocab;          /* with the tokens that the tokenizer's config adds or changes */
    vocab *own_vocab;            /* that one, if there are any; else NULL */
    respelling_list respellings; /* those tokens, which every job tells the engine of */
    tokenizer *tokenizer;
    chat_template *chat_template;
    json_t *defaults; /* from generation_config.json, as request fields */
    generation_limits generation;
    token_list eos;
    token_list mark_forgers; /* the tokens that have MARK_LEAD among their bytes, rising */
    const think_syntax *think;
    int32_t think_start, think_end; /* both -1 unless the tags of reasoning are tokens */
    pooling_usage usage;
    cut_side cut;  /* the end of a text that a model that pools loses, if it is cut */
    abilities can; /* the template's */
    front_end_variants *variants; /* private */
} front_end;

/* Call it before model_release_text. Borrows `v`, the engine's vocabulary, and keeps nothing of
 * `m`. */
status front_end_open(const model *m, const vocab *v, front_end **out, diag *err);
void front_end_free(front_end *f);

/* The same front end, for jobs that name `adapter`. Free it before `f`. */
front_end *front_end_for_adapter(const front_end *f, digest adapter);

/* The same front end with the chat template `source` in place of the model's; with NULL, `f`. It
 * is made once, and lasts as long as `f`. Fails only where the machine does. */
status front_end_with_template(const front_end *f, const char *source, const front_end **out,
                               diag *err);

/* The model's token that is spelled so, or -1. */
int32_t front_end_token(const front_end *f, const char *spelling);

/* How a turn is parted into messages, or NULL if it is not. */
const channel_syntax *front_end_channels(const front_end *f);

/* Whether the model is known to reason: on a channel, or between tags that are tokens or text. */
bool front_end_reasons(const front_end *f);

/* The context length: the model's own, or `limit` if that is less and not 0. */
int32_t front_end_positions(const front_end *f, int32_t limit);
