/* The kernels that a group of GPUs is opened with. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "base/device/cuda_group.h"

value_mover cuda_move_values;

#ifdef __cplusplus
}
#endif
