/* Bringing a model's files, all from one commit, from the hub into the cache. */
#pragma once

#include "service/hub/remote.h"

typedef struct {
    bool repairs; /* check the files that are there already, and replace damaged ones */
    bool refuses; /* what unsupported.h refuses, and before the weights come */
} fetch_options;

/* Also records which files the commit lacks, and points the revision at it. */
status fetch_snapshot(const remote *hub, fetch_options options, diag *err);
