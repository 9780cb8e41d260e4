/* One `golden check` or `golden record`: from its command line to the items that it will answer. */
#pragma once

#include "app/cli/progress.h"
#include "app/eval/client.h"
#include "app/eval/golden/judge.h"
#include "library/flags/check_flags.h"

/* Set `args` and `recording`, and zero the rest. */
typedef struct {
    const args *args;
    bool recording, accepting;
    golden_level level;
    const char *url, *arithmetic;
    shard part;
    digest work;

    suite cases;
    char *path;
    golden_file expected;
    client *server; /* with --url */
    policy_file *policies;
    golden_plan plan;

    /* For the run. */
    progress bar;
    json_t *runtime;
} golden_session;

/* Reads the flags and the files, and loads no model. Free the session whatever this returns. */
status golden_session_plan(golden_session *s, diag *err);
void golden_session_free(golden_session *s); /* the contents */
