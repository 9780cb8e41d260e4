/* The parts of an answer's grammar that concern tool calls. Each reads the delivery's syntax. */
#pragma once

#include "request/job_maker.h"
#include "text/grammar/relax.h"

/* One call or more. */
status calls_part(const job_maker *m, grammar_builder *b, relaxation *r, grammar_part *out,
                  diag *err);

/* Puts into the delivery what those calls leave out of their schemas. */
void list_unenforced(const job_maker *m, const relaxation *r);

/* Free text in which the parser finds no call. */
grammar_part callless_text_part(const job_maker *m, grammar_builder *b);

/* Lets the grammar take the syntax's markers where they are special tokens. */
void respell_call_markers(const job_maker *m);

/* Whether `text` ends inside a call. */
bool ends_inside_call(const call_syntax *syntax, span text);
