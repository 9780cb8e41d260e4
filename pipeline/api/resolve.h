/* Settles each setting: the request's value, else the policy's, else the model's, else OpenAI's,
 * within the policy's locks and ceilings. */
#pragma once

#include "pipeline/policy/policy.h"

/* `asked` and `model` hold canonical settings (setting.h), and `out` gains them. Passing a ceiling
 * or changing a locked value is refused; a default above a ceiling is lowered to it. */
status resolve_settings(const json_t *asked, const policy *p, const json_t *model, json_t *out,
                        diag *err);
