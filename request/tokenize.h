/* The bodies of /tokenize, /detokenize and /tokenizer_info, as vLLM shapes them. Each function
 * appends one JSON object, or nothing if it refuses. Any thread may call. */
#pragma once

#include "request/context.h"
#include "request/front_end.h"

/* `context` is from context_make, given no dialect: a chat is then rendered with the date and
 * the variables that its policy would give it. */
status api_tokenize(const front_end *f, const json_t *body, const request_context *context,
                    buf *out, diag *err);
status api_detokenize(const front_end *f, const json_t *body, buf *out, diag *err);
void api_tokenizer_info(const front_end *f, const api_limits *limits, buf *out);

/* The length of the prompt that a body in a dialect that converses would have, even if it is past
 * the context. */
status api_count_tokens(const front_end *f, const json_t *body, const request_context *context,
                        buf *out, diag *err);
