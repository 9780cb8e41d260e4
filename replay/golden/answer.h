/* An answer: what one case gave under one policy, and the pins that say what it was made from. It
 * is a JSON object, the same in a golden file as in memory (docs/reference/goldens.md):
 *
 *   output    for each choice: text, reasoning, tool_calls, finish_reason
 *   choices   for each choice: tokens, fingerprint; and perhaps rows, surprisals, logprobs,
 *             prompt_fingerprint
 *   pins      policy, policy_digest, arithmetic, model, request, prompt, prompt_tokens; and
 *             perhaps model_name, weights, job
 *
 * A server's response gives no rows, surprisals, logprobs, weights or job. Where the model pools,
 * `output` and `choices` are as pooled.h has them. */
#pragma once

#include "base/json_read.h"
#include "replay/difference.h"
#include "replay/logprob_shift.h"
#include "request/policy/policy.h"

/* `rows` has this many hex digits of each row's hash: enough to place a difference, which the
 * fingerprint has found. */
enum { ANSWER_ROW_DIGITS = 4 };

/* `surprisals` has as many digits for each token: minus its logprob, in these steps. */
enum { ANSWER_STEPS_PER_NAT = 2048 };

/* An answer with only the pin of its request. The caller owns it. */
json_t *answer_new(const json_t *body);

/* Each adds to an answer. `origin` is a parsed manifest, or a receipt's predicate. */
void answer_pin_origin(json_t *answer, const json_t *origin);
void answer_pin_template(json_t *answer, const char *source); /* one given by flag, or NULL */
void answer_pin_policy(json_t *answer, const char *id, digest content);
/* `context` is the length that an open-ended request was given to fill. */
void answer_pin_job(json_t *answer, const job *j, int32_t context);

/* `output` is in the canonical form of request/output.h. The outcome may have logprobs that the job
 * did not ask for. */
status answer_add_outcome(json_t *answer, const job *j, const outcome *o, span output, diag *err);
status answer_add_response(json_t *answer, const json_t *response, span output, diag *err);

/* ERR_BAD_INPUT, naming the member, unless the answer is whole and well formed. */
MUST_CHECK status answer_check(const json_t *answer, diag *err);

/* Whether both have the pin, with equal values; and with different ones. */
bool answers_share(const json_t *a, const json_t *b, const char *pin);
bool answers_differ(const json_t *a, const json_t *b, const char *pin);
/* In the one given by flag, where a pin that is absent means the model's own. */
bool answers_differ_in_template(const json_t *a, const json_t *b);

/* Those of its prompts and of its choices. */
size_t answer_tokens(const json_t *answer);

/* The choices' tokens, as far as they lie in a vocabulary of this size. The caller frees it. */
outcome answer_proposal(const json_t *answer, int32_t vocab_size);

/* The first difference in any choice's tokens, or else in its bits; none if `recorded` is NULL. It
 * is not yet explained. Both must have passed answer_check. */
MUST_CHECK difference answer_difference(const json_t *recorded, const json_t *computed);

/* Over every choice; none where either has no surprisals. */
logprob_shift answer_shift(const json_t *recorded, const json_t *computed);

/* Ends in NULL. The caller frees the array. */
const char **sorted_keys(json_t *object);

/* Where and by what `origin` says that it ran: noted, and never compared. The caller owns it. */
json_t *runtime_note(const json_t *origin);
