#include "request/policy/diff.h"

#include "base/json_read.h"
#include "base/json_write.h"
#include "base/mem.h"

/* By their text, since the order of a schema's properties counts. */
static bool same_value(const json_t *a, const json_t *b)
{
    buf left = {0}, right = {0};
    jw_value(&left, NULL, a);
    jw_value(&right, NULL, b);
    bool same = span_equal(buf_span(&left), buf_span(&right));
    buf_free(&left);
    buf_free(&right);
    return same;
}

static void compare_field(json_t *fields, const char *name, const json_t *a, const json_t *b)
{
    if (!same_value(a, b))
        json_array_append_new(fields, json_pack("{ss so? so?}", "field", name, "old",
                                                json_deep_copy(a), "new", json_deep_copy(b)));
}

/* An object with the keys of both, which may be NULL. The caller owns it. */
static json_t *all_keys(const json_t *a, const json_t *b)
{
    json_t *keys = json_object();
    json_object_update(keys, (json_t *)a);
    json_object_update(keys, (json_t *)b);
    return keys;
}

/* Goes into groups of settings, such as "defaults", but not into their values or a schema. */
static void compare_members(json_t *fields, const char *group, const json_t *a, const json_t *b)
{
    json_t *keys = all_keys(a, b), *value;
    const char *key;
    json_object_foreach (keys, key, value) {
        char *name = group ? str_format("%s.%s", group, key) : str_copy(key);
        if (!group && json_is_object(value) && strcmp(key, "schema") != 0)
            compare_members(fields, key, json_member(a, key), json_member(b, key));
        else
            compare_field(fields, name, json_member(a, key), json_member(b, key));
        free(name);
    }
    json_decref(keys);
}

/* Returns the new entry's list of fields. */
static json_t *add_change(json_t *changes, const char *kind, const char *name, bool was, bool is,
                          const char *against)
{
    const char *change = !was ? "added" : !is ? "removed" : "changed";
    json_t *fields = json_array();
    json_array_append_new(changes,
                          json_pack("{ss ss ss ss* so}", "kind", kind, "name", name, "change",
                                    change, "against", against, "fields", fields));
    return fields;
}

/* The last policy in the file that has the name of `id`, or NULL. */
static const policy *earlier_version(const policy_file *f, const char *id)
{
    for (size_t i = policy_file_count(f); i--;)
        if (strncmp(policy_id(policy_file_at(f, i)), id, strcspn(id, "@") + 1) == 0)
            return policy_file_at(f, i);
    return NULL;
}

static void diff_policies(json_t *changes, const policy_file *before, const policy_file *after)
{
    for (size_t i = 0; i < policy_file_count(before); i++) {
        const char *id = policy_id(policy_file_at(before, i));
        if (!policy_file_find(after, id))
            add_change(changes, "policy", id, true, false, NULL);
    }
    for (size_t i = 0; i < policy_file_count(after); i++) {
        const policy *now = policy_file_at(after, i);
        const policy *same = policy_file_find(before, policy_id(now));
        if (same && digest_equal(policy_digest(same), policy_digest(now)))
            continue;
        const policy *base = same ? same : earlier_version(before, policy_id(now));
        json_t *fields = add_change(changes, "policy", policy_id(now), same, true,
                                    base && !same ? policy_id(base) : NULL);
        compare_members(fields, NULL, base ? policy_resolved(base) : NULL, policy_resolved(now));
    }
}

static void diff_routes(json_t *changes, const json_t *before, const json_t *after)
{
    json_t *names = all_keys(before, after), *unused;
    const char *name;
    json_object_foreach (names, name, unused) {
        const json_t *a = json_member(before, name), *b = json_member(after, name);
        if (!same_value(a, b))
            compare_field(add_change(changes, "route", name, a, b, NULL), "variants", a, b);
    }
    json_decref(names);
}

json_t *policy_file_diff(const policy_file *before, const policy_file *after)
{
    json_t *changes = json_array();
    diff_policies(changes, before, after);
    diff_routes(changes, policy_file_routes(before), policy_file_routes(after));
    return changes;
}
