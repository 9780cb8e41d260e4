/* What OpenAI's Responses derives from an answer, for the writer and the reader of saved ones. */
#pragma once

#include "request/dialect/parts.h"

typedef struct {
    const char *finish; /* as a chat spells it */
    const char *status, *event;
    const char *incomplete_reason, *error; /* each may be NULL */
} responses_ending;

/* One that it does not know has failed. */
const responses_ending *responses_ending_of(const char *finish);

/* For each part_kind. */
typedef struct {
    const char *type, *id_prefix;
    const char *part_type; /* NULL for a call */
    const char *text_key;
    const char *delta_event, *done_event;
} responses_item;
extern const responses_item responses_items[PART_CALL + 1];

/* The caller frees it. */
char *responses_item_id(const char *response_id, part_kind kind, size_t index);

/* An item is incomplete if it is the last, and was cut off. */
const char *responses_item_status(const char *finish, part_kind kind, bool is_last);
