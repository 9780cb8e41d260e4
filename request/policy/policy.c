#include "request/policy/policy.h"

#include <assert.h>
#include <stdatomic.h>
#include <time.h>

#include "base/json_field.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "kernels_invariant/profile.h"
#include "request/policy/setting.h"
#include "text/grammar/compile.h"

enum { MAX_TEXT = 256 }; /* an owner, or a required value */

struct policy {
    atomic_size_t users;
    char *id;
    json_t *resolved; /* checked and canonical, with no empty member */
    buf content;
    digest digest;
    buf grammar, grammar_after_reasoning;
};

static status check_id(const char *id, diag *err)
{
    const char *at = strchr(id, '@');
    if (at && is_simple_name((span){id, (size_t)(at - id)}, POLICY_MAX_NAME, "._-") &&
        is_simple_name(span_of(at + 1), POLICY_MAX_NAME, "._-"))
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "a policy's ID is name@version, each of 1 to %d letters, digits and ._-",
                    POLICY_MAX_NAME);
}

/* Adds `value` as a member, which is then borrowed. */
static json_t *add_member(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value);
    return value;
}

static status check_setting_name(span name, diag *err)
{
    if (strlen(name.at) == name.n && setting_named(name.at))
        return OK;
    buf names = {0};
    for (size_t i = 0; i < n_settings; i++)
        buf_printf(&names, "%s%s", i ? ", " : "", settings[i].name);
    diag_set(err, ERR_BAD_INPUT, "\"%.64s\" is not one of: %s", name.at, names.at);
    buf_free(&names);
    return ERR_BAD_INPUT;
}

/* Reads "defaults" or "ceilings". */
static status read_settings(const json_t *entry, const char *key, json_t *out, diag *err)
{
    json_t *given = NULL, *value;
    const char *name;
    TRY(field_typed(entry, key, JSON_OBJECT, &given, err));
    json_object_foreach (given, name, value)
        TRY(field_within(check_setting_name(span_of(name), err), err, "%s", key));
    json_t *into = add_member(out, key, json_object());
    return field_within(settings_read(given, into, err), err, "%s", key);
}

static status read_locked(const json_t *entry, json_t *out, diag *err)
{
    json_t *given = NULL, *name, *locked = add_member(out, "locked", json_array());
    size_t i;
    TRY(field_typed(entry, "locked", JSON_ARRAY, &given, err));
    json_array_foreach (given, i, name)
        TRY(field_within(check_setting_name(json_span(name), err), err, "locked[%zu]", i));
    for (const setting *s = settings; s < settings + n_settings; s++)
        if (json_lists(given, s->name))
            json_array_append_new(locked, json_string(s->name));
    return OK;
}

static status check_ceilings(const json_t *resolved, diag *err)
{
    const char *name;
    json_t *ceiling;
    json_object_foreach (json_member(resolved, "ceilings"), name, ceiling) {
        const setting *s = setting_named(name);
        const json_t *value = json_member(json_member(resolved, "defaults"), name);
        if (!json_is_number(ceiling) || setting_exceeds(s, ceiling, ceiling))
            return diag_set(err, ERR_BAD_INPUT, "ceilings: %s sets no upper limit", name);
        if (strcmp(name, "truncate_prompt_tokens") == 0)
            return diag_set(err, ERR_BAD_INPUT,
                            "ceilings: %s would cut prompts unasked; give it a default", name);
        if (value && setting_exceeds(s, value, ceiling))
            return diag_set(err, ERR_BAD_INPUT, "the default of %s is above its ceiling", name);
    }
    return OK;
}

static bool parse_date(const char *text, int64_t *unix_ms)
{
    struct tm day = {0};
    char again[16];
    if (!strptime(text, "%Y-%m-%d", &day))
        return false;
    *unix_ms = (int64_t)timegm(&day) * 1000; /* this carries February 30 into March */
    return *unix_ms >= 0 && strftime(again, sizeof again, "%Y-%m-%d", &day) &&
           strcmp(again, text) == 0;
}

static status read_date(const json_t *entry, json_t *out, diag *err)
{
    const char *date = NULL;
    int64_t unix_ms;
    TRY(field_text(entry, "template_date", MAX_TEXT, &date, err));
    if (date && !parse_date(date, &unix_ms))
        return diag_set(err, ERR_BAD_INPUT,
                        "template_date is \"%s\", but must be a day since 1970, as YYYY-MM-DD",
                        date);
    if (date)
        add_member(out, "template_date", json_string(date));
    return OK;
}

static const char *const requirements[] = {"mode",      "arithmetic", "model_digest",
                                           "container", "cuda",       "adapter_digest"};

static status read_digest(json_t *required, const char *key, diag *err)
{
    const json_t *given = json_member(required, key);
    digest d;
    if (given && !digest_parse(json_span(given), &d))
        return diag_set(err, ERR_BAD_INPUT, "%s must be sha256: and 64 hex digits", key);
    if (given)
        add_member(required, key, json_string(digest_label(d).text));
    return OK;
}

static status read_requirements(const json_t *given, json_t *out, diag *err)
{
    const char *mode;
    TRY(fields_only(given, "mode, arithmetic, model_digest, adapter_digest, container, cuda", err));
    TRY(field_word(given, "mode", "invariant, fast", &mode, err));
    for (size_t i = 0; i < COUNT_OF(requirements); i++) {
        const char *value = NULL;
        TRY(field_text(given, requirements[i], MAX_TEXT, &value, err));
        if (value)
            add_member(out, requirements[i], json_string(value));
    }
    const char *arithmetic = json_member_text(out, "arithmetic");
    if (arithmetic && !profile_named(arithmetic))
        return diag_set(err, ERR_BAD_INPUT, "this release has no arithmetic \"%s\"", arithmetic);
    TRY(read_digest(out, "model_digest", err));
    return read_digest(out, "adapter_digest", err);
}

/* Otherwise every request under the policy would be refused. */
static status check_schema_can_end(const json_t *defaults, diag *err)
{
    if (json_array_size(json_member(defaults, "stop")) ||
        json_integer_value(json_member(defaults, "min_tokens")) ||
        json_is_true(json_member(defaults, "ignore_eos")))
        return diag_set(err, ERR_BAD_INPUT,
                        "a schema cannot be combined with stop, min_tokens or ignore_eos");
    return OK;
}

static void drop_empty_members(json_t *resolved)
{
    static const char *const keys[] = {"defaults", "locked", "ceilings", "require"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_member(resolved, keys[i]);
        if (!json_object_size(value) && !json_array_size(value))
            json_object_del(resolved, keys[i]);
    }
}

/* A description is a comment, so it is checked and then left out. */
static status resolve(const json_t *entry, json_t *out, diag *err)
{
    const char *owner = "", *description;
    json_t *require = NULL, *schema = NULL;
    TRY(fields_only(
        entry, "owner, description, defaults, locked, ceilings, template_date, require, schema",
        err));
    TRY(field_text(entry, "description", SIZE_MAX, &description, err));
    TRY(field_text(entry, "owner", MAX_TEXT, &owner, err));
    if (!*owner)
        return diag_set(err, ERR_BAD_INPUT, "it needs an owner: who answers for this policy");
    add_member(out, "owner", json_string(owner));
    TRY(read_settings(entry, "defaults", out, err));
    TRY(read_locked(entry, out, err));
    TRY(read_settings(entry, "ceilings", out, err));
    TRY(check_ceilings(out, err));
    TRY(read_date(entry, out, err));
    TRY(field_typed(entry, "require", JSON_OBJECT, &require, err));
    if (require)
        TRY(field_within(read_requirements(require, add_member(out, "require", json_object()), err),
                         err, "require"));
    /* A schema keeps its order, since that is the order of the answer's properties. */
    TRY(field_typed(entry, "schema", JSON_OBJECT, &schema, err));
    if (schema) {
        TRY(check_schema_can_end(json_member(out, "defaults"), err));
        add_member(out, "schema", json_deep_copy(schema));
    }
    drop_empty_members(out);
    return OK;
}

status policy_parse(const char *id, const json_t *entry, policy **out, diag *err)
{
    *out = NULL;
    TRY(check_id(id, err));
    policy *p = mem_new(1, sizeof *p);
    atomic_init(&p->users, 1);
    p->id = str_copy(id);
    p->resolved = json_object();
    status s = resolve(entry, p->resolved, err);
    if (s != OK) {
        policy_release(p);
        return s;
    }
    jw_value(&p->content, NULL, p->resolved);
    p->digest = sha256(buf_span(&p->content));
    *out = p;
    return OK;
}

policy *policy_default(void)
{
    policy *p;
    diag err;
    json_t *entry = json_pack("{ss}", "owner", "verbatim");
    policy_parse(POLICY_DEFAULT_ID, entry, &p, &err);
    json_decref(entry);
    assert(p);
    return p;
}

policy *policy_retain(policy *p)
{
    atomic_fetch_add(&p->users, 1);
    return p;
}

void policy_release(policy *p)
{
    if (!p || atomic_fetch_sub(&p->users, 1) > 1)
        return;
    free(p->id);
    json_decref(p->resolved);
    buf_free(&p->content);
    buf_free(&p->grammar);
    buf_free(&p->grammar_after_reasoning);
    free(p);
}

const char *policy_id(const policy *p)
{
    return p->id;
}

span policy_content(const policy *p)
{
    return buf_span(&p->content);
}

const json_t *policy_resolved(const policy *p)
{
    return p->resolved;
}

digest policy_digest(const policy *p)
{
    return p->digest;
}

const json_t *policy_setting(const policy *p, const char *field)
{
    return json_member(json_member(p->resolved, "defaults"), field);
}

const json_t *policy_ceiling(const policy *p, const char *field)
{
    return json_member(json_member(p->resolved, "ceilings"), field);
}

bool policy_locks(const policy *p, const char *field)
{
    return json_lists(json_member(p->resolved, "locked"), field);
}

const json_t *policy_schema(const policy *p)
{
    return json_member(p->resolved, "schema");
}

status policy_compile_schema(policy *p, diag *err)
{
    const json_t *schema = policy_schema(p);
    if (!schema)
        return OK;
    TRY(compile_schema(schema, &p->grammar, err));
    return compile_schema_after_reasoning(schema, &p->grammar_after_reasoning, err);
}

span policy_grammar(const policy *p, bool after_reasoning)
{
    return buf_span(after_reasoning ? &p->grammar_after_reasoning : &p->grammar);
}

bool policy_template_clock(const policy *p, int64_t *unix_ms)
{
    const char *date = json_member_text(p->resolved, "template_date");
    return date && parse_date(date, unix_ms);
}

status policy_check_runtime(const policy *p, const policy_runtime *runtime, diag *err)
{
    const json_t *required = json_member(p->resolved, "require");
    bool names_parts = json_member(required, "adapter_digest") && runtime->base_digest &&
                       json_member_is(required, "model_digest", runtime->base_digest);
    const char *actual[COUNT_OF(requirements)] = {
        runtime->mode,
        runtime->arithmetic,
        names_parts ? runtime->base_digest : runtime->model_digest,
        runtime->container,
        runtime->cuda,
        runtime->adapter_digest};
    for (size_t i = 0; i < COUNT_OF(requirements); i++) {
        const char *wanted = json_member_text(required, requirements[i]);
        if (wanted && (!actual[i] || strcmp(wanted, actual[i]) != 0))
            return diag_set(err, ERR_BAD_INPUT, "policy %s requires %s %s, but this process has %s",
                            p->id, requirements[i], wanted, actual[i] ? actual[i] : "none");
    }
    return OK;
}
