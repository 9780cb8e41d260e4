/* The two forms of `run`. Each needs wakeup_start, and returns with nothing in flight. */
#pragma once

#include "library/flags/flags.h"
#include "request/json_lines.h"
#include "service/service.h"

/* The flags that make one chat turn. */
extern const flag turn_flags[];

/* Appends the chat request that the operand and those flags ask for. */
status turn_body(const args *a, buf *out, diag *err);

/* Prints the answer as it comes, or the whole response if the body asks for no stream. A model that
 * makes embeddings gets the turn's text, and its answer is the vector. */
status run_turn(service *p, span body, const char *route, diag *err);

/* Prints a line for each request: its response, or `as_batch` a Batch line around that. */
status run_requests(service *p, json_lines *input, const char *route, bool as_batch, diag *err);

/* When the requests in that file may go block by block, as far as a look at it tells. */
sweep_rule sweep_rule_for(const char *path, bool has_policies);
