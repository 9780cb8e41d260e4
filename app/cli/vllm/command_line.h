/* From vLLM's command line to that of `serve`, by the table (table.h). */
#pragma once

#include "library/flags/flags.h"

/* Appends words that args_parse can read against `own`, whose flags pass through. A flag that is
 * refused is ERR_BAD_INPUT, with the reason. It blots out the API keys in `argv`, which other users
 * could read in the list of processes, and no message quotes one. */
status vllm_translate(const flag *const *own, int argc, char **argv, str_list *out, diag *err);
