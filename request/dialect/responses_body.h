/* A body of OpenAI's Responses, as a chat's request. These are members of its api_dialect. */
#pragma once

#include "request/dialect/dialect.h"

/* Joins a namespace to its function's name. */
#define NAMESPACE_MARK '.'

status responses_read(const api_dialect *self, const json_t *body, json_t **request, diag *err);
bool responses_claims(const json_t *body);
void responses_repeat(const json_t *body, buf *out);
extern const field_spelling responses_spellings[];
