#include "service/loaded_model.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/device/cpu.h"
#include "base/thread.h"
#include "engine/model/folder.h"
#include "service/hub/cache.h"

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
    if (front_end_open(m->model, m->vocab, &m->plain_front, &m->front_error) != OK && needs_front)
        return (*err = m->front_error).code;
    m->front = m->plain_front;
    model_release_text(m->model);
    for (size_t i = 0; i < m->adapters.n; i++) {
        diag *why = &m->adapters.at[i].front_error;
        if (loaded_adapter_open_text(m->adapters.at, i, m->model, m->vocab, m->front, why) != OK &&
            needs_front)
            return (*err = *why).code;
    }
    return OK;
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

static status open_adapter(loaded_model *m, const model_location *at, diag *err)
{
    loaded_adapter *a = &m->adapters.at[m->adapters.n++];
    *a = (loaded_adapter){0};
    TRY(adapter_files_open(at->adapter, at->adapter_listed, m->model, &a->source, err));
    cache_identify(a->source.folder, &a->hub_name, &a->hub_commit);
    for (const loaded_adapter *other = m->adapters.at; other < a; other++)
        if (digest_equal(other->source.digest, a->source.digest))
            return diag_set(err, ERR_BAD_INPUT, "%s and %s are the same adapter; give it once",
                            other->source.folder, a->source.folder);
    return OK;
}

static status open_files(loaded_model *m, const model_location *all, size_t n, diag *err)
{
    TRY(model_begin(all->folder, all->listed, &m->model, err));
    cache_identify(m->model->folder, &m->hub_name, &m->hub_commit);
    vec_reserve(&m->adapters, n);
    for (size_t i = 0; i < n; i++)
        if (all[i].adapter)
            TRY(open_adapter(m, &all[i], err));
    return OK;
}

static status open_engine(loaded_model *m, const arch *a, engine_config settings, diag *err)
{
    adapter *adapters = mem_new(m->adapters.n + 1, sizeof *adapters);
    for (size_t i = 0; i < m->adapters.n; i++)
        adapters[i] = adapter_files_for_engine(&m->adapters.at[i].source);
    settings.adapters = (adapter_list){adapters, m->adapters.n};
    weight_source weights = {m->loading, describe_weights, stream_weights, settle_weights,
                             stream_some_weights};
    status s =
        engine_open_awaiting(a, &weights, await_vocab, m->loading, &settings, &m->engine, err);
    free(adapters);
    vec_foreach (loaded_adapter, each, &m->adapters)
        adapter_files_release_weights(&each->source);
    return s;
}

static status load(loaded_model *m, const model_location *all, size_t n, const arch *a,
                   const engine_config *config, diag *err)
{
    size_t earlier_peak = cpu_peak_memory();
    TRY(open_files(m, all, n, err));
    size_t peak = cpu_peak_memory();
    engine_config settings = *config;
    settings.callers_peak = peak > earlier_peak ? peak : 0;
    a = a ? a : &m->model->arch;
    if (a->vocab != m->model->arch.vocab)
        return diag_set(err, ERR_BAD_MODEL, "%s has %d tokens, not %d", m->model->folder,
                        m->model->arch.vocab, a->vocab);
    loading *l = m->loading = mem_new(1, sizeof *l);
    *l = (loading){m->model->weights, m, .needs_front = !all->listed};
    if (thread_start(&l->thread, NULL, text_main, l) != 0)
        return diag_set(err, ERR_UNAVAILABLE, "cannot start a thread to read the tokenizer");
    status s = open_engine(m, a, settings, err);
    TRY(await_text(l, err)); /* whichever failed first, the tokenizer's fault is named */
    return s;
}

static void put_under(loaded_model *m, size_t nth)
{
    m->adapter = &m->adapters.at[nth];
    m->front = m->adapter->front;
    m->front_error = m->adapter->front_error;
}

/* Follows an opening of one location, which ended with `s`. */
static status conclude(loaded_model *m, status s)
{
    if (s != OK)
        loaded_model_close(m);
    else if (m->adapters.n)
        put_under(m, 0);
    return s;
}

status loaded_model_open_as(const model_location *at, const arch *a, const engine_config *config,
                            loaded_model *out, diag *err)
{
    *out = (loaded_model){0};
    return conclude(out, load(out, at, 1, a, config, err));
}

status loaded_model_open(const model_location *at, const engine_config *config, loaded_model *out,
                         diag *err)
{
    return loaded_model_open_as(at, NULL, config, out, err);
}

status loaded_model_open_text(const model_location *at, loaded_model *out, diag *err)
{
    *out = (loaded_model){0};
    status s = open_files(out, at, 1, err);
    return conclude(out, s == OK ? open_text(out, true, err) : s);
}

status loaded_model_open_base(const model_location *all, size_t n, const engine_config *config,
                              loaded_model *out, diag *err)
{
    *out = (loaded_model){0};
    status s = load(out, all, n, NULL, config, err);
    if (s != OK)
        loaded_model_close(out);
    return s;
}

loaded_model loaded_model_view(const loaded_model *base, size_t nth)
{
    loaded_model view = *base;
    if (nth != BASE_ALONE)
        put_under(&view, nth);
    return view;
}

void loaded_model_close(loaded_model *m)
{
    engine_close(m->engine);
    free(m->loading);
    while (m->adapters.n)
        loaded_adapter_close(&m->adapters.at[--m->adapters.n]);
    vec_free(&m->adapters);
    front_end_free(m->plain_front);
    vocab_free(m->vocab);
    model_close(m->model);
    free(m->hub_name);
    free(m->hub_commit);
    *m = (loaded_model){0};
}

digest loaded_model_digest(const loaded_model *m)
{
    return m->adapter ? adapted_digest(m->model->digest, m->adapter->source.digest)
                      : m->model->digest;
}

const char *loaded_model_name(const loaded_model *m)
{
    const char *published = m->adapter ? m->adapter->hub_name : m->hub_name;
    return published ? published
                     : last_name(m->adapter ? m->adapter->source.folder : m->model->folder);
}

status loaded_model_summarise(const loaded_model *m, weight_summary *out, diag *err)
{
    return weights_summarise(&m->model->arch, &m->model->weights,
                             engine_backend(m->engine)->profile, out, err);
}
