#include "engine/blocks/adapter_set.h"

#include <assert.h>

#include "engine/blocks/adapter_factors.h"

struct adapter_set {
    adapter_list given;
    const model_weights *weights;
    VEC(digest) digests;
    VEC(adapted_matrix) matrices; /* block by block */
    VEC(size_t) firsts;           /* each block's, and then their count */
    device *device;
    region memory;
};

static const tensor *first_of_block(const model_weights *w, size_t block)
{
    return w->list.tensors.at + w->first_tensors.at[block];
}

static bool has_projection(const model_weights *w, const adapted_projection *p)
{
    if (p->block < 0 || (size_t)p->block >= w->blocks.n)
        return false;
    for (const tensor *t = first_of_block(w, (size_t)p->block); t->block == p->block; t++)
        if (tensor_takes_adapters(t) && strcmp(t->name, p->name) == 0)
            return true;
    return false;
}

static status check_projections(const adapter *a, const model_weights *w, diag *err)
{
    for (size_t i = 0; i < a->n_projections; i++) {
        const adapted_projection *p = &a->projections[i];
        if (!has_projection(w, p))
            return diag_set(err, ERR_BAD_MODEL, "block %d has no %s that can be adapted", p->block,
                            p->name);
        if (p->rank < 1 || p->rank > MAX_RANK)
            return diag_set(err, ERR_BAD_MODEL,
                            "%s of block %d has the rank %d; ranks are from 1 to %d", p->name,
                            p->block, p->rank, MAX_RANK);
        if (!isfinite(p->scale))
            return diag_set(err, ERR_BAD_MODEL, "the scale of %s of block %d is not finite",
                            p->name, p->block);
        if (adapter_projection(a, p->block, p->name) != p)
            return diag_set(err, ERR_BAD_MODEL, "%s of block %d is adapted twice", p->name,
                            p->block);
    }
    return OK;
}

static status add_adapter(adapter_set *set, const adapter *a, diag *err)
{
    if (digest_equal(a->digest, (digest){0}) || adapter_set_find(set, a->digest) != NO_ADAPTER)
        return diag_set(err, ERR_BAD_INPUT, "each adapter needs a digest of its own");
    vec_push(&set->digests, a->digest);
    return check_projections(a, set->weights, err);
}

static int32_t highest_rank(const adapter_set *set, const tensor *t)
{
    int32_t rank = 0;
    for (size_t i = 0; i < set->given.n; i++) {
        const adapted_projection *p = adapter_projection(&set->given.at[i], t->block, t->name);
        rank = p ? MAX(rank, p->rank) : rank;
    }
    return rank;
}

static adapted_matrix *matrix_for(adapter_set *set, const tensor *t)
{
    const matrix *m = t->matrix;
    for (size_t i = set->firsts.at[t->block]; i < set->matrices.n; i++)
        if (set->matrices.at[i].declared == m)
            return &set->matrices.at[i];
    adaptation with = {m->inputs, m->outputs << m->gated, .n_adapters = (int32_t)set->given.n};
    vec_push(&set->matrices, (adapted_matrix){t->block, m, .with = with});
    return &set->matrices.at[set->matrices.n - 1];
}

/* A matrix's tensors of one name follow one another in its outputs. */
static void add_tensor(adapter_set *set, const tensor *t)
{
    int32_t rank = tensor_takes_adapters(t) ? highest_rank(set, t) : 0;
    if (!rank)
        return;
    adapted_matrix *m = matrix_for(set, t);
    int32_t p = adapted_place_of(m, t->name);
    if (p == m->with.n_projections) {
        assert(p < MAX_STACKED);
        m->names[m->with.n_projections++] = t->name;
        m->with.projections[p].first = t->part * t->matrix->outputs + t->first;
        m->with.projections[p].rank = rank;
    }
    m->with.projections[p].outputs += t->rows;
}

/* An adapter comes between the products and the gate, so the matmul must not apply that. */
static void stack_parts(adapted_matrix *m, tensor *of_block)
{
    m->stacked = (matrix){.outputs = m->with.outputs, .inputs = m->with.inputs};
    for (tensor *t = of_block; t->block == m->block; t++) {
        if (t->matrix != m->declared)
            continue;
        t->first += t->part * m->declared->outputs;
        t->part = 0;
        t->matrix = &m->stacked;
    }
}

status adapter_set_new(adapter_list given, model_weights *w, adapter_set **out, diag *err)
{
    adapter_set *set = *out = mem_new(1, sizeof *set);
    set->given = given;
    set->weights = w;
    if (given.n > MAX_ADAPTERS)
        return diag_set(err, ERR_BAD_INPUT, "a model takes at most %d adapters, and has %zu",
                        MAX_ADAPTERS, given.n);
    for (size_t i = 0; i < given.n; i++)
        if (add_adapter(set, &given.at[i], err) != OK)
            return diag_prefix(err, "the adapter %s", digest_label(given.at[i].digest).text);
    for (size_t block = 0; block < w->blocks.n; block++) {
        vec_push(&set->firsts, set->matrices.n);
        for (const tensor *t = first_of_block(w, block); t->block == (int32_t)block; t++)
            add_tensor(set, t);
    }
    vec_push(&set->firsts, set->matrices.n);
    vec_foreach (adapted_matrix, m, &set->matrices)
        if (m->declared->gated)
            stack_parts(m, w->list.tensors.at + w->first_tensors.at[m->block]);
    return OK;
}

void adapter_set_free(adapter_set *set)
{
    if (!set)
        return;
    if (set->device)
        set->device->ops->release(set->device, set->memory.base, set->memory.size);
    vec_free(&set->digests);
    vec_free(&set->matrices);
    vec_free(&set->firsts);
    free(set);
}

int32_t adapter_set_find(const adapter_set *set, digest wanted)
{
    for (size_t i = 0; i < set->digests.n; i++)
        if (digest_equal(set->digests.at[i], wanted))
            return (int32_t)i;
    return NO_ADAPTER;
}

/* ---- Loading ---- */

static size_t count_of_factors(const adapted_matrix *m)
{
    return (size_t)m->with.n_adapters * (size_t)m->with.n_projections;
}

/* Returns the host's copy of m's `factors`, which the caller frees. */
static low_rank *place_factors(const adapter_set *set, const adapted_matrix *m, dtype type,
                               region *memory)
{
    low_rank *all = mem_new(count_of_factors(m), sizeof *all), *f = all;
    for (size_t i = 0; i < set->given.n; i++)
        for (int32_t p = 0; p < m->with.n_projections; p++, f++) {
            const adapted_projection *own =
                adapter_projection(&set->given.at[i], m->block, m->names[p]);
            if (!own)
                continue;
            *f = (low_rank){.rank = own->rank, .scale = own->scale};
            f->a = region_take(memory, factor_values(f->rank, m->with.inputs), dtype_size(type));
            f->b = region_take(memory, factor_values(m->with.projections[p].outputs, f->rank),
                               dtype_size(type));
        }
    return all;
}

size_t adapter_set_bytes(const adapter_set *set, const kernel_table *t)
{
    if (set->memory.base)
        return set->memory.size;
    region measured = {0};
    vec_foreach (const adapted_matrix, m, &set->matrices) {
        region_take(&measured, count_of_factors(m), sizeof(low_rank));
        free(place_factors(set, m, factor_type(t), &measured));
    }
    return measured.used;
}

/* NULL if the share keeps none of it. */
static const tensor *own_tensor(const adapter_set *set, const tensor *of_whole)
{
    const tensor *t = first_of_block(set->weights, (size_t)of_whole->block);
    while (t->origin < of_whole->origin)
        t++;
    return t->origin == of_whole->origin ? t : NULL;
}

/* For the adapter of that number. `placed` has each matrix's factors. */
static void list_factors(const adapter_set *set, const tensor *of_whole, size_t number,
                         low_rank *const *placed, factor_list *list)
{
    for (size_t i = set->firsts.at[of_whole->block]; i < set->firsts.at[of_whole->block + 1]; i++) {
        const adapted_matrix *m = &set->matrices.at[i];
        int32_t p = adapted_place_of(m, of_whole->name), n = m->with.n_projections;
        if (p < n)
            factor_list_add(
                list, of_whole, own_tensor(set, of_whole),
                &placed[i][number * (size_t)n + (size_t)p],
                (row_range){m->with.projections[p].first, m->with.projections[p].outputs});
    }
}

static status fill(const adapter_set *set, const model_weights *whole, const kernel_table *t,
                   low_rank *const *placed, diag *err)
{
    for (size_t i = 0; i < set->given.n; i++) {
        factor_list list = {0};
        vec_foreach (const tensor, of_whole, &whole->list.tensors)
            if (tensor_takes_adapters(of_whole))
                list_factors(set, of_whole, i, placed, &list);
        status s = factor_list_load(&list, t, &set->given.at[i].weights, err);
        factor_list_free(&list);
        TRY(s);
    }
    return device_finish(t->device, err);
}

status adapter_set_load(adapter_set *set, const model_weights *whole, const kernel_table *t,
                        diag *err)
{
    if (!set->matrices.n)
        return OK;
    device *d = set->device = t->device;
    set->memory.size = adapter_set_bytes(set, t);
    TRY(d->ops->alloc(d, set->memory.size, "the adapters", (void **)&set->memory.base, err));
    low_rank **placed = mem_new(set->matrices.n, sizeof(low_rank *));
    for (size_t i = 0; i < set->matrices.n; i++) {
        adapted_matrix *m = &set->matrices.at[i];
        low_rank *factors = region_take(&set->memory, count_of_factors(m), sizeof *factors);
        placed[i] = place_factors(set, m, factor_type(t), &set->memory);
        d->ops->upload(d, factors, placed[i], count_of_factors(m) * sizeof *factors);
        m->with.factors = factors;
    }
    status s = fill(set, whole, t, placed, err);
    for (size_t i = 0; i < set->matrices.n; i++)
        free(placed[i]);
    free(placed);
    return s;
}

/* ---- Steps ---- */

void adapter_set_lay_out(const adapter_set *set, const kernel_table *t, pass_adapters *out,
                         region *memory)
{
    size_t work = 0, outputs = 0;
    vec_foreach (const adapted_matrix, m, &set->matrices) {
        work = MAX(work, t->adapt_work_bytes(t, &m->with));
        outputs = MAX(outputs, (size_t)m->with.outputs);
    }
    out->work = region_take(memory, work, 1);
    out->products = region_take(memory, (size_t)t->limits.max_rows * outputs, sizeof(float));
}

void adapter_set_enter(const adapter_set *set, size_t block, pass_adapters *p)
{
    p->n_matrices = set->firsts.at[block + 1] - set->firsts.at[block];
    p->matrices = p->n_matrices ? &set->matrices.at[set->firsts.at[block]] : NULL;
}
