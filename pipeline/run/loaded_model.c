#include "pipeline/run/loaded_model.h"

#include <malloc.h>

/* The parsed tokenizer files are given back before the weights take their memory. */
static status open_text(loaded_model *m, const arch *a, diag *err)
{
    if (a->vocab != m->model->arch.vocab)
        return diag_set(err, ERR_BAD_MODEL, "%s has %d tokens, not %d", m->model->folder,
                        m->model->arch.vocab, a->vocab);
    TRY(vocab_from_tokenizer(m->model->tokenizer, a->vocab, &m->vocab, err));
    if (front_end_open(m->model, m->vocab, &m->front, &m->front_error) != OK)
        m->front = NULL;
    model_release_text(m->model);
    malloc_trim(0);
    return OK;
}

static status open_for_answers(loaded_model *m, const char *folder, const engine_config *config,
                               diag *err)
{
    TRY(model_open(folder, &m->model, err));
    TRY(open_text(m, &m->model->arch, err));
    if (!m->front) {
        *err = m->front_error;
        return err->code;
    }
    return engine_open(&m->model->arch, &m->model->weights, m->vocab, config, &m->engine, err);
}

status loaded_model_open(const char *folder, const engine_config *config, loaded_model *out,
                         diag *err)
{
    *out = (loaded_model){0};
    status s = open_for_answers(out, folder, config, err);
    if (s != OK)
        loaded_model_close(out);
    return s;
}

status loaded_model_open_listed(const char *folder, const model_files *listed, const arch *a,
                                const engine_config *config, loaded_model *out, diag *err)
{
    *out = (loaded_model){0};
    status s = model_open_listed(folder, listed, &out->model, err);
    if (s == OK)
        s = open_text(out, a, err);
    if (s == OK)
        s = engine_open(a, &out->model->weights, out->vocab, config, &out->engine, err);
    if (s != OK)
        loaded_model_close(out);
    return s;
}

void loaded_model_close(loaded_model *m)
{
    engine_close(m->engine);
    front_end_free(m->front);
    vocab_free(m->vocab);
    model_close(m->model);
    *m = (loaded_model){0};
}
