#include "request/policy/policy_file.h"

#include <stdatomic.h>

#include "base/file.h"
#include "base/format.h"
#include "base/json_field.h"
#include "base/json_write.h"
#include "base/mem.h"

enum { MAX_POLICIES = 4096, MAX_VARIANTS = 256, MAX_WEIGHT = 1000000, DEFAULT_WEIGHT = 100 };

enum { FILE_FORMAT = 1 };

struct policy_file {
    atomic_size_t users;
    buf text;
    VEC(policy *) policies;
    json_t *routes; /* name: [{policy, weight, callers?}] */
};

static status add_policy(policy_file *f, const char *id, const json_t *entry, diag *err)
{
    policy *p;
    TRY(policy_parse(id, entry, &p, err));
    vec_push(&f->policies, p);
    policy *built_in = policy_default();
    bool redefines = strcmp(id, policy_id(built_in)) == 0 &&
                     !digest_equal(policy_digest(p), policy_digest(built_in));
    policy_release(built_in);
    if (redefines)
        return diag_set(err, ERR_BAD_INPUT, "that ID is built in; give this a new version");
    return field_within(policy_compile_schema(p, err), err, "schema");
}

static status add_variant(const policy_file *f, const json_t *given, json_t *variants, diag *err)
{
    const char *id = "";
    int32_t weight = DEFAULT_WEIGHT;
    json_t *callers = NULL, *caller;
    size_t i;
    TRY(fields_only(given, "policy, weight, callers", err));
    TRY(field_text(given, "policy", SIZE_MAX, &id, err));
    TRY(field_int(given, "weight", 0, MAX_WEIGHT, &weight, err));
    TRY(field_typed(given, "callers", JSON_ARRAY, &callers, err));
    if (!policy_file_find(f, id))
        return diag_set(err, ERR_BAD_INPUT, "policy \"%s\" is not among the file's policies", id);
    json_array_foreach (callers, i, caller)
        if (json_span(caller).n == 0)
            return diag_set(err, ERR_BAD_INPUT, "callers[%zu] must be an API key's name", i);
    json_array_append_new(
        variants, json_pack("{ss si sO*}", "policy", id, "weight", weight, "callers", callers));
    return OK;
}

static uint64_t weight_of(const json_t *variant)
{
    return (uint64_t)json_integer_value(json_member(variant, "weight"));
}

static status add_route(policy_file *f, const char *name, const json_t *given, diag *err)
{
    if (!is_simple_name(span_of(name), POLICY_MAX_NAME, "._-"))
        return diag_set(err, ERR_BAD_INPUT, "a route's name is 1 to %d letters, digits and ._-",
                        POLICY_MAX_NAME);
    if (json_array_size(given) < 1 || json_array_size(given) > MAX_VARIANTS)
        return diag_set(err, ERR_BAD_INPUT,
                        "it must list 1 to %d variants, as in [{\"policy\": \"%s@1\"}]",
                        MAX_VARIANTS, name);
    json_t *variants = json_array();
    json_object_set_new(f->routes, name, variants);
    uint64_t total = 0;
    for (size_t i = 0; i < json_array_size(given); i++) {
        TRY(field_within(add_variant(f, json_array_get(given, i), variants, err), err,
                         "variant %zu", i + 1));
        total += weight_of(json_array_get(variants, i));
    }
    return total ? OK : diag_set(err, ERR_BAD_INPUT, "every weight is 0");
}

static status read_file(policy_file *f, const json_t *file, diag *err)
{
    json_t *policies = NULL, *routes = NULL, *entry;
    const char *name;
    int64_t format;
    if (!json_whole(json_member(file, "format"), &format) || format < 1)
        return diag_set(err, ERR_BAD_INPUT, "a policy file needs \"format\": %d", FILE_FORMAT);
    if (format > FILE_FORMAT)
        return format_too_new(err, ERR_BAD_INPUT, "the policy file", format, FILE_FORMAT);
    TRY(fields_only(file, "format, description, policies, routes", err));
    TRY(field_typed(file, "policies", JSON_OBJECT, &policies, err));
    TRY(field_typed(file, "routes", JSON_OBJECT, &routes, err));
    if (json_object_size(policies) > MAX_POLICIES || json_object_size(routes) > MAX_POLICIES)
        return diag_set(err, ERR_BAD_INPUT, "the limit is %d policies, and as many routes",
                        MAX_POLICIES);
    json_object_foreach (policies, name, entry)
        TRY(field_within(add_policy(f, name, entry, err), err, "policy %.130s", name));
    json_object_foreach (routes, name, entry)
        TRY(field_within(add_route(f, name, entry, err), err, "route %.65s", name));
    return OK;
}

status policy_file_parse(span text, policy_file **out, diag *err)
{
    *out = NULL;
    if (text.n > POLICY_FILE_MAX_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "the file is longer than %d bytes",
                        POLICY_FILE_MAX_BYTES);
    json_t *file;
    TRY(json_parse(text, JSON_KEEP_LONG, &file, err));
    policy_file *f = mem_new(1, sizeof *f);
    atomic_init(&f->users, 1);
    buf_add_span(&f->text, text);
    f->routes = json_object();
    status s = read_file(f, file, err);
    json_decref(file);
    if (s == OK)
        *out = f;
    else
        policy_file_release(f);
    return s;
}

status policy_file_read(const char *path, policy_file **out, diag *err)
{
    buf text = {0};
    *out = NULL;
    status s = file_read(path, POLICY_FILE_MAX_BYTES, &text, err);
    if (s == OK && (s = policy_file_parse(buf_span(&text), out, err)) != OK)
        diag_prefix(err, "%s", path);
    buf_free(&text);
    return s;
}

policy_file *policy_file_retain(policy_file *f)
{
    atomic_fetch_add(&f->users, 1);
    return f;
}

void policy_file_release(policy_file *f)
{
    if (!f || atomic_fetch_sub(&f->users, 1) > 1)
        return;
    for (size_t i = 0; i < f->policies.n; i++)
        policy_release(f->policies.at[i]);
    vec_free(&f->policies);
    json_decref(f->routes);
    buf_free(&f->text);
    free(f);
}

span policy_file_text(const policy_file *f)
{
    return buf_span(&f->text);
}

size_t policy_file_count(const policy_file *f)
{
    return f->policies.n;
}

policy *policy_file_at(const policy_file *f, size_t index)
{
    return f->policies.at[index];
}

policy *policy_file_find(const policy_file *f, const char *id)
{
    for (size_t i = 0; i < f->policies.n; i++)
        if (strcmp(policy_id(f->policies.at[i]), id) == 0)
            return f->policies.at[i];
    return NULL;
}

const json_t *policy_file_routes(const policy_file *f)
{
    return f->routes;
}

static policy *policy_of(const policy_file *f, const json_t *variant)
{
    return policy_file_find(f, json_member_text(variant, "policy"));
}

static status check_any(const policy *p, const policy_runtime *runtimes, size_t n, diag *err)
{
    for (size_t i = n; i-- > 0;)
        if (policy_check_runtime(p, &runtimes[i], err) == OK)
            return OK;
    return n > 1 ? diag_prefix(err, "no model here will do; for the first") : err->code;
}

status policy_file_check_runtimes(const policy_file *f, const policy_runtime *runtimes, size_t n,
                                  diag *err)
{
    const char *name;
    json_t *variants, *variant;
    size_t i;
    json_object_foreach (f->routes, name, variants)
        json_array_foreach (variants, i, variant)
            TRY(check_any(policy_of(f, variant), runtimes, n, err));
    return OK;
}

status policy_file_check_versions(const policy_file *previous, const policy_file *next, diag *err)
{
    for (size_t i = 0; i < next->policies.n; i++) {
        const policy *now = next->policies.at[i];
        const policy *before = policy_file_find(previous, policy_id(now));
        if (before && !digest_equal(policy_digest(before), policy_digest(now)))
            return diag_set(err, ERR_BAD_INPUT,
                            "policy %s has changed but its version has not; give it a new version",
                            policy_id(now));
    }
    return OK;
}

/* A variant's weight among those that name `caller`; if that is NULL, among those for anyone. */
static uint64_t weight_for(const json_t *variant, const char *caller)
{
    const json_t *callers = json_member(variant, "callers");
    return (caller ? json_lists(callers, caller) : !callers) ? weight_of(variant) : 0;
}

/* The variants share [0, 2^32) in order, so a shift of weight moves only the users that it must. */
static const json_t *variant_at(const json_t *variants, const char *caller, uint32_t point)
{
    uint64_t total = 0, passed = 0;
    const json_t *variant;
    size_t i;
    json_array_foreach (variants, i, variant)
        total += weight_for(variant, caller);
    json_array_foreach (variants, i, variant)
        if ((passed += weight_for(variant, caller)) > point * total >> 32)
            return variant;
    return NULL;
}

/* The route is hashed too, so that one user is not first in every trial. */
static uint32_t sticky_point(const char *route, const char *user)
{
    buf key = {0};
    buf_printf(&key, "%s\n%s", route, user);
    digest d = sha256(buf_span(&key));
    buf_free(&key);
    return (uint32_t)d.bytes[0] << 24 | (uint32_t)(d.bytes[1] << 16 | d.bytes[2] << 8 | d.bytes[3]);
}

status policy_choose(const policy_file *f, const policy_query *q, policy **out, diag *err)
{
    const char *route = q->route ? q->route : "default";
    const json_t *variants = f ? json_member(f->routes, route) : NULL;
    *out = NULL;
    if (!variants && strcmp(route, "default") == 0) {
        *out = policy_default();
        return OK;
    }
    if (!variants)
        return diag_field(err, "route", "there is no route \"%s\"%s", route,
                          f ? " in the policy file" : "; no policy file was given (--policies)");
    uint32_t point = q->user && *q->user ? sticky_point(route, q->user) : (uint32_t)q->random;
    const json_t *variant = variant_at(variants, q->caller, point);
    if (!variant && !(variant = variant_at(variants, NULL, point)))
        return diag_field(err, "route", "route \"%s\" has no variant for this caller", route);
    *out = policy_retain(policy_of(f, variant));
    return OK;
}

status policy_choose_again(const policy_file *f, const policy_query *q, const char *id,
                           policy **out, diag *err)
{
    TRY(policy_choose(f, q, out, err));
    if (!f || (q->user && *q->user))
        return OK;
    const json_t *variants = json_member(f->routes, q->route ? q->route : "default"), *variant;
    const char *known_as = variant_at(variants, q->caller, 0) ? q->caller : NULL;
    size_t i;
    json_array_foreach (variants, i, variant)
        if (weight_for(variant, known_as) && json_member_is(variant, "policy", id)) {
            policy_release(*out);
            *out = policy_retain(policy_of(f, variant));
        }
    return OK;
}

char *policy_user_for(const policy_file *f, policy_query q, const policy *wanted, const char *stem)
{
    enum { MOST_USERS_TRIED = 1 << 16 };
    char *user = str_copy(stem);
    for (int n = 1; wanted && n < MOST_USERS_TRIED; n++) {
        policy *chosen;
        diag ignored;
        q.user = user;
        policy_choose(f, &q, &chosen, &ignored);
        bool reached = chosen && strcmp(policy_id(chosen), policy_id(wanted)) == 0;
        policy_release(chosen);
        if (reached)
            break;
        free(user);
        user = str_format("%s-%d", stem, n);
    }
    return user;
}

/* Notes in `reached` each policy that it lists: true if it has any weight, here or elsewhere. */
static void write_route_view(const char *name, const json_t *variants, const char *caller,
                             json_t *reached, buf *out)
{
    const json_t *variant;
    size_t i;
    jw_array(out, name);
    json_array_foreach (variants, i, variant) {
        const char *id = json_member_text(variant, "policy");
        uint64_t weight = weight_for(variant, caller);
        jw_object(out, NULL);
        jw_text(out, "policy", id);
        jw_int(out, "weight", (int64_t)weight);
        jw_object_end(out);
        if (weight || !json_member(reached, id))
            json_object_set_new(reached, id, json_boolean(weight));
    }
    jw_array_end(out);
}

/* The built-in policy is no secret, and a file that changed its content would be refused. */
static void write_policy_view(const policy *p, const json_t *reached, buf *out)
{
    const char *id = policy_id(p);
    const json_t *listed = json_member(reached, id);
    if (!listed)
        return;
    bool shown = json_is_true(listed) || strcmp(id, POLICY_DEFAULT_ID) == 0;
    jw_raw(out, id, shown ? policy_content(p) : span_of("{\"owner\":\"withheld\"}"));
}

void policy_file_write_view(const policy_file *f, const char *caller, buf *out)
{
    const char *name;
    json_t *variants, *reached = json_object();
    jw_object(out, NULL);
    jw_int(out, "format", FILE_FORMAT);
    jw_object(out, "routes");
    json_object_foreach (f ? f->routes : NULL, name, variants) {
        const char *known_as = variant_at(variants, caller, 0) ? caller : NULL;
        if (variant_at(variants, known_as, 0))
            write_route_view(name, variants, known_as, reached, out);
    }
    jw_object_end(out);
    jw_object(out, "policies");
    for (size_t i = 0; f && i < f->policies.n; i++)
        write_policy_view(f->policies.at[i], reached, out);
    jw_object_end(out);
    jw_object_end(out);
    json_decref(reached);
}
