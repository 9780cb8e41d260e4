/* What Anthropic's Messages derives from an answer, for the writer and the reader of saved ones. */
#pragma once

#include "request/dialect/parts.h"

/* For each part_kind. */
typedef struct {
    const char *type;
    const char *delta_type, *text_key;
} messages_block;
extern const messages_block messages_blocks[PART_CALL + 1];

/* `finish` is as a chat spells it. NULL for an answer that was cancelled, or failed. */
const char *messages_stop_reason(const char *finish, bool at_stop_string);
