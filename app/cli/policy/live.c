/* `policy status` and `policy rollback`, which read a store and ask its servers. */
#include "app/cli/policy/shared.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "library/flags/selection_flags.h"
#include "request/policy/policy_file.h"
#include "service/policy_state.h"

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

const command policy_status_command = {
    .name = "status",
    .summary = "Says which policy file is in force, and why a server refused a newer one.",
    .usage = "[FILE] [--store DIR] [--json]",
    .details = "It reads the store's log, and asks the servers that write to it. With FILE, only\n"
               "those that follow that file count.",
    .examples = "verbatim policy status\n"
                "verbatim policy status --store /var/lib/verbatim --json",
    .flags = {policy_file_flags, json_flags, keyless_store_flags},
    .max_operands = 1,
    .run = run_status,
};

const command policy_rollback_command = {
    .name = "rollback",
    .summary = "Restores the previous policy file from the log.",
    .usage = "[FILE] [--store DIR] [--json]",
    .details = "FILE is by default the one that the running servers follow. It returns once they\n"
               "have taken it; a second rollback undoes the first. If FILE is not the one in\n"
               "force, that one is restored, and the edit is kept as FILE.refused.",
    .examples = "verbatim policy rollback\n"
                "verbatim policy rollback policies.json --store /var/lib/verbatim",
    .flags = {policy_file_flags, json_flags, keyless_store_flags},
    .max_operands = 1,
    .run = run_rollback,
};
