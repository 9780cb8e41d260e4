/* The flags of `serve`, and the settings that they give. */
#pragma once

#include "app/server/server.h"
#include "library/flags/flags.h"

extern const flag serve_flags[], serve_limit_flags[];

/* Borrows from the command line. */
typedef struct {
    const char *host, *checkpoint_folder;
    int32_t port;
    double checkpoint_seconds;
    service_config service;
    server_limits limits;
} serve_settings;

status serve_settings_from_args(const args *a, serve_settings *out, diag *err);
