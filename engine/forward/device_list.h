/* What --device and --tensor-parallel-size ask for. */
#pragma once

#include "base/device/group.h"

typedef struct {
    bool automatic; /* a GPU if the machine has any, and else the CPU; only for one share */
    device_kind kind;
    int n;
    int gpus[MAX_SHARES]; /* their numbers: all alike, or all different */
} device_list;

/* `text` is "auto", "cpu", "cuda", "cuda:N", or several of the last three with commas between.
 * `shares`, if not 0, is how many there must be: "cpu" is then repeated, and "auto" or "cuda" are
 * the first GPUs. All errors are ERR_BAD_INPUT. */
status device_list_parse(const char *text, int shares, device_list *out, diag *err);
