/* The job: everything that decides an output, and nothing else. All that comes before a job is
 * free to improve; all that comes after it is frozen. A plain value, which owns its arrays. */
#pragma once

#include "base/buf.h"
#include "base/hash.h"
#include "base/mem.h"
#include "engine/job/arch.h"

/* A recorded job must pass these in every later release, so they may only rise. */
enum {
    JOB_MAX_PROMPTS = 2048,
    JOB_MAX_SAMPLES = 128,
    JOB_MAX_TOP_LOGPROBS = 20,
    JOB_MAX_STOP_STRINGS = 1024,
    JOB_MAX_STOP_BYTES = 1 << 16, /* all stop strings together */
    JOB_MAX_STOP_TOKENS = 1024,
    JOB_MAX_PREFIX_BYTES = 1 << 18, /* the grammar's prefix x the choices, which each read it */
    JOB_MAX_RESPELLINGS = 1 << 16,
    JOB_MAX_RESPELLED_BYTES = 512, /* of one token; also of a text budget's tag */
    /* Choices x tokens x (1 + top logprobs), and the same for scored prompts. */
    JOB_MAX_OUTPUT_ITEMS = 1 << 24,
};

typedef VEC(int32_t) token_list;

typedef struct {
    int32_t token;
    float bias; /* -100 to 100 */
} token_bias;

typedef struct {
    float temperature;        /* 0 is greedy */
    float top_p;              /* 0 to 1; 1 is off */
    float min_p;              /* 0 to 1; 0 is off */
    int32_t top_k;            /* 0 is off */
    float repetition_penalty; /* 0.01 to 100; 1 is off */
    float frequency_penalty;  /* -2 to 2 */
    float presence_penalty;   /* -2 to 2 */
    VEC(token_bias) bias;     /* by rising token, none twice */
    token_list allowed;       /* if not empty, no other token is drawn */
    token_list banned;        /* none of these is drawn */
    uint64_t seed;
} sampling;

typedef struct {
    int32_t max_tokens; /* 0 only scores the prompt */
    int32_t min_tokens; /* until then, stop tokens are masked and stop strings do not count */
    token_list tokens;  /* EOS, unless it is ignored, and the request's own */
    VEC(buf) strings;   /* none is empty */
    bool keep_string;   /* the text includes the stop string */
} stopping;

/* Reasoning runs from the start of the output if `open`, or if the first token is `start_token`,
 * up to and including `end_token`. A grammar starts after it. */
typedef struct {
    int32_t start_token; /* -1 if the output cannot open it */
    int32_t end_token;   /* -1 if the model does not reason */
    bool open;           /* the prompt has opened it */
    int32_t budget;      /* after this many tokens inside it, `end_token` is forced; -1 for none */
} reasoning;

/* A budget for reasoning whose tags are text. That reasoning is the grammar's own business. */
typedef struct {
    buf start;          /* empty if the prompt has opened it */
    buf end;            /* empty for no budget */
    int32_t tokens;     /* after this many inside it, `closing` is forced */
    token_list closing; /* spells `end` */
} text_budget;

/* What a token is in this job, in place of what tokenizer.json says. */
typedef struct {
    int32_t token;
    buf bytes;
    bool special;
} respelling;

typedef VEC(respelling) respelling_list; /* by rising token, none twice */

/* Adds a token, or replaces it. */
void respell(respelling_list *list, int32_t token, span bytes, bool special);
const respelling *respelling_of(const respelling_list *list, int32_t token); /* or NULL */
void respellings_free(respelling_list *list);                                /* the contents */

/* What a model that pools does with each prompt. All zeros for one that does not. */
typedef struct {
    /* For each prompt, the position at which its second part starts, or its length. Empty where
     * every token is of the first. */
    token_list second_parts;
    int32_t skipped;    /* a mean leaves out this many tokens at each prompt's start */
    int32_t dimensions; /* a vector is cut to this many; 0 for all */
    bool normalise;     /* a vector then gets the length 1, and a score goes through the sigmoid */
} pooling;

/* Where the model pools, only `model`, `adapter`, `prompts` and `pooling` differ from
 * job_defaults. */
typedef struct {
    arch model;
    digest adapter; /* of the LoRA adapter that the model runs with; all zeros for none */
    VEC(token_list) prompts;
    int32_t samples; /* choices for each prompt; choice = prompt x samples + sample */
    sampling sampling;
    stopping stop;
    reasoning reasoning;
    text_budget text_budget;
    respelling_list respellings;
    buf grammar;             /* compiled; empty for none */
    buf grammar_prefix;      /* the grammar takes these bytes before the output's */
    bool keep_special;       /* special tokens add their bytes to the text */
    int32_t logprobs;        /* alternatives to report for each output token; -1 for no logprobs */
    int32_t prompt_logprobs; /* the same for prompt tokens; -1 leaves prompts unscored */
    pooling pooling;
} job;

/* One greedy sample of 16 tokens, or of none if the model pools, with every option off and no
 * prompt yet. */
job job_defaults(const arch *model);
void job_free(job *j); /* the contents */

static inline bool job_has_adapter(const job *j)
{
    return !digest_equal(j->adapter, (digest){0});
}

size_t job_choices(const job *j);
size_t job_prompt_tokens(const job *j); /* of all its prompts */

/* How many values each choice gets: 0 unless the model pools. */
int32_t job_values(const job *j);

/* Where that prompt's second part starts; its length if it has none. */
int32_t job_second_part(const job *j, size_t prompt);

/* ERR_BAD_INPUT, naming the request's field, unless every value is in its range and each prompt
 * with `max_tokens` fits in `context` positions. */
status job_check(const job *j, int32_t context, diag *err);
/* One part of that. A tokenizer may have tokens for which the embedding has no row. */
status job_check_prompt_tokens(const job *j, diag *err);
