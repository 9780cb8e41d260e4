/* `log show --report`: the case file. */
#pragma once

#include "app/cli/log/shared.h"
#include "app/report/case/prompts.h"
#include "audit/verify/existence.h"

/* Writes the page even where a check fails, and then returns that failure. `prompts` may be NULL.
 */
status write_case_file(const args *a, selection *s, prompt_reader *prompts, dater *dates,
                       diag *err);
