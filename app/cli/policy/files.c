/* `policy check`, `policy show` and `policy diff`, which read only files. */
#include "app/cli/policy/shared.h"

#include "base/json_read.h"
#include "base/json_write.h"
#include "request/policy/diff.h"

static const flag check_flags[] = {
    {.name = "previous",
     .value = "FILE",
     .help = "also refuse a policy that differs from the one with its ID in this file"},
    {0},
};

/* Reads the file that --policies or the first operand names. At most `others` operands may remain,
 * and *next is the first of them, or NULL. */
static status read_named_file(const args *a, size_t others, policy_file **out, const char **next,
                              diag *err)
{
    const char *path = args_text(a, "policies");
    size_t used = 0;
    if (!path && a->operands.n)
        path = a->operands.at[used++];
    if (!path)
        return diag_set(err, ERR_BAD_INPUT, "name the policy FILE; see `verbatim policy --help`");
    *next = used < a->operands.n ? a->operands.at[used] : NULL;
    if (a->operands.n > used + others)
        return diag_set(err, ERR_BAD_INPUT, "give the file once: as FILE, or with --policies");
    return policy_file_read(path, out, err);
}

static bool leads_to(const json_t *variants, const policy *p)
{
    const json_t *variant;
    size_t i;
    json_array_foreach (variants, i, variant)
        if (span_is(json_span(json_member(variant, "policy")), policy_id(p)))
            return true;
    return false;
}

/* `name` is NULL for all, or a policy's ID, or its name, or a route that leads to it. */
static bool policy_selected(const policy_file *f, const policy *p, const char *name)
{
    const char *id = policy_id(p);
    return !name || strcmp(name, id) == 0 || span_is((span){id, strcspn(id, "@")}, name) ||
           leads_to(json_member(policy_file_routes(f), name), p);
}

static void write_selection_json(const policy_file *f, const char *name, buf *out)
{
    const char *route;
    json_t *variants;
    jw_object(out, "policies");
    for (size_t i = 0; i < policy_file_count(f); i++) {
        const policy *p = policy_file_at(f, i);
        if (!policy_selected(f, p, name))
            continue;
        jw_object(out, policy_id(p));
        jw_text(out, "digest", digest_label(policy_digest(p)).text);
        jw_raw(out, "content", policy_content(p));
        jw_object_end(out);
    }
    jw_object_end(out);
    jw_object(out, "routes");
    json_object_foreach ((json_t *)policy_file_routes(f), route, variants)
        if (!name || strcmp(name, route) == 0)
            jw_value(out, route, variants);
    jw_object_end(out);
}

static void write_policy(const policy *p, buf *out)
{
    const char *key;
    json_t *value;
    buf_printf(out, "policy %s\n  %-14s %s\n", policy_id(p), "digest",
               digest_label(policy_digest(p)).text);
    json_object_foreach ((json_t *)policy_resolved(p), key, value) {
        buf_printf(out, "  %-14s ", key);
        jw_value(out, NULL, value);
        buf_add_char(out, '\n');
    }
}

static void write_route(const char *name, const json_t *variants, buf *out)
{
    const json_t *variant;
    size_t i;
    buf_printf(out, "route %s\n", name);
    json_array_foreach (variants, i, variant) {
        buf_printf(out, "  %-14s weight ", json_member_text(variant, "policy"));
        jw_value(out, NULL, json_member(variant, "weight"));
        if (json_member(variant, "callers")) {
            buf_add_text(out, ", for ");
            jw_value(out, NULL, json_member(variant, "callers"));
        }
        buf_add_char(out, '\n');
    }
}

static void write_selection(const policy_file *f, const char *name, buf *out)
{
    const char *route;
    json_t *variants;
    for (size_t i = 0; i < policy_file_count(f); i++)
        if (policy_selected(f, policy_file_at(f, i), name))
            write_policy(policy_file_at(f, i), out);
    json_object_foreach ((json_t *)policy_file_routes(f), route, variants)
        if (!name || strcmp(name, route) == 0)
            write_route(route, variants, out);
}

static status show(const args *a, diag *err)
{
    policy_file *f;
    const char *name;
    TRY(read_named_file(a, 1, &f, &name, err));
    bool found = !name;
    for (size_t i = 0; i < policy_file_count(f); i++)
        found |= policy_selected(f, policy_file_at(f, i), name);
    buf out = {0};
    if (found && args_has(a, "json")) {
        jw_object(&out, NULL);
        write_selection_json(f, name, &out);
        buf_add_text(&out, "}\n");
    } else {
        write_selection(f, name, &out);
    }
    print_and_clear(&out);
    policy_file_release(f);
    return found ? OK
                 : diag_set(err, ERR_BAD_INPUT, "the file has no policy or route \"%s\"", name);
}

static status check(const args *a, diag *err)
{
    policy_file *f = NULL, *previous = NULL;
    const char *none;
    status s = read_named_file(a, 0, &f, &none, err);
    if (s == OK && args_has(a, "previous"))
        s = policy_file_read(args_text(a, "previous"), &previous, err);
    if (s == OK && previous)
        s = policy_file_check_versions(previous, f, err);
    policy_file_release(previous);
    buf out = {0};
    if (args_has(a, "json")) {
        jw_object(&out, NULL);
        jw_bool(&out, "ok", s == OK);
        if (s == OK)
            write_selection_json(f, NULL, &out);
        else
            jw_text(&out, "error", err->message);
        buf_add_text(&out, "}\n");
    } else if (s == OK) {
        size_t policies = policy_file_count(f), routes = json_object_size(policy_file_routes(f));
        buf_printf(&out, "ok: %zu %s, %zu %s\n", policies, policies == 1 ? "policy" : "policies",
                   routes, routes == 1 ? "route" : "routes");
    }
    print_and_clear(&out);
    policy_file_release(f);
    return s;
}

static void write_change(const json_t *change, buf *out)
{
    const json_t *fields = json_member(change, "fields"), *field;
    const char *against = json_member_text(change, "against");
    size_t i;
    buf_printf(out, "%s %s: %s%s%s\n", json_member_text(change, "kind"),
               json_member_text(change, "name"), json_member_text(change, "change"),
               against ? ", compared with " : "", against ? against : "");
    json_array_foreach (fields, i, field) {
        buf_printf(out, "  %s: ", json_member_text(field, "field"));
        jw_value(out, NULL, json_member(field, "old"));
        buf_add_text(out, " -> ");
        jw_value(out, NULL, json_member(field, "new"));
        buf_add_char(out, '\n');
    }
}

static status print_diff(const policy_file *before, const policy_file *after, bool as_json,
                         diag *err)
{
    json_t *changes = policy_file_diff(before, after);
    status s = policy_file_check_versions(before, after, err);
    buf out = {0};
    if (as_json) {
        jw_object(&out, NULL);
        jw_bool(&out, "ok", s == OK);
        jw_value(&out, "changes", changes);
        buf_add_text(&out, "}\n");
    } else {
        for (size_t i = 0; i < json_array_size(changes); i++)
            write_change(json_array_get(changes, i), &out);
        buf_add_text(&out, json_array_size(changes) ? "" : "no changes\n");
    }
    print_and_clear(&out);
    json_decref(changes);
    return s;
}

static status diff(const args *a, diag *err)
{
    if (a->operands.n != 2)
        return diag_set(err, ERR_BAD_INPUT, "name the OLD and the NEW policy file");
    policy_file *before, *after = NULL;
    TRY(policy_file_read(a->operands.at[0], &before, err));
    status s = policy_file_read(a->operands.at[1], &after, err);
    if (s == OK)
        s = print_diff(before, after, args_has(a, "json"), err);
    policy_file_release(before);
    policy_file_release(after);
    return s;
}

const command policy_check_command = {
    .name = "check",
    .summary = "Checks a policy file, its schemas included.",
    .usage = "FILE [--previous FILE] [--json]",
    .details = "What a policy requires of the model and the machine is checked when the file is\n"
               "put in force.",
    .examples = "verbatim policy check policies/example.json\n"
                "verbatim policy check policies.json --previous deployed.json",
    .flags = {policy_file_flags, check_flags, json_flags},
    .max_operands = 1,
    .run = check,
};

const command policy_show_command = {
    .name = "show",
    .summary = "Prints policies as they are resolved, with their digests, and routes.",
    .usage = "FILE [NAME] [--json]",
    .details = "NAME is a route, a policy's name, or name@version.",
    .examples = "verbatim policy show policies/example.json\n"
                "verbatim policy show policies/example.json chat@1 --json",
    .flags = {policy_file_flags, json_flags},
    .max_operands = 2,
    .run = show,
};

const command policy_diff_command = {
    .name = "diff",
    .summary = "Lists what changed between two policy files.",
    .usage = "OLD NEW [--json]",
    .details = "A new version is compared with the last one of its name in OLD. The status is 2\n"
               "if a policy has changed and its version has not.",
    .examples = "verbatim policy diff deployed.json policies.json",
    .flags = {json_flags},
    .max_operands = 2,
    .run = diff,
};
