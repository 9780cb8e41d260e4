/* A request on its way to being a job: what request.c shares with the steps that it runs. */
#pragma once

#include "request/request.h"
#include "request/tools.h"

typedef struct {
    const front_end *front;
    const request_context *context;
    const json_t *body; /* as its dialect has read it */
    json_t *asked;      /* the body's own settings, canonical */
    json_t *settings;   /* every setting, resolved */
    tool_offer tools;
    bool chat;
    bool continues; /* the final message, whose text is `prefill` */
    buf prefill;
    int32_t positions; /* the context length in force */
    job *job;
    delivery *delivery;
} job_maker;

/* Sets the job's prompts, the prefill, and the text to echo. */
status maker_prompts(job_maker *m, diag *err);

/* Sets the syntax of calls, and what its tokens are in the job. Follows maker_prompts. */
void maker_syntax(job_maker *m);

/* Respells a token as a mark. */
void maker_mark(job_maker *m, int32_t token, span mark);

/* Sets where reasoning may be, and its budget. Follows maker_syntax. */
status maker_reasoning(job_maker *m, diag *err);

int32_t maker_thinking_budget(const job_maker *m); /* -1 for none */

/* What the model writes before its first header, where its turn has channels. */
const char *maker_channel_start(const job_maker *m);

/* The part of the prefill that comes after any reasoning. Follows maker_reasoning. */
span maker_begun_answer(const job_maker *m);

/* Sets the job's grammar, and where the message may hold calls. Follows maker_reasoning. */
status maker_grammar(job_maker *m, diag *err);

/* A job has one rule for reasoning, which must suit all its prompts. Follows maker_grammar. */
status maker_check_reasoning(const job_maker *m, diag *err);
