#include "app/cli/command.h"

#include "base/json_read.h"
#include "base/json_write.h"
#include "library/flags/selection_flags.h"
#include "request/policy/diff.h"
#include "service/policy_state.h"

static const flag policy_json_flags[] = {
    {.name = "json", .help = "print one JSON object"},
    {0},
};

static const flag policy_file_flags[] = {
    {.name = "policies", .value = "FILE", .help = "the policy file, in place of the operand"},
    {0},
};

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

/* ---- The commands that read a store ---- */

static status with_state(const args *a, status (*act)(policy_state *, bool, buf *, diag *),
                         diag *err)
{
    if (a->operands.n && args_has(a, "policies"))
        return diag_set(err, ERR_BAD_INPUT, "give the file once: as FILE, or with --policies");
    char *store;
    TRY(store_folder_from_args(a, &store, err));
    policy_state p;
    buf out = {0};
    status s = policy_state_read(
        store, a->operands.n ? a->operands.at[0] : args_text(a, "policies"), &p, err);
    if (s == OK)
        s = act(&p, args_has(a, "json"), &out, err);
    print_and_clear(&out);
    policy_state_free(&p);
    free(store);
    return s;
}

static void write_routes(const json_t *routes, buf *out)
{
    const char *name;
    json_t *variants, *variant;
    size_t i;
    json_object_foreach ((json_t *)routes, name, variants) {
        buf_printf(out, "  route %s:", name);
        json_array_foreach (variants, i, variant)
            buf_printf(out, "%s %s (weight %g%s)", i ? "," : "",
                       json_member_text(variant, "policy"),
                       json_number_value(json_member(variant, "weight")),
                       json_member(variant, "callers") ? ", for named callers" : "");
        buf_add_char(out, '\n');
    }
}

static status write_recorded(const recorded_policies *r, bool as_json, buf *out, diag *err)
{
    policy_file *f;
    TRY(policy_file_parse(buf_span(&r->file), &f, err));
    if (as_json) {
        jw_object(out, NULL);
        jw_text(out, "digest", recorded_policies_digest(r).text);
        jw_text(out, "recorded", r->time.text);
        jw_object(out, "policies");
        for (size_t i = 0; i < policy_file_count(f); i++)
            jw_text(out, policy_id(policy_file_at(f, i)),
                    digest_label(policy_digest(policy_file_at(f, i))).text);
        jw_object_end(out);
        jw_value(out, "routes", policy_file_routes(f));
        jw_object_end(out);
    } else {
        buf_printf(out, "%s, recorded %s\n", recorded_policies_digest(r).text, r->time.text);
        write_routes(policy_file_routes(f), out);
    }
    policy_file_release(f);
    return OK;
}

static void write_servers(const json_t *servers, buf *out)
{
    for (size_t i = 0; i < json_array_size(servers); i++) {
        buf_printf(out, "server %s follows %s\n  has %s since %s\n", server_text(servers, i, "url"),
                   server_text(servers, i, "file"), server_text(servers, i, "digest"),
                   server_text(servers, i, "since"));
        if (server_refusal(servers, i))
            buf_printf(out, "  REFUSED the file as it stands: %s\n", server_refusal(servers, i));
    }
    if (!json_array_size(servers))
        buf_add_text(out, "no running server follows a policy file\n");
}

static status write_status(policy_state *p, bool as_json, buf *out, diag *err)
{
    buf_add_text(out, as_json ? "{\"in_force\":" : "in force: ");
    if (p->history.n)
        TRY(write_recorded(&p->history.at[p->current], as_json, out, err));
    else
        buf_add_text(out, as_json ? "null" : "default@1 alone; the log has no policy file\n");
    if (!as_json) {
        write_servers(p->servers, out);
        return OK;
    }
    bool ok = true;
    for (size_t i = 0; i < json_array_size(p->servers); i++)
        ok &= !server_refusal(p->servers, i);
    jw_value(out, "servers", p->servers);
    jw_bool(out, "ok", ok);
    buf_add_text(out, "}\n");
    return OK;
}

static status roll_back(policy_state *p, bool as_json, buf *out, diag *err)
{
    const char *path;
    const recorded_policies *r;
    TRY(policy_roll_back(p, &path, &r, err));
    if (!as_json) {
        buf_printf(out, "restored %s to ", path);
        return write_recorded(r, false, out, err);
    }
    jw_object(out, NULL);
    jw_text(out, "file", path);
    jw_key(out, span_of("restored"));
    TRY(write_recorded(r, true, out, err));
    buf_add_text(out, "}\n");
    return OK;
}

static status run_status(const args *a, diag *err)
{
    return with_state(a, write_status, err);
}

static status run_rollback(const args *a, diag *err)
{
    return with_state(a, roll_back, err);
}

static const command check_command = {
    .name = "check",
    .summary = "Checks a policy file, its schemas included.",
    .usage = "FILE [--previous FILE] [--json]",
    .details = "What a policy requires of the model and the machine is checked when the file is\n"
               "put in force.",
    .examples = "verbatim policy check policies/example.json\n"
                "verbatim policy check policies.json --previous deployed.json",
    .flags = {policy_file_flags, check_flags, policy_json_flags},
    .max_operands = 1,
    .run = check,
};

static const command show_command = {
    .name = "show",
    .summary = "Prints policies as they are resolved, with their digests, and routes.",
    .usage = "FILE [NAME] [--json]",
    .details = "NAME is a route, a policy's name, or name@version.",
    .examples = "verbatim policy show policies/example.json\n"
                "verbatim policy show policies/example.json chat@1 --json",
    .flags = {policy_file_flags, policy_json_flags},
    .max_operands = 2,
    .run = show,
};

static const command diff_command = {
    .name = "diff",
    .summary = "Lists what changed between two policy files.",
    .usage = "OLD NEW [--json]",
    .details = "A new version is compared with the last one of its name in OLD. The status is 2\n"
               "if a policy has changed and its version has not.",
    .examples = "verbatim policy diff deployed.json policies.json",
    .flags = {policy_json_flags},
    .max_operands = 2,
    .run = diff,
};

static const command status_command = {
    .name = "status",
    .summary = "Says which policy file is in force, and why a server refused a newer one.",
    .usage = "[FILE] [--store DIR] [--json]",
    .details = "It reads the store's log, and asks the servers that write to it. With FILE, only\n"
               "those that follow that file count.",
    .examples = "verbatim policy status\n"
                "verbatim policy status --store /var/lib/verbatim --json",
    .flags = {policy_file_flags, policy_json_flags, keyless_store_flags},
    .max_operands = 1,
    .run = run_status,
};

static const command rollback_command = {
    .name = "rollback",
    .summary = "Restores the previous policy file from the log.",
    .usage = "[FILE] [--store DIR] [--json]",
    .details = "FILE is by default the one that the running servers follow. It returns once they\n"
               "have taken it; a second rollback undoes the first. If FILE is not the one in\n"
               "force, that one is restored, and the edit is kept as FILE.refused.",
    .examples = "verbatim policy rollback\n"
                "verbatim policy rollback policies.json --store /var/lib/verbatim",
    .flags = {policy_file_flags, policy_json_flags, keyless_store_flags},
    .max_operands = 1,
    .run = run_rollback,
};

static const command *const subcommands[] = {&check_command,  &show_command,     &diff_command,
                                             &status_command, &rollback_command, NULL};

const command policy_command = {
    .name = "policy",
    .summary = "Checks, compares and rolls back files of sampling policies.",
    .usage = "COMMAND [FLAGS]",
    .examples = "verbatim policy check policies/example.json\n"
                "verbatim policy show policies/example.json extraction\n"
                "verbatim policy diff deployed.json policies.json",
    .subcommands = subcommands,
};
