/* The parts of an answer's grammar that follow from the delivery's syntax of calls. */
#pragma once

#include "request/job_maker.h"
#include "text/grammar/relax.h"

/* A builder in which only the syntax's own parts can hold a mark. */
grammar_builder *call_grammar_builder(const job_maker *m);

/* One call or more. It readies the job and the delivery for them. */
status call_grammar_calls(job_maker *m, grammar_builder *b, relaxation *r, grammar_part *out,
                          diag *err);
/* Once the grammar is finished: puts into the delivery what those leave out of their schemas. */
void call_grammar_list_unenforced(const job_maker *m, const relaxation *r);

/* Free text in which the parser finds no call. */
grammar_part call_grammar_text(const job_maker *m, grammar_builder *b);

/* A whole turn, with the delivery's thought. It is `answer` where there is none, and else goes on
 * with `after`, or with `calls` if one may end the thought. */
grammar_part call_grammar_thought(const job_maker *m, grammar_builder *b, grammar_part answer,
                                  grammar_part after, grammar_part calls);

/* A whole turn, where the syntax has channels. It ends with `answer` or `calls`, of which one may
 * be NULL. With `free_text` and `calls`, preambles may come before that. */
grammar_part call_grammar_channels(const job_maker *m, grammar_builder *b,
                                   const grammar_part *answer, const grammar_part *calls,
                                   bool free_text);
