/* What a receipt says was asked and answered, read from its openings for people to see. It needs no
 * model. A body is read by its dialect, so every dialect gives the same turns. Plain values, which
 * own their members. */
#pragma once

#include "base/mem.h"
#include "request/context.h"

typedef struct {
    buf id, name;
    buf arguments; /* as text, which is JSON unless the call was cut off */
} spoken_call;

/* A message of a conversation, or one choice of an answer. */
typedef struct {
    buf role;    /* "system", "developer", "user", "assistant" or "tool"; "prompt" for plain text */
    buf name;    /* of the speaker, if the request gives one */
    buf call_id; /* the call that a tool's message answers */
    buf content, reasoning;
    VEC(spoken_call) calls;
    buf finish; /* a choice's reason, as the response spells it */
} utterance;

typedef VEC(utterance) utterance_list;

void utterances_free(utterance_list *list);

/* Appends the choices of an `output` opening, in order. An empty opening has none, and nor does one
 * of embeddings or a ranking. */
status answers_read(span output, utterance_list *out, diag *err);

/* Appends an answer as one text: its content, and then a line `name(arguments)` for each call. */
void answer_text(const utterance *answer, buf *out);

/* The part of an answer that a JSON Pointer names: in its content if that is JSON, which may stand
 * in a Markdown fence, or else in the arguments of its first call that has such a part. NULL if
 * there is none. The caller owns it. */
json_t *answer_field(const utterance *answer, const char *pointer);

typedef struct {
    request_context context;
    json_t *body;    /* as it was sent */
    json_t *request; /* as its dialect reads it */
    json_t *output;  /* NULL if there was none */
    /* The messages, or the prompts. A prompt of token ids has them as its text. */
    utterance_list asked;
    utterance_list answers;
} exchange;

/* `output` may be empty. On failure `out` is left empty. */
status exchange_read(span request, span context, span output, exchange *out, diag *err);
void exchange_free(exchange *e); /* the contents */
