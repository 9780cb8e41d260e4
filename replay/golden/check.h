/* One check of a suite against its golden file: choosing the items that a runner answers, and then
 * reporting or accepting those answers. Recording is a check that accepts every answer. */
#pragma once

#include "replay/golden/judge.h"
#include "replay/shard.h"

/* Work that should end sooner gets no estimate. */
enum { GOLDEN_LONG_SECONDS = 5 };

/* It owns all but its constant strings. */
typedef struct {
    /* The caller sets these, and zeros the rest. */
    const char *suite_path;
    const char *const *ids; /* of cases, or patterns for them; none means all */
    size_t n_ids;
    bool recording, accepting;
    golden_level level;
    shard part;
    suite cases;
    char *path; /* of `expected` */
    golden_file expected;
    policy_file *policies; /* or NULL */
    char *chat_template;   /* for a local model, in place of its own; or NULL */
    /* A runner calls these on the caller's thread; the first only for long work, or sweeps. */
    void (*on_estimate)(size_t cases, size_t tokens, double seconds);
    void (*on_progress)(const char *unit, uint64_t done, uint64_t total);

    const char *arithmetic;
    golden_roster roster;
    digest work;     /* which every shard must share */
    json_t *runtime; /* a runtime_note from the runner; NULL if no answer came */
    diag shortfall;  /* as engine_shortfall gives it; else its code is OK */
} golden_check;

/* The steps, in their order. `asked` may be NULL, for the recorded one. */
status golden_check_choose_arithmetic(golden_check *c, const char *asked, diag *err);
/* Makes the roster, of this shard's chosen items. It needs no model. */
status golden_check_list(golden_check *c, bool server_chooses, diag *err);

/* Once the items have run. The report has no counts yet, and the caller owns it. */
json_t *golden_check_report(const golden_check *c);
/* Writes the answers to the golden file: all of them, or none. */
status golden_check_accept(golden_check *c, diag *err);

void golden_check_free(golden_check *c); /* the contents */
