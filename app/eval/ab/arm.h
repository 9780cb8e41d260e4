/* One side of an experiment: an engine in this process, a server, or an earlier run's results. */
#pragma once

#include "app/eval/ab/results.h"
#include "app/server/server.h"

enum { AB_MAX_ARMS = 16 };

typedef enum { ARM_LOCAL, ARM_URL, ARM_SAVED } ab_arm_kind;

/* All zeros is closed. */
typedef struct {
    /* From ab_arm_parse. */
    char *typed; /* without its label */
    char *name;  /* that, without the password of a URL */
    char *label; /* NULL unless the user gave one */
    ab_arm_kind kind;
    const char *target; /* a URL, or saved results; inside `typed` */
    const char *model;  /* of a local arm with its own, likewise; or NULL */
    engine_config engine;
    const policy *rules; /* of a policy arm */

    model_location location; /* the caller sets it before a local arm opens, and the arm frees it */

    /* From ab_arm_start, and the last from ab_arm_open_results. */
    service *service;
    server *server; /* if a local arm is reached over HTTP */
    client *client;
    ab_results results;
} ab_arm;

/* What the arms of one experiment share. Borrowed until they close; each pointer may be NULL. */
typedef struct {
    const ab_design *design;
    engine_config engine;
    policy_file *policies;
    const char *remote_model; /* by default, the first that a server lists */
    const char *out;          /* the folder for results */
    mode_t out_mode;          /* of the files there */
    bool over_http;           /* local arms are reached through a server of their own */
} ab_setting;

/* Reads an arm as the user wrote it, and loads nothing. */
status ab_arm_parse(const char *text, const ab_setting *setting, ab_arm *out, diag *err);

/* Loads its engine, or reaches its server. */
status ab_arm_start(ab_arm *arm, const ab_setting *setting, diag *err);

/* After that. `position` counts the experiment's arms from 0, and names the arm's file. */
status ab_arm_open_results(ab_arm *arm, size_t position, const ab_setting *setting, diag *err);

/* Stops its engine and server, and keeps its results. */
void ab_arm_stop(ab_arm *arm);
void ab_arm_close(ab_arm *arm);

/* Whether its answers are promised not to depend on load. */
bool ab_arm_is_invariant(const ab_arm *arm);

/* The one operation that it takes from the fast kernels; NULL for any other kind of arm. */
const char *ab_arm_operation(const ab_arm *arm);
