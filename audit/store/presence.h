/* Who is writing a store. Each running writer holds a locked file in live/, and the kernel drops
 * the lock when it dies. The file is named for the process and for its kernel, and holds the
 * digests of the models that the process runs. `folder` is the store's. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"
#include "base/diag.h"

/* A model that a process runs. Borrowed. */
typedef struct {
    const char *digest; /* "sha256:HEX" */
    span manifest;
    const char *base, *adapter; /* likewise, for the copies that it needs; or NULL */
} audit_model;

typedef struct {
    char name[40];
    char *path; /* NULL until it is announced */
    int fd;
} presence;

/* ERR_UNAVAILABLE if the folder may be shared with other hosts, and one of them has a writer in it.
 * SQLite's write-ahead log works through shared memory, so even a reader must then stay out. */
status presence_check_host(const char *folder, diag *err);

/* Needs the store's lock. It then checks the host, so that of two hosts that
 * come at once, at least one sees the other. Withdraw it even after a failure. */
status presence_announce(const char *folder, const audit_model *models, size_t n, presence *out,
                         diag *err);
void presence_withdraw(presence *p);

/* These need the lock too. The first removes the files of the dead, which the others rely on. */
void presence_sweep(const char *folder);
bool presence_exists(const char *folder, const char *name);
bool presence_runs_model(const char *folder, const char *model);
bool presence_is_alone(const char *folder, const char *name); /* it sweeps first */
