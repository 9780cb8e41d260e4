#include "service/known_models.h"

#include "audit/store/store.h"
#include "base/json_read.h"

static bool policies_name(const policy_file *file, const char *label)
{
    for (size_t i = 0; file && i < policy_file_count(file); i++) {
        const json_t *required = json_member(policy_resolved(policy_file_at(file, i)), "require");
        if (json_member_is(required, "model_digest", label) ||
            json_member_is(required, "adapter_digest", label))
            return true;
    }
    return false;
}

static bool goldens_name(const json_t *cases, const char *label)
{
    const char *id, *under;
    json_t *answers, *answer;
    json_object_foreach ((json_t *)cases, id, answers)
        json_object_foreach (answers, under, answer)
            if (json_member_is(answer, "model", label) || json_member_is(answer, "base", label) ||
                json_member_is(answer, "adapter", label))
                return true;
    return false;
}

static bool store_names(const char *folder, const char *label)
{
    sql *db = NULL;
    diag unreadable; /* opening it to write reports that */
    bool named = folder && is_store(folder) && store_open_to_read(folder, &db, &unreadable) == OK &&
                 store_has_run_model(db, label);
    sql_close(db);
    return named;
}

static bool names(const void *user, const char *label)
{
    const known_models *known = user;
    return policies_name(known->policies, label) || goldens_name(known->golden_cases, label) ||
           store_names(known->store, label);
}

status known_models_resolve(const known_models *known, const char *name,
                            const model_progress *progress, char **folder, diag *err)
{
    hub_witness witness = {names, known};
    return hub_resolve(name, progress, known ? &witness : NULL, folder, err);
}
