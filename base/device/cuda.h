/* NVIDIA GPUs as devices. These exist only in a build that defines VERBATIM_CUDA, which still
 * starts on a machine with no driver. */
#pragma once

#include "base/device/device.h"

/* How many GPUs this process can see. With no driver or no GPU the result is OK, the count is 0,
 * and `err` says which it was. A driver that is there but too old, or broken, is ERR_UNAVAILABLE:
 * the caller must not take that for a machine without a GPU. */
status cuda_count(int *count, diag *err);

/* GPU number `index`, which the caller closes with device_close. */
status cuda_device_open(int index, device **out, diag *err);
