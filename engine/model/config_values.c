#include "engine/model/config_values.h"

status config_size(const json_t *object, const char *key, int32_t *out, diag *err)
{
    const json_t *value = json_member(object, key);
    int64_t whole = *out;
    if (value && (!json_whole(value, &whole) || whole < 0 || whole > INT32_MAX))
        return diag_set(err, ERR_BAD_MODEL, "%s must be a whole number from 0 to %d", key,
                        INT32_MAX);
    *out = (int32_t)whole;
    return OK;
}

status config_real(const json_t *object, const char *key, double *out, diag *err)
{
    const json_t *value = json_member(object, key);
    if (value && !json_is_number(value))
        return diag_set(err, ERR_BAD_MODEL, "%s must be a number", key);
    *out = value ? json_number_value(value) : *out;
    return OK;
}

status config_switch(const json_t *object, const char *key, bool *out, diag *err)
{
    const json_t *value = json_member(object, key);
    if (value && !json_is_boolean(value))
        return diag_set(err, ERR_BAD_MODEL, "%s must be true or false", key);
    *out = value ? json_is_true(value) : *out;
    return OK;
}

status config_text(const json_t *object, const char *key, const char **out, diag *err)
{
    const json_t *value = json_member(object, key);
    if (value && !json_is_string(value))
        return diag_set(err, ERR_BAD_MODEL, "%s must be a string", key);
    *out = value ? json_string_value(value) : *out;
    return OK;
}

bool config_is_set(const json_t *object, const char *key)
{
    const json_t *value = json_member(object, key);
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

status config_expect_text(const json_t *object, const char *key, const char *only, diag *err)
{
    const char *value = only;
    TRY(config_text(object, key, &value, err));
    if (strcmp(value, only) == 0)
        return OK;
    return diag_set(err, ERR_BAD_MODEL, "%s \"%.60s\" is not supported, only %s", key, value, only);
}

status config_refuse(const char *key, const char *what, diag *err)
{
    return diag_set(err, ERR_BAD_MODEL, "%s is not supported: it asks for %s", key, what);
}

status config_refuse_if_set(const json_t *object, const char *key, const char *what, diag *err)
{
    return config_is_set(object, key) ? config_refuse(key, what, err) : OK;
}

status config_require(const json_t *object, const char *key, diag *err)
{
    return json_member(object, key) ? OK : diag_set(err, ERR_BAD_MODEL, "%s is missing", key);
}

status config_require_size(const json_t *object, const char *key, int32_t *out, diag *err)
{
    TRY(config_require(object, key, err));
    return config_size(object, key, out, err);
}

status config_require_real(const json_t *object, const char *key, double *out, diag *err)
{
    TRY(config_require(object, key, err));
    return config_real(object, key, out, err);
}
