#include "audit/archive/restore.h"

#include "audit/archive/fetch_file.h"
#include "audit/store/appender.h"
#include "audit/store/partial_folder.h"
#include "base/json_read.h"

static status restore_models(const archive_reading *r, const char *folder, diag *err)
{
    char *models = store_models_path(folder);
    status s = OK;
    const char *key;
    json_t *sha256_hex;
    json_object_foreach (r->stores.at[0].files, key, sha256_hex) {
        digest wanted;
        if (s == OK && digest_parse(json_span(sha256_hex), &wanted))
            s = archive_fetch_file(&r->place, key, wanted, models, err);
    }
    free(models);
    return s == OK ? OK
                   : diag_prefix(err, "cannot restore a model (--no-model-archive does without)");
}

static status unseal(const char *folder, diag *err)
{
    sql *db;
    TRY(sql_open(store_database_path(folder).text, SQLITE_OPEN_READWRITE, &db, err));
    sql_script(db, "DELETE FROM seal; UPDATE logs SET closed = 1");
    status s = sql_finish(db, OK, err);
    sql_close(db);
    return s;
}

static status begin_log(appender *a, const char *key_file, diag *err)
{
    TRY(append_begin(a, err));
    TRY(append_new_log(a, key_file, err));
    return append_start(a, err);
}

static status make_writable(const upkeep_options *o, const char *folder, diag *err)
{
    appender *a;
    TRY(unseal(folder, err));
    appender_options options = {folder, o->signing_key, o->manifest, .keys = o->keys,
                                .key_use = KEYS_REJOIN};
    TRY(appender_open(&options, &a, err));
    status s = append_end(a, begin_log(a, o->signing_key, err), err);
    appender_close(a);
    TRY(s);
    upkeep_counts erased;
    upkeep_options here = *o;
    here.folder = folder;
    return store_rejoin(&here, &erased, err);
}

static status fill(const char *url, const upkeep_options *o, const char *folder, bool takes_models,
                   bool is_writable, archive_reading *out, diag *err)
{
    TRY(archive_download(url, folder, true, out, err));
    if (!out->stores.n)
        return diag_set(err, ERR_CHECK_FAILED, "%s, so nothing can be restored", out->loss);
    if (takes_models)
        TRY(restore_models(out, folder, err));
    if (is_writable)
        return make_writable(o, folder, err);
    chmod(store_database_path(folder).text, 0400);
    return OK;
}

status archive_restore(const char *url, const upkeep_options *o, bool takes_models,
                       bool is_writable, archive_reading *out, diag *err)
{
    partial_folder partial;
    *out = (archive_reading){0};
    TRY(partial_folder_begin(o->folder, &partial, err));
    return partial_folder_end(&partial,
                              fill(url, o, partial.path, takes_models, is_writable, out, err), err);
}
