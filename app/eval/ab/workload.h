/* What an experiment sends: the prompts that it measures, the fillers around them, and the order
 * of both. All of it follows from the design, so every arm and every run gets the same. */
#pragma once

#include "app/eval/client.h"
#include "replay/selection.h"

enum {
    AB_MAX_PROMPTS = 100000,
    AB_MAX_REPEATS = 10000,
    AB_MAX_TIERS = 256,
    AB_MAX_ANSWERS = 1 << 22, /* of one arm */
    AB_MAX_FILLER_TOKENS = 1 << 16,
};

typedef struct {
    char *label;
    json_t *body;
    json_t *fallbacks; /* settings for where the body is silent, unless the arm is a policy */
    const api_dialect *dialect;
} ab_prompt;

/* Owns its members. */
typedef struct {
    VEC(ab_prompt) prompts;
    VEC(int32_t) tiers; /* each one's load: the requests in flight */
    int32_t repeats;    /* of each prompt in each tier */
    int32_t rounds;     /* running loads, which share a tier's repeats */
    int32_t filler_tokens;
    uint64_t seed;
    bool logprobs;
} ab_design;

void ab_design_free(ab_design *d);

/* Adds the control, which is the published experiment's prompt if `text` is NULL. */
status ab_add_control(ab_design *d, const char *text, const api_dialect *dialect, diag *err);

/* Adds the first `limit` requests of a file; and of the completed receipts that are selected. */
status ab_add_input(ab_design *d, const char *path, size_t limit, diag *err);
status ab_add_traffic(ab_design *d, selection *receipts, size_t limit, diag *err);

/* Answers can be compared where this is equal. */
digest ab_prompts_digest(const ab_design *d);

/* Where a running load stands in the experiment. A load of 0 sends each prompt once, alone. */
typedef struct {
    int32_t load, round;
} ab_place;

/* The round, at a load of 0, whose answers are not kept. It fills prefix caches, so that a cold
 * one does not pass for an effect of load. */
enum { AB_WARM_UP = -1 };

/* The repeats of a tier that fall to this round. */
size_t ab_repeats_at(const ab_design *d, ab_place place);

/* One running load's requests, in order. Fillers go on long after the last measured request. */
typedef struct {
    VEC(client_request) requests;
    VEC(int32_t) prompts; /* each request's index among the prompts, or -1 for a filler */
    size_t n_measured;
    VEC(buf) bodies;
} ab_schedule;

/* With a policy, bodies lose the settings that it locks, and are lowered to its ceilings. */
ab_schedule ab_schedule_for(const ab_design *d, ab_place place, const char *model_name,
                            const policy *rules);
void ab_schedule_free(ab_schedule *s);
