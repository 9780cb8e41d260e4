#include "service/adapter/factors.h"

#include "base/note.h"
#include "engine/blocks/weights.h"
#include "engine/model/weight_files.h"
#include "service/adapter/peft_config.h"

#define WRAPPER "base_model.model."
#define LAYERS "layers."

/* One of the base's modules that an adapter may have. */
typedef struct {
    int32_t block, inputs, outputs;
    shard_tensor *a, *b; /* NULL unless this adapter has it */
} slot;

struct factors {
    shards *set;
    VEC(peft_module) modules;
    VEC(slot) slots; /* for each of those */
    VEC(adapted_projection) projections;
    VEC(size_t) owners; /* each projection's module */
};

/* ---- Matching ---- */

static bool has_prefix(const shard_tensor *t, const char *prefix)
{
    return span_starts_with(span_of(t->stored->name), span_of(prefix));
}

/* Text may have been trained alone, or inside a model that sees, as any release of transformers
 * laid that out. */
static const char *root_of(const shards *set, const model *base)
{
    static const char *const roots[] = {WRAPPER "model.language_model.",
                                        WRAPPER "language_model.model."};
    for (size_t k = 0; base->family->outer_type && k < COUNT_OF(roots); k++)
        vec_foreach (shard_tensor *const, t, &set->by_name)
            if (has_prefix(*t, roots[k]))
                return roots[k] + strlen(WRAPPER);
    return "model.";
}

/* Takes `path` over. */
static size_t module_at(factors *f, char *path, const tensor *t)
{
    for (size_t i = 0; i < f->modules.n; i++) {
        if (f->slots.at[i].block == t->block && strcmp(f->modules.at[i].path, path) == 0) {
            free(path);
            return i;
        }
    }
    int32_t layer = (int32_t)strtol(strstr(path, LAYERS) + strlen(LAYERS), NULL, 10);
    vec_push(&f->modules, (peft_module){path, .layer = layer});
    vec_push(&f->slots, (slot){t->block, .inputs = t->columns});
    return f->modules.n - 1;
}

/* Its place among the projections, or their count. */
static size_t projection_of(const factors *f, const tensor *t)
{
    for (size_t i = 0; i < f->projections.n; i++)
        if (f->projections.at[i].block == t->block &&
            strcmp(f->projections.at[i].name, t->name) == 0)
            return i;
    return f->projections.n;
}

/* Tensors that share a module are its rows in turn, but for values that are the keys over again. */
static void list_modules(factors *f, const model *base)
{
    const char *root = root_of(f->set, base);
    model_weights *declared = weights_declare(&base->arch);
    vec_foreach (const tensor, t, &declared->list.tensors) {
        if (!tensor_takes_adapters(t))
            continue;
        char *stored = weight_files_module(base->stored, t);
        size_t owner = module_at(f, str_format("%s%s", root, strstr(stored, LAYERS)), t);
        free(stored);
        if (strcmp(t->name, "attention.k_as_v") != 0)
            f->slots.at[owner].outputs += t->rows;
        if (projection_of(f, t) == f->projections.n) {
            vec_push(&f->projections, (adapted_projection){t->block, .name = t->name});
            vec_push(&f->owners, owner);
        }
    }
    weights_free(declared);
}

static bool is_for_other_senses(const shard_tensor *t)
{
    static const char *const parts[] = {".vision_tower.", ".visual.",
                                        ".audio_tower.",  ".multi_modal_projector.",
                                        ".embed_vision.", ".embed_audio."};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strstr(t->stored->name, parts[i]))
            return true;
    return false;
}

static const char *why_unused(const char *name)
{
    static const struct {
        const char *part, *why;
    } reasons[] = {
        {"lora_magnitude_vector", "it is DoRA's"},
        {".experts.", "routed experts take no adapters"},
        {"embed_tokens", "the embedding takes no adapter, and cannot be replaced"},
        {"lm_head", "the head takes no adapter, and cannot be replaced"},
        {".bias", "biases cannot be trained"},
    };
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (strstr(name, reasons[i].part))
            return reasons[i].why;
    return "it is no lora_A or lora_B of a projection that this base has, routers aside";
}

static status check_all_used(const factors *f, const model *base, diag *err)
{
    bool *is_used = mem_new(f->set->by_name.n, sizeof *is_used);
    vec_foreach (const slot, s, &f->slots) {
        if (s->a)
            is_used[s->a->number] = true;
        if (s->b)
            is_used[s->b->number] = true;
    }
    status s = OK;
    size_t idle = 0;
    for (size_t i = 0; s == OK && i < f->set->by_name.n; i++) {
        const shard_tensor *t = f->set->by_name.at[i];
        if (base->family->outer_type && is_for_other_senses(t))
            idle++;
        else if (!is_used[t->number])
            s = shards_blame(f->set, t, err, "is not supported: %s", why_unused(t->stored->name));
    }
    free(is_used);
    if (s == OK && idle == f->set->by_name.n)
        return diag_set(err, ERR_BAD_MODEL,
                        "%s adapts only what reads images or sound, and only text is read",
                        f->set->folder.path);
    if (s == OK && idle)
        note_printf("%zu tensors of %s are for images or sound, and do nothing to text", idle,
                    f->set->folder.path);
    return s;
}

static status check_factor(const factors *f, const shard_tensor *t, int32_t rows, int32_t columns,
                           diag *err)
{
    tensor_shape wanted = {2, {(uint64_t)rows, (uint64_t)columns}};
    if (!t->stored->readable)
        return shards_blame(f->set, t, err, "has the type %s, not F32, F16 or BF16",
                            t->stored->type_name);
    if (shape_equal(t->stored->shape, wanted))
        return OK;
    return shards_blame(
        f->set, t, err,
        "has the shape %s, but its rank and the base give %s; it may be for another base",
        shape_describe(t->stored->shape).text, shape_describe(wanted).text);
}

static status check_slot(const factors *f, const peft_module *m, const slot *s, diag *err)
{
    if (!s->a && !s->b && m->targeting != TARGETED)
        return OK;
    if (m->targeting == NOT_TARGETED)
        return shards_blame(f->set, s->a ? s->a : s->b, err,
                            "is for a module that target_modules, exclude_modules and "
                            "layers_to_transform leave out");
    if (!s->a || !s->b)
        return diag_set(err, ERR_BAD_MODEL,
                        "%s/" FILE_ADAPTER_WEIGHTS ": tensor " WRAPPER
                        "%s.lora_%c.weight is missing, though target_modules has that module; the "
                        "adapter may be for another base",
                        f->set->folder.path, m->path, s->a ? 'B' : 'A');
    TRY(check_factor(f, s->a, m->rank, s->inputs, err));
    return check_factor(f, s->b, s->outputs, m->rank, err);
}

static void keep_adapted(factors *f)
{
    size_t kept = 0;
    for (size_t i = 0; i < f->projections.n; i++) {
        size_t owner = f->owners.at[i];
        if (!f->slots.at[owner].a)
            continue;
        const peft_module *m = &f->modules.at[owner];
        adapted_projection p = f->projections.at[i];
        f->projections.at[kept] = (adapted_projection){p.block, p.name, m->rank, m->scale};
        f->owners.at[kept++] = owner;
    }
    f->projections.n = f->owners.n = kept;
}

status factors_match(shards *set, const json_t *config, const model *base, factors **out, diag *err)
{
    factors *f = *out = mem_new(1, sizeof *f);
    f->set = set;
    if (!set->by_name.n)
        return diag_set(err, ERR_BAD_MODEL,
                        "%s/" FILE_ADAPTER_WEIGHTS " has no tensors; save the adapter again",
                        set->folder.path);
    list_modules(f, base);
    if (peft_config_apply(config, f->modules.at, f->modules.n, err) != OK)
        return folder_blame(&set->folder, FILE_ADAPTER, err);
    for (size_t i = 0; i < f->modules.n; i++) {
        char *stem = str_format(WRAPPER "%s", f->modules.at[i].path);
        f->slots.at[i].a = shards_find(set, stem, "lora_A.weight");
        f->slots.at[i].b = shards_find(set, stem, "lora_B.weight");
        free(stem);
    }
    TRY(check_all_used(f, base, err));
    for (size_t i = 0; i < f->modules.n; i++)
        TRY(check_slot(f, &f->modules.at[i], &f->slots.at[i], err));
    keep_adapted(f);
    return OK;
}

void factors_free(factors *f)
{
    if (!f)
        return;
    vec_foreach (peft_module, m, &f->modules)
        free(m->path);
    vec_free(&f->modules);
    vec_free(&f->slots);
    vec_free(&f->projections);
    vec_free(&f->owners);
    free(f);
}

/* ---- As a source of weights ---- */

static size_t owner_of_factor(const factors *f, const tensor *t)
{
    return f->owners.at[projection_of(f, t)];
}

static shard_tensor *stored_factor(const factors *f, const tensor *t)
{
    const slot *s = &f->slots.at[owner_of_factor(f, t)];
    return t->kind == TENSOR_FACTOR_A ? s->a : s->b;
}

static status describe(void *self, tensor_list *wanted, diag *err)
{
    (void)err;
    vec_foreach (tensor, t, &wanted->tensors)
        t->format = (weight_format){.type = stored_factor(self, t)->stored->type};
    return OK;
}

/* The tensors that `stored` holds, of which the first is wanted's `first`. */
static status give_rows(const factors *f, const tensor_list *wanted, size_t first,
                        shard_tensor *stored, weight_sink *sink, void *context, diag *err)
{
    void *values;
    status s = shards_read_aside(f->set, stored, &values, err);
    const tensor *lead = &wanted->tensors.at[first], *end = wanted->tensors.at + wanted->tensors.n;
    size_t row = 0, row_bytes = (size_t)lead->columns * dtype_size(stored->stored->type);
    for (const tensor *t = lead; s == OK && t < end && t->block == lead->block; t++) {
        if (stored_factor(f, t) != stored)
            continue;
        weight_rows rows = {.values = (char *)values + row * row_bytes};
        s = sink(context, &(weight_piece){t, 0, t->rows, rows}, err);
        row = (row + (size_t)t->rows) % stored->stored->shape.at[0];
    }
    free(values);
    return s;
}

static status stream(void *self, const tensor_list *wanted, weight_sink *sink, void *context,
                     diag *err)
{
    const factors *f = self;
    bool *is_given = mem_new(f->set->by_name.n, sizeof *is_given);
    status s = OK;
    for (size_t i = 0; s == OK && i < wanted->tensors.n; i++) {
        shard_tensor *stored = stored_factor(f, &wanted->tensors.at[i]);
        if (!is_given[stored->number])
            s = give_rows(f, wanted, i, stored, sink, context, err);
        is_given[stored->number] = true;
    }
    free(is_given);
    return s;
}

adapter factors_for_engine(factors *f, digest named)
{
    return (adapter){named, f->projections.at, f->projections.n, {f, describe, .stream = stream}};
}
