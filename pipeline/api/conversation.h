/* A chat request's messages, as the text of a prompt. */
#pragma once

#include "pipeline/api/front_end.h"

/* Reads the body's messages, documents, add_generation_prompt and continue_final_message, and
 * appends what the model's template makes of them. `tools` and `kwargs` may be NULL. */
status conversation_render(const front_end *f, const json_t *body, const json_t *tools,
                           const json_t *kwargs, int64_t clock_ms, buf *out, diag *err);
