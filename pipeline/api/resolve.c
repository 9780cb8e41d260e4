#include "pipeline/api/resolve.h"

#include "base/json_read.h"
#include "base/json_write.h"
#include "pipeline/policy/setting.h"

/* What a request that says nothing gets, or NULL. The caller owns it. */
static json_t *standing_value(const setting *s, const policy *p, const json_t *model)
{
    const json_t *set = policy_setting(p, s->name), *ceiling = policy_ceiling(p, s->name);
    if (!set)
        set = json_member(model, s->name);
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

static status resolve_one(const setting *s, json_t *asked, const policy *p, const json_t *model,
                          json_t *out, diag *err)
{
    const json_t *ceiling = policy_ceiling(p, s->name);
    json_t *standing = standing_value(s, p, model);
    json_t *value = asked ? laid_over(s, standing, asked) : json_incref(standing);
    status result = OK;
    if (asked && policy_locks(p, s->name) && !json_equal(value, standing))
        result = refuse(s, p, "locked at", standing, err);
    else if (asked && ceiling && setting_exceeds(s, value, ceiling))
        result = refuse(s, p, "limited to", ceiling, err);
    json_decref(standing);
    if (value)
        json_object_set_new(out, s->name, value);
    return result;
}

status resolve_settings(const json_t *asked, const policy *p, const json_t *model, json_t *out,
                        diag *err)
{
    for (const setting *s = settings; s < settings + n_settings; s++)
        TRY(resolve_one(s, json_member(asked, s->name), p, model, out, err));
    return OK;
}
