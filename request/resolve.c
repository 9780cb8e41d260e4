#include "request/resolve.h"

#include <string.h>

#include "base/json_field.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "request/policy/setting.h"

/* What a request that says nothing gets, or NULL. The caller owns it. */
static json_t *standing_value(const setting *s, const policy *p, const json_t *of_model)
{
    const json_t *set = policy_setting(p, s->name), *ceiling = policy_ceiling(p, s->name);
    if (!set)
        set = json_member(of_model, s->name);
    json_t *value = set ? json_deep_copy(set) : setting_fallback(s);
    if (!ceiling || !setting_exceeds(s, value, ceiling))
        return value;
    json_decref(value);
    return json_deep_copy(ceiling);
}

static status refuse(const setting *s, const policy *p, const char *rule, const json_t *value,
                     diag *err)
{
    buf text = {0};
    jw_value(&text, NULL, value);
    diag_field(err, s->name, "%s is %s %s by policy %s", s->name, rule,
               value ? text.at : "its default", policy_id(p));
    buf_free(&text);
    return ERR_BAD_INPUT;
}

/* An object's members are settled one by one, so a request adds to the policy's. */
static json_t *laid_over(const setting *s, const json_t *standing, json_t *asked)
{
    if (s->kind != SETTING_OBJECT)
        return json_incref(asked);
    json_t *merged = json_deep_copy(standing);
    json_object_update(merged, asked);
    return merged;
}

/* Suppressing tokens is another way to say which are allowed, so that lock covers it too. */
static bool is_locked(const policy *p, const char *name)
{
    return policy_locks(p, name) ||
           (strcmp(name, "suppress_tokens") == 0 && policy_locks(p, "allowed_token_ids"));
}

static status resolve_one(const setting *s, json_t *asked, const policy *p, const json_t *of_model,
                          json_t *out, diag *err)
{
    const json_t *ceiling = policy_ceiling(p, s->name);
    json_t *standing = standing_value(s, p, of_model);
    json_t *value = asked ? laid_over(s, standing, asked) : json_incref(standing);
    status result = OK;
    if (asked && is_locked(p, s->name) && !json_equal(value, standing))
        result = refuse(s, p, "locked at", standing, err);
    else if (asked && ceiling && setting_exceeds(s, value, ceiling))
        result = refuse(s, p, "limited to", ceiling, err);
    json_decref(standing);
    if (value)
        json_object_set_new(out, s->name, value);
    return result;
}

status resolve_settings(const json_t *asked, const policy *p, const json_t *of_model, json_t *out,
                        diag *err)
{
    const json_t *allowed = json_member(asked, "allowed_token_ids");
    if (allowed && !json_array_size(allowed))
        return diag_field(err, "allowed_token_ids",
                          "allowed_token_ids is empty, which allows no token; leave it out to "
                          "allow them all");
    for (const setting *s = settings; s < settings + n_settings; s++)
        TRY(resolve_one(s, json_member(asked, s->name), p, of_model, out, err));
    return OK;
}

bool resolve_is_given(const json_t *asked, const policy *p, const char *name)
{
    return json_member(asked, name) || policy_setting(p, name);
}

static bool is_zero(const json_t *resolved, const char *name)
{
    const json_t *value = json_member(resolved, name);
    return value && json_number_value(value) == 0;
}

/* A name that does nothing must not pass for an override. */
static status check_ignored_keys(const json_t *keys, diag *err)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        span key = json_span(json_array_get(keys, i));
        bool known = false;
        for (size_t k = 0; k < N_UNHONOURED_KEYS; k++)
            known |= span_is(key, unhonoured_keys[k].key);
        if (!known)
            return diag_field(err, "ignore_model_settings",
                              "ignore_model_settings has \"%.64s\", which is none of the settings "
                              "that are refused; override any other with its own field",
                              key.at);
    }
    return OK;
}

status resolve_check_model(const json_t *asked, const policy *p, const generation_limits *of_model,
                           const json_t *resolved, diag *err)
{
    const json_t *ignored = json_member(resolved, "ignore_model_settings");
    TRY(check_ignored_keys(ignored, err));
    buf keys = {0};
    for (size_t i = 0; i < N_UNHONOURED_KEYS && !is_zero(resolved, "max_tokens"); i++) {
        const unhonoured_key *k = &unhonoured_keys[i];
        if (of_model->unhonoured[i] && !json_lists(ignored, k->key) &&
            !(k->field && resolve_is_given(asked, p, k->field)) &&
            !(k->only_sampled && is_zero(resolved, "temperature")))
            buf_printf(&keys, "%s\"%s\"", keys.n ? ", " : "", k->key);
    }
    status s = keys.n ? diag_field(err, "ignore_model_settings",
                                   "the model's %s sets %s, which is not supported; to answer "
                                   "without, set ignore_model_settings to [%s] in the request or "
                                   "its policy",
                                   of_model->file, keys.at, keys.at)
                      : OK;
    buf_free(&keys);
    return s;
}

static status leave_no_budget(json_t *asked)
{
    json_object_set_new(asked, "thinking_token_budget", json_integer(0));
    return OK;
}

/* A model with channels knows three efforts, and its template passes on any word. */
static status fit_channel_effort(const char **effort, bool fits, json_t *asked, diag *err)
{
    if (word_listed("low, medium, high", span_of(*effort)))
        return OK;
    bool off = strcmp(*effort, "none") == 0;
    if (!off && !fits)
        return diag_field(
            err, "reasoning_effort",
            "this model has no reasoning_effort \"%s\"; use none, low, medium or high", *effort);
    *effort = off || strcmp(*effort, "minimal") == 0 ? "low" : "high";
    return off ? leave_no_budget(asked) : OK;
}

status resolve_effort(const front_end *f, const json_t *body, json_t *asked, diag *err)
{
    const char *effort = NULL;
    TRY(field_word(body, "reasoning_effort", "none, minimal, low, medium, high, xhigh, max",
                   &effort, err));
    bool fits = false;
    TRY(field_bool(body, "fit_to_model", &fits, err));
    if (!effort)
        return OK;
    if (front_end_channels(f))
        TRY(fit_channel_effort(&effort, fits, asked, err));
    bool off = strcmp(effort, "none") == 0;
    json_t *variable;
    if (off && f->can.enable_thinking && !f->can.effort_none)
        variable = json_pack("{sb}", "enable_thinking", false);
    else if (f->can.reasoning_effort)
        variable = json_pack("{ss}", "reasoning_effort", effort);
    else if (f->think->when_asked && f->can.enable_thinking &&
             (fits || strcmp(effort, "medium") == 0))
        variable = json_pack("{sb}", "enable_thinking", true);
    else if (off ? !front_end_reasons(f) : fits || strcmp(effort, "medium") == 0)
        return OK;
    else if (fits)
        return leave_no_budget(asked);
    else
        return diag_field(err, "reasoning_effort",
                          "this model has no reasoning_effort \"%s\"; thinking_token_budget "
                          "bounds its reasoning",
                          effort);
    json_t *kwargs = json_member(asked, "chat_template_kwargs");
    const char *name = json_object_iter_key(json_object_iter(variable));
    const json_t *other = json_object_get(kwargs, name);
    status s = other && !json_equal(other, json_object_get(variable, name))
                   ? diag_field(err, "reasoning_effort",
                                "reasoning_effort and chat_template_kwargs.%s disagree", name)
                   : OK;
    json_object_update(variable, kwargs);
    json_object_set_new(asked, "chat_template_kwargs", variable);
    return s;
}
