/* Several GPUs as a group, or one GPU several times. */
#pragma once

#include "base/device/cuda_stream.h"
#include "base/device/group.h"

/* A gather goes by rounds. In each, a share puts `count` values of its piece in its slot of the
 * staging memory, from value `first` in row-major order. The slots are exchanged, and the share
 * takes them all into its whole. */
typedef struct {
    gather_args gather;
    int32_t n_shares, share;
    size_t first, count; /* a shorter piece ends sooner */
    char *slots;         /* [n_shares][count] values */
    bool taking;         /* or else putting */
} value_move;

/* Queues the kernel for either move. */
typedef void value_mover(cuda_device *d, const value_move *m);

/* `gpus` are n numbers, at least 2, which are all alike or all different. */
status cuda_group_open(const int *gpus, int n, value_mover *move, device_group **out, diag *err);
