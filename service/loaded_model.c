#include "service/loaded_model.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

#include "service/hub/cache.h"

#include "base/device/cpu.h"
#include "base/thread.h"

/* The tokenizer is made on a thread of its own while the weights load, since for a small model the
 * two take about as long. An engine that sweeps goes on using this as its source. */
struct loading {
    weight_source weights; /* the model's */
    loaded_model *into;    /* only until it is open */
    bool needs_front;
    pthread_t thread;
    bool joined;
    diag failure;       /* the thread's, until `failed` is set or it is joined */
    atomic_bool failed; /* stops the weights, so that a bad tokenizer is refused at once */
    weight_sink *sink;
    void *sink_context;
};

static status open_text(loaded_model *m, bool needs_front, diag *err)
{
    TRY(model_parse_tokenizer(m->model, err));
    if (arch_pools(&m->model->arch))
        m->vocab = vocab_new(m->model->arch.vocab);
    else
        TRY(vocab_from_tokenizer(m->model->tokenizer, m->model->arch.vocab, &m->vocab, err));
    /* Only now, since the frozen rule for tokens' bytes reads tokenizer.json as it is written. */
    TRY(model_complete_tokenizer(m->model, err));
    if (front_end_open(m->model, m->vocab, &m->front, &m->front_error) == OK || !needs_front)
        return OK;
    *err = m->front_error;
    return err->code;
}

/* The parsed tokenizer files are given back as the weights take their memory. */
static void *text_main(void *context)
{
    loading *l = context;
    atomic_store(&l->failed, open_text(l->into, l->needs_front, &l->failure) != OK);
    model_release_text(l->into->model);
    malloc_trim(0);
    return NULL;
}

static status await_text(loading *l, diag *err)
{
    if (!l->joined)
        pthread_join(l->thread, NULL);
    l->joined = true;
    if (!atomic_load(&l->failed))
        return OK;
    *err = l->failure;
    return err->code;
}

static status await_vocab(void *context, const vocab **out, diag *err)
{
    loading *l = context;
    TRY(await_text(l, err));
    *out = l->into->vocab;
    return OK;
}

static status take_piece(void *context, const weight_piece *piece, diag *err)
{
    loading *l = context;
    return atomic_load(&l->failed) ? await_text(l, err) : l->sink(l->sink_context, piece, err);
}

static status describe_weights(void *self, tensor_list *wanted, diag *err)
{
    const weight_source *weights = &((loading *)self)->weights;
    return weights->describe(weights->self, wanted, err);
}

static status stream_weights(void *self, const tensor_list *wanted, weight_sink *sink,
                             void *context, diag *err)
{
    loading *l = self;
    l->sink = sink;
    l->sink_context = context;
    return l->weights.stream(l->weights.self, wanted, take_piece, l, err);
}

static status settle_weights(void *self, const tensor_list *wanted, diag *err)
{
    const weight_source *weights = &((loading *)self)->weights;
    status s = weights->settle(weights->self, wanted, err);
    malloc_trim(0); /* the readers' buffers */
    return s;
}

static status stream_some_weights(void *self, const tensor_list *wanted, size_t first, size_t n,
                                  weight_sink *sink, void *context, diag *err)
{
    const weight_source *weights = &((loading *)self)->weights;
    return weights->stream_some(weights->self, wanted, first, n, sink, context, err);
}

/* With no `listed` files, `a` is NULL too. */
static status load(loaded_model *m, const char *folder, const model_files *listed, const arch *a,
                   const engine_config *config, diag *err)
{
    size_t earlier_peak = cpu_peak_memory();
    TRY(model_begin(folder, listed, &m->model, err));
    size_t peak = cpu_peak_memory();
    engine_config settings = *config;
    settings.callers_peak = peak > earlier_peak ? peak : 0;
    cache_identify(m->model->folder, &m->hub_name, &m->hub_commit);
    a = a ? a : &m->model->arch;
    if (a->vocab != m->model->arch.vocab)
        return diag_set(err, ERR_BAD_MODEL, "%s has %d tokens, not %d", m->model->folder,
                        m->model->arch.vocab, a->vocab);
    loading *l = m->loading = mem_new(1, sizeof *l);
    *l = (loading){m->model->weights, m, .needs_front = !listed};
    if (thread_start(&l->thread, NULL, text_main, l) != 0)
        return diag_set(err, ERR_UNAVAILABLE, "cannot start a thread to read the tokenizer");
    weight_source weights = {l, describe_weights, stream_weights, settle_weights,
                             stream_some_weights};
    status s = engine_open_awaiting(a, &weights, await_vocab, l, &settings, &m->engine, err);
    TRY(await_text(l, err)); /* whichever failed first, the tokenizer's fault is named */
    return s;
}

status loaded_model_open_listed(const char *folder, const model_files *listed, const arch *a,
                                const engine_config *config, loaded_model *out, diag *err)
{
    *out = (loaded_model){0};
    status s = load(out, folder, listed, a, config, err);
    if (s != OK)
        loaded_model_close(out);
    return s;
}

status loaded_model_open(const char *folder, const engine_config *config, loaded_model *out,
                         diag *err)
{
    return loaded_model_open_listed(folder, NULL, NULL, config, out, err);
}

status loaded_model_open_text(const char *folder, const model_files *listed, loaded_model *out,
                              diag *err)
{
    *out = (loaded_model){0};
    status s = model_begin(folder, listed, &out->model, err);
    if (s == OK && (s = open_text(out, true, err)) == OK)
        model_release_text(out->model);
    else
        loaded_model_close(out);
    return s;
}

void loaded_model_close(loaded_model *m)
{
    engine_close(m->engine);
    free(m->loading);
    front_end_free(m->front);
    vocab_free(m->vocab);
    model_close(m->model);
    free(m->hub_name);
    free(m->hub_commit);
    *m = (loaded_model){0};
}

const char *loaded_model_name(const loaded_model *m)
{
    return m->hub_name ? m->hub_name : strrchr(m->model->folder, '/') + 1;
}

status loaded_model_summarise(const loaded_model *m, weight_summary *out, diag *err)
{
    return weights_summarise(&m->model->arch, &m->model->weights,
                             engine_backend(m->engine)->profile, out, err);
}
