/* One of a service's models: what it is called, and what its receipts and responses say of it. */
#pragma once

#include "service/kept_model.h"
#include "service/manifest.h"

/* Borrowed. */
typedef struct {
    model_location at;
    const char *name;  /* in requests and responses; by default the hub's name, else the folder's */
    const char *alias; /* another name that requests may use, or NULL */
    const char *const *more_names; /* which are listed beside `name`; they end in NULL */
    const char *chat_template;     /* the source of one to use in place of its own, or NULL */
    bool only_by_name;             /* it never takes a request that names no model */
} model_source;

enum { KEPT_BASE, KEPT_ADAPTER, KEPT_PARTS };

/* Any thread may read these fields. It must not move. All zeros is closed. */
typedef struct {
    loaded_model loaded; /* a view */
    bool leads;          /* it is the first of those that share its base and engine */
    bool only_by_name;
    char *name, *alias;
    str_list more_names;
    char *chat_template;    /* as its source gave it */
    const front_end *front; /* with that template */
    model_labels digests;
    char *container_digest;
    policy_runtime runtime;
    buf provenance; /* an open JSON object */
    char system_fingerprint[64];
    kept_model *kept[KEPT_PARTS]; /* which the service sets; NULL where it keeps no copy */
} served_model;

/* `m` is a view of a base that outlasts it. Close `out` even after a failure. */
status served_model_open(const model_source *source, const loaded_model *m,
                         container_image container, served_model *out, diag *err);
void served_model_close(served_model *m);

/* Whether `name` is its name, or one of its more_names. */
bool served_model_is_called(const served_model *m, const char *name);
