#include "service/model_location.h"

#include "base/file.h"
#include "base/note.h"
#include "engine/model/folder.h"
#include "engine/model/model.h"
#include "service/adapter/peft_config.h"
#include "service/hub/cache.h"

model_location model_location_copy(const model_location *at)
{
    return (model_location){str_copy(at->folder), str_copy(at->adapter), at->listed,
                            at->adapter_listed};
}

void model_location_free(model_location *at)
{
    free(at->folder);
    free(at->adapter);
    *at = (model_location){0};
}

static status resolve(const char *name, const model_lookup *how, char **folder, diag *err)
{
    return how->pulls ? hub_pull(name, how->progress, folder, err)
                      : known_models_resolve(how->known, name, how->progress, folder, err);
}

static status resolve_base(const char *name, const model_lookup *how, char **folder, diag *err)
{
    TRY(resolve(name, how, folder, err));
    if (folder_is_adapter(*folder))
        return diag_set(err, ERR_BAD_MODEL, "%s is an adapter, and cannot be another's base", name);
    return OK;
}

/* "org/name@commit" if the path is that of a snapshot, on this machine or another; else NULL. */
static char *snapshot_name(const char *path)
{
    char *name = NULL, *commit = NULL, *trimmed = str_copy(path);
    for (size_t n = strlen(trimmed); n > 1 && trimmed[n - 1] == '/';)
        trimmed[--n] = '\0';
    if (*trimmed == '/')
        cache_identify(trimmed, &name, &commit);
    char *both = name ? str_format("%s@%s", name, commit) : NULL;
    free(name);
    free(commit);
    free(trimmed);
    return both;
}

static bool is_path(const char *name)
{
    const char *slash = strchr(name, '/');
    return strchr("/.~", *name) || !slash || strchr(slash + 1, '/');
}

/* ---- The base that an adapter names ---- */

/* An adapter from the hub is a stranger's, so it cannot point at this machine's files. */
static status name_base(const char *adapter, const char *written, const char *revision, char **name,
                        diag *err)
{
    char *published = snapshot_name(adapter);
    bool is_here = !published && is_folder(written);
    free(published);
    if (!*written)
        return diag_set(err, ERR_BAD_MODEL, "it has no base_model_name_or_path");
    if (is_here || !is_path(written))
        *name = revision && *revision && !is_here ? str_format("%s@%s", written, revision)
                                                  : str_copy(written);
    else if (!(*name = snapshot_name(written)))
        return diag_set(err, ERR_UNAVAILABLE,
                        "base_model_name_or_path is %.200s, a path on the machine that trained it",
                        written);
    return OK;
}

static void note_other_base(const char *adapter, const char *written, const char *base)
{
    char *real = realpath(base, NULL), *given = real ? snapshot_name(real) : NULL;
    if (given && !is_path(written) && !span_is((span){given, strcspn(given, "@")}, written))
        note_printf("%s was trained on %.200s, and runs on %s", adapter, written, given);
    free(given);
    free(real);
}

static status follow_config(const json_t *config, const model_lookup *how, model_location *at,
                            diag *err)
{
    const char *written = "", *revision = NULL;
    if (peft_config_check(config, err) != OK || /* before a base is downloaded for nothing */
        config_text(config, "base_model_name_or_path", &written, err) != OK ||
        config_text(config, "revision", &revision, err) != OK)
        return folder_blame(&(model_folder){.path = at->adapter}, FILE_ADAPTER, err);
    if (how->base) {
        note_other_base(at->adapter, written, how->base);
        at->folder = str_copy(how->base);
        return OK;
    }
    char *name = NULL;
    status s = name_base(at->adapter, written, revision, &name, err);
    if (s == OK)
        s = resolve_base(name, how, &at->folder, err);
    free(name);
    return s == OK
               ? OK
               : diag_prefix(err,
                             "cannot find the base of the adapter %s (name both, as BASE+ADAPTER)",
                             at->adapter);
}

status model_locate_base(const model_lookup *how, model_location *at, diag *err)
{
    model_files read = {0};
    json_t *config;
    status s = folder_read_json(&(model_folder){at->adapter, &read, false, NULL}, FILE_ADAPTER,
                                JSON_DECODE_INT_AS_REAL, &config, err);
    if (s == OK)
        s = follow_config(config, how, at, err);
    json_decref(config);
    vec_free(&read);
    return s;
}

/* ---- Names ---- */

/* The plus between a base and an adapter, or NULL. A folder's name or a revision may have one. */
static const char *find_joint(const char *name)
{
    const char *joint = NULL;
    for (const char *plus = name; !is_folder(name) && (plus = strchr(plus, '+')); plus++) {
        if (is_folder(path_format("%.*s", (int)(plus - name), name).text))
            return plus;
        if (!joint && (is_folder(plus + 1) || strchr(plus, '/')))
            joint = plus;
    }
    return joint;
}

static status locate_pair(const char *name, const char *joint, const model_lookup *how,
                          model_location *out, diag *err)
{
    TRY(resolve(joint + 1, how, &out->adapter, err));
    if (!folder_is_adapter(out->adapter))
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is no adapter; write BASE+ADAPTER, where the second has " FILE_ADAPTER,
                        joint + 1);
    return resolve_base(path_format("%.*s", (int)(joint - name), name).text, how, &out->folder,
                        err);
}

status model_locate_named(const char *name, const model_lookup *how, model_location *out, diag *err)
{
    *out = (model_location){0};
    const char *joint = find_joint(name);
    status s =
        joint ? locate_pair(name, joint, how, out, err) : resolve(name, how, &out->folder, err);
    if (s != OK)
        model_location_free(out);
    else if (!joint && folder_is_adapter(out->folder))
        *out = (model_location){.adapter = out->folder};
    return s;
}

status model_locate(const char *name, const model_lookup *how, model_location *out, diag *err)
{
    TRY(model_locate_named(name, how, out, err));
    status s = out->folder ? OK : model_locate_base(how, out, err);
    if (s != OK)
        model_location_free(out);
    return s;
}

static status hash_folder(const char *folder, digest *out, diag *err)
{
    model_files files;
    TRY(model_files_hash(folder, &files, err));
    *out = model_files_digest(&files);
    vec_free(&files);
    return OK;
}

status model_location_digest(const model_location *at, digest *out, diag *err)
{
    digest own;
    TRY(hash_folder(at->folder, out, err));
    if (!at->adapter)
        return OK;
    TRY(hash_folder(at->adapter, &own, err));
    *out = adapted_digest(*out, own);
    return OK;
}
