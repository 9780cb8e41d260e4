/* vLLM's --config: a YAML mapping from flags' names to their values. */
#pragma once

#include "app/cli/vllm/options.h"
#include "base/diag.h"

/* Appends its options. `true` gives no value, and `false` none and the --no- form. No message
 * quotes a value, since it may be a key. */
status vllm_config_read(const char *path, vllm_options *out, diag *err);
