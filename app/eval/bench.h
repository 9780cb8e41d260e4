/* Timing an engine on synthetic work, and the least time that the work could take. */
#pragma once

#include "engine/blocks/weight_summary.h"
#include "engine/schedule/engine.h"

/* A workload's adapters are random_adapter's, of the seeds from 0. The engine must have them. */
enum { BENCH_ADAPTERS = 4, BENCH_RANK = 16 };

/* Sequences of random tokens that arrive together. With no new tokens it times their prefill;
 * otherwise only the decoding, which starts when every prompt is in the cache. */
typedef struct {
    int32_t sequences, prompt_tokens, new_tokens;
    bool top_p;  /* it samples at temperature 1 and top_p 0.9, in place of greedily */
    bool drafts; /* its output repeats one token, so that drafts are made and accepted */
    bool may_draft;
    digest adapter; /* the model's own, as a job has it */
    bool adapters;  /* its sequences are dealt out among BENCH_ADAPTERS */
} workload;

/* Reads SEQUENCESxPROMPT, or SEQUENCESxPROMPT+NEW and then any of ",top-p" and ",drafts".
 * Either may have ",adapters". */
status workload_parse(const char *text, workload *out, diag *err);

typedef struct {
    double rate;            /* tokens a second */
    double accepted_drafts; /* their share of the tokens */
    device_peaks peaks;     /* zeros where they cannot be measured */
} workload_timing;

/* Medians of `repeats` runs, and of the device's limits, which drift on a shared machine and so are
 * measured before and after each run. */
status workload_time(engine *e, const arch *a, workload w, int32_t repeats, workload_timing *out,
                     diag *err);

typedef struct {
    double bytes, fmas; /* for each token counted */
} workload_cost;

/* The weights that a step of so many rows reads, on average if rows choose experts at random. */
double step_bytes_for(const arch *a, const weight_summary *weights, int32_t rows);

workload_cost workload_cost_of(const arch *a, const weight_summary *weights, workload w);
