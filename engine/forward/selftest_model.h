/* The self-test at start-up: the few cases of each kernel that a model will use. */
#pragma once

#include "engine/blocks/tensors.h"
#include "engine/forward/backend.h"
#include "engine/job/arch.h"

/* Fails as selftest_run does, or as describing the weights does. */
status selftest_model(const arch *a, const backend *b, const weight_source *weights, bool adapted,
                      diag *err);
