/* Choosing where and how to compute: the devices, and a kernel table for each. */
#pragma once

#include "base/device/group.h"
#include "kernels_fast/fast.h"
#include "kernels_invariant/table.h"

/* All zeros asks for the defaults. */
typedef struct {
    const char *device;     /* "auto", "cpu", "cuda", "cuda:N", or a list: see device_list.h */
    const char *arithmetic; /* a profile's name; by default the device's own */
    const char *isa;        /* a kernel set's name; by default the fastest */
    int threads;            /* by default, every usable core */
    unsigned fast;          /* the operations that fast kernels take over; none is invariant mode */
    int shares;             /* how many devices; by default, as many as `device` names */
} backend_options;

typedef struct {
    device *device; /* the group's first */
    const profile *profile;
    const kernel_set *set;
    unsigned fast;       /* as in the options */
    device_group *group; /* only the kernels' self-test can do without */
} backend;

/* A tensor profile is the default only where `weights` is bf16, since it rounds others. A name that
 * is unknown is ERR_BAD_INPUT; one that this machine cannot run is ERR_UNAVAILABLE. */
status backend_open(const backend_options *options, dtype weights, backend *out, diag *err);
void backend_close(backend *b);

/* A borrowed view of one of the devices, with no group: for its table, or its self-test. */
backend backend_share(const backend *b, int share);

/* As --device spells them. */
enum { DEVICES_TEXT = 128 };
void backend_name_devices(const backend *b, char text[DEVICES_TEXT]);

/* "fast" if any operation is, and otherwise "invariant". */
const char *backend_mode(const backend *b);

/* The set's table, with the backend's fast operations in it. Run the self-test first. */
status backend_open_table(const backend *b, const kernel_limits *limits, kernel_table **out,
                          diag *err);

/* Every kernel set in this build, slowest first. */
extern const kernel_set *const kernel_sets[];
extern const size_t n_kernel_sets;

/* Whether `set` can run `p` on `d`. */
bool kernel_set_runs(const kernel_set *set, const device *d, const profile *p);
