/* A chat request's messages, as the text of a prompt. */
#pragma once

#include "request/front_end.h"

/* Reads the body's messages, documents, add_generation_prompt and continue_final_message, and gives
 * what the model's template makes of them. `tools` and `kwargs` may be NULL. The caller frees `out`
 * even after a refusal. */
status conversation_render(const front_end *f, const json_t *body, const json_t *tools,
                           const json_t *kwargs, int64_t clock_ms, chat_prompt *out, diag *err);

/* Appends a message's `content`, which may be NULL. Parts are joined, a line each, since templates
 * take a list of them for no text at all. */
status conversation_text(const json_t *content, buf *out, diag *err);
