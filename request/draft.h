/* A request on its way to being a job: what request.c shares with the steps that it runs. */
#pragma once

#include "request/request.h"
#include "request/tools.h"

typedef struct {
    const front_end *front;
    const request_context *context;
    const json_t *body;
    json_t *asked;    /* the body's own settings, canonical */
    json_t *settings; /* every setting, resolved */
    tool_plan tools;
    bool chat;
    bool continues; /* the final message, whose text is `prefill` */
    buf prefill;
    int32_t positions; /* the context length in force */
    job *job;
    delivery *delivery;
} draft;

/* Sets the job's prompts, the prefill, and the text to echo. */
status draft_prompts(draft *d, diag *err);

/* Sets where reasoning may be, and its budget. Follows draft_prompts. */
status draft_reasoning(draft *d, diag *err);

/* The part of the prefill that comes after any reasoning. Follows draft_reasoning. */
span draft_begun_answer(const draft *d);

/* Sets the job's grammar, and where the message may hold calls. Follows draft_reasoning. */
status draft_grammar(draft *d, diag *err);

/* A job has one rule for reasoning, which must suit all its prompts. Follows draft_grammar. */
status draft_check_reasoning(const draft *d, diag *err);
