/* How near a response came to another token. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The likeliest token's lead over the next, among one position's `top_logprobs`: a chat's list of
 * objects, or a completion's object of numbers. Logprobs differ as their logits do. It is not
 * finite if there are fewer than two. */
float logprob_margin(json_t *alternatives);

/* Has a request's body ask for the two likeliest tokens, unless it asks for logprobs already. With
 * `echo` it is left alone, since asking would score the prompt too. */
void ask_for_margins(json_t *body, bool converses);
