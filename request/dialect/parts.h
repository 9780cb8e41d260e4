/* For a dialect that shows one choice as a list of parts: its reasoning, its text and each call.
 * A stream opens, extends and closes them in turn, and a whole response has the same ones. */
#pragma once

#include "request/delta.h"
#include "request/dialect/dialect.h"

typedef enum { PART_REASONING, PART_TEXT, PART_CALL } part_kind;

typedef struct {
    part_kind kind;
    size_t call;       /* its index in the message */
    size_t start, end; /* in the message's reasoning or content, or in that call's arguments */
} answer_part;

struct answer_parts {
    VEC(answer_part) list;
    size_t events; /* for a dialect that numbers them */
};

/* Those so far, with what they are written from. */
typedef struct {
    const response_state *state;
    const message *message;
    answer_parts *parts;
    event_list *events; /* NULL for a whole response */
} parts_view;

/* Each is called for the last part so far. */
typedef struct {
    void (*open)(const parts_view *v, size_t index);
    void (*extend)(const parts_view *v, size_t index, span text);
    void (*close)(const parts_view *v, size_t index, bool is_last);
} part_events;

/* Takes in a delta. The last one leaves at least one part, and none open. */
void parts_follow(const parts_view *v, const choice_delta *d, const part_events *on);

/* Calls `write` once, with the whole of the only choice. */
void parts_write_whole(const response_state *s, buf *out,
                       void (*write)(const parts_view *v, buf *out));

span part_text(const parts_view *v, size_t index);

/* Opens the member `audit`, with what a chat's choice shows and these dialects have no place for.
 * False, with nothing written, if the response has none. */
bool parts_open_audit(const parts_view *v, buf *out);
