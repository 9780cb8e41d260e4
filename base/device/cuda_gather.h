/* A gather between GPUs: NCCL's all-gather, or plain copies where the shares are on one GPU. */
#pragma once

#include "base/device/cuda_shares.h"

void cuda_gather(device_group *group, const gather_args *a);

/* Exchanges whole slots. NCCL reserves its memory when it first needs it, and this makes it. */
void cuda_gather_warm_up(cuda_group *g);
