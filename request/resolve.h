/* Settles each setting: the request's value, else the policy's, else the model's, else OpenAI's,
 * within the policy's locks and ceilings. */
#pragma once

#include "engine/model/generation_limits.h"
#include "request/front_end.h"
#include "request/policy/policy.h"

/* `asked` and `of_model` hold canonical settings (setting.h), and `out` gains them. Passing a
 * ceiling or changing a locked value is refused; a default above a ceiling is lowered to it. */
status resolve_settings(const json_t *asked, const policy *p, const json_t *of_model, json_t *out,
                        diag *err);

/* Whether the request or its policy gives the setting, rather than the model or the default. */
bool resolve_is_given(const json_t *asked, const policy *p, const char *name);

/* Refuses to generate where the model asks for what no job can do, unless `resolved`, from
 * resolve_settings, overrides it or makes it moot. */
status resolve_check_model(const json_t *asked, const policy *p, const generation_limits *of_model,
                           const json_t *resolved, diag *err);

/* Adds the body's reasoning_effort to `asked`. It becomes a variable of the template, so a policy
 * that locks those governs it too. */
status resolve_effort(const front_end *f, const json_t *body, json_t *asked, diag *err);
