/* Opening and closing a model. */
#include "library/call.h"
#include "library/flags/engine_flags.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"

static status open_model(args *a, void *context, diag *err)
{
    verbatim_model **out = context;
    if (!out)
        return diag_set(err, ERR_BAD_INPUT, "verbatim_open needs a place for the model's handle");
    if (!args_has(a, "model"))
        return diag_field(err, "model", "give the option \"model\": a folder, or org/name");
    service_config config = {0};
    service *p;
    TRY(serving_from_args(a, &config, err));
    TRY(service_from_args(a, config, &p, err));
    *out = mem_new(1, sizeof **out);
    (*out)->service = p;
    return OK;
}

int verbatim_open(const char *options, verbatim_model **m, char **error)
{
    static const flag *const lists[MAX_FLAG_LISTS] = {
        model_flags,  model_name_flags, serving_flags, store_flags,    recorder_flags,
        memory_flags, arithmetic_flags, engine_flags,  template_flags, adapter_flags};
    if (m)
        *m = NULL;
    return call_run(lists, options, open_model, m, error);
}

static status close_model(args *a, void *context, diag *err)
{
    (void)a;
    (void)err;
    verbatim_model *m = context;
    service_close(m->service);
    free(m);
    return OK;
}

void verbatim_close(verbatim_model *m)
{
    /* With no thread to be had, it is better closed on the host's than left open. */
    if (m && call_run(NULL, NULL, close_model, m, NULL) != VERBATIM_OK)
        close_model(NULL, m, NULL);
}
