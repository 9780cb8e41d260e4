#include "engine/model/shards.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/model/stream.h"
#include "kernels_invariant/math/bits.h"

enum { MAX_ALL_HEADERS_BYTES = 64 << 20 }; /* they stay in memory until the weights are read */

static const struct {
    const char *name; /* after "model.layers.N.", for a layer's */
    bool matrix;
} roles[WEIGHT_ROLES] = {
    [WEIGHT_EMBED] = {"model.embed_tokens.weight", true},
    [WEIGHT_FINAL_NORM] = {"model.norm.weight", false},
    [WEIGHT_HEAD] = {"lm_head.weight", true},
    [WEIGHT_ATTENTION_NORM] = {"input_layernorm.weight", false},
    [WEIGHT_Q] = {"self_attn.q_proj.weight", true},
    [WEIGHT_K] = {"self_attn.k_proj.weight", true},
    [WEIGHT_V] = {"self_attn.v_proj.weight", true},
    [WEIGHT_OUT] = {"self_attn.o_proj.weight", true},
    [WEIGHT_MLP_NORM] = {"post_attention_layernorm.weight", false},
    [WEIGHT_GATE] = {"mlp.gate_proj.weight", true},
    [WEIGHT_UP] = {"mlp.up_proj.weight", true},
    [WEIGHT_DOWN] = {"mlp.down_proj.weight", true},
    [WEIGHT_Q_NORM] = {"self_attn.q_norm.weight", false},
    [WEIGHT_K_NORM] = {"self_attn.k_norm.weight", false},
    [WEIGHT_Q_BIAS] = {"self_attn.q_proj.bias", false},
    [WEIGHT_K_BIAS] = {"self_attn.k_proj.bias", false},
    [WEIGHT_V_BIAS] = {"self_attn.v_proj.bias", false},
    [WEIGHT_OUT_BIAS] = {"self_attn.o_proj.bias", false},
    [WEIGHT_GATE_BIAS] = {"mlp.gate_proj.bias", false},
    [WEIGHT_UP_BIAS] = {"mlp.up_proj.bias", false},
    [WEIGHT_DOWN_BIAS] = {"mlp.down_proj.bias", false},
};

typedef struct {
    const char *name;
    const shard *shard;
    size_t index;
} tensor_place;

struct shard_set {
    model_folder folder;
    VEC(shard) shards;
    VEC(tensor_place) places; /* sorted by name */
};

static status open_shard(const model_folder *f, shard *s, diag *err)
{
    uint64_t size;
    uint8_t prefix[SAFETENSORS_PREFIX_BYTES] = {0};
    size_t length;
    TRY(folder_open(f, s->name, &s->fd, &size, err));
    TRY(folder_read_at(f, s->name, s->fd, 0, prefix, MIN(size, sizeof prefix), err));
    if (safetensors_header_length(prefix, size, &length, err) != OK)
        return folder_blame(f, s->name, err);
    buf_add(&s->head, prefix, sizeof prefix);
    char *header = buf_extend(&s->head, length);
    TRY(folder_read_at(f, s->name, s->fd, sizeof prefix, header, length, err));
    if (safetensors_parse((span){header, length}, size - s->head.n, &s->tensors, err) != OK)
        return folder_blame(f, s->name, err);
    s->uses = mem_new(s->tensors.n, sizeof *s->uses);
    return OK;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const tensor_place *)a)->name, ((const tensor_place *)b)->name);
}

static status index_tensors(shard_set *set, diag *err)
{
    for (size_t s = 0; s < set->shards.n; s++) {
        const shard *file = &set->shards.at[s];
        for (size_t i = 0; i < file->tensors.n; i++)
            vec_push(&set->places, (tensor_place){file->tensors.at[i].name, file, i});
    }
    if (!set->places.n)
        return diag_set(err, ERR_BAD_MODEL, "%s holds no tensors", set->folder.path);
    qsort(set->places.at, set->places.n, sizeof *set->places.at, by_name);
    for (const tensor_place *p = set->places.at + 1; p < set->places.at + set->places.n; p++)
        if (by_name(p - 1, p) == 0)
            return diag_set(err, ERR_BAD_MODEL, "%s: tensor %s is in both %s and %s",
                            set->folder.path, p->name, p[-1].shard->name, p->shard->name);
    return OK;
}

status shards_open(const model_folder *folder, shard_set **out, diag *err)
{
    shard_set *set = *out = mem_new(1, sizeof *set);
    set->folder = *folder;
    size_t header_bytes = 0;
    for (size_t i = 0; i < folder->files->n; i++) {
        const char *name = folder->files->at[i].name;
        if (!is_weights_name(name))
            continue;
        vec_push(&set->shards, (shard){.name = str_copy(name), .fd = -1});
        shard *added = &set->shards.at[set->shards.n - 1];
        TRY(open_shard(folder, added, err));
        if ((header_bytes += added->head.n) > MAX_ALL_HEADERS_BYTES)
            return diag_set(err, ERR_BAD_MODEL,
                            "%s: the shards' headers together pass the limit of %d bytes",
                            folder->path, MAX_ALL_HEADERS_BYTES);
    }
    return index_tensors(set, err);
}

void shards_close(shard_set *set)
{
    if (!set)
        return;
    for (size_t i = 0; i < set->shards.n; i++) {
        shard *s = &set->shards.at[i];
        if (s->fd >= 0)
            close(s->fd);
        free(s->name);
        free(s->uses);
        buf_free(&s->head);
        stored_tensors_free(&s->tensors);
    }
    vec_free(&set->shards);
    vec_free(&set->places);
    free(set);
}

static const tensor_place *find_tensor(const shard_set *set, const char *name)
{
    return bsearch(&(tensor_place){.name = name}, set->places.at, set->places.n,
                   sizeof *set->places.at, by_name);
}

dtype shards_matrix_type(const shard_set *set)
{
    const tensor_place *p = find_tensor(set, roles[WEIGHT_EMBED].name);
    return p ? p->shard->tensors.at[p->index].type : DTYPE_BF16;
}

typedef struct {
    char text[64];
} shape_text;

static shape_text describe_shape(size_t rank, const uint64_t shape[2])
{
    shape_text out = {"[]"};
    if (rank == 1)
        snprintf(out.text, sizeof out.text, "[%" PRIu64 "]", shape[0]);
    else if (rank)
        snprintf(out.text, sizeof out.text, "[%" PRIu64 ", %" PRIu64 "%s]", shape[0], shape[1],
                 rank > 2 ? ", ..." : "");
    return out;
}

/* With no rows, it must be a vector. */
static status check_shape(const stored_tensor *t, int32_t rows, int32_t columns, diag *err)
{
    size_t rank = rows ? 2 : 1;
    const uint64_t shape[2] = {(uint64_t)(rows ? rows : columns), (uint64_t)(rows ? columns : 0)};
    if (!t->readable)
        return diag_set(err, ERR_BAD_MODEL,
                        "tensor %s has the type %s; only BF16, F16 and F32 are supported", t->name,
                        t->type_name);
    if (t->rank != rank || memcmp(t->shape, shape, sizeof shape) != 0)
        return diag_set(err, ERR_BAD_MODEL,
                        "tensor %s has the shape %s, but " FILE_CONFIG " implies %s", t->name,
                        describe_shape(t->rank, t->shape).text, describe_shape(rank, shape).text);
    return OK;
}

static status check_tensor(const stored_tensor *t, const weight_shape *use, dtype matrix_type,
                           diag *err)
{
    bool matrix = roles[use->role].matrix;
    TRY(check_shape(t, matrix ? use->rows : 0, use->columns, err));
    if (matrix && t->type != matrix_type)
        return diag_set(err, ERR_BAD_MODEL,
                        "tensor %s is %s, but the embedding is %s; matrices of mixed types are "
                        "not supported",
                        t->name, t->type_name, dtype_name(matrix_type));
    return OK;
}

static status missing_tensor(const shard_set *set, const char *name, diag *err)
{
    return diag_set(err, ERR_BAD_MODEL, "%s/%s: tensor %s is missing", set->folder.path,
                    set->shards.n == 1 ? set->shards.at[0].name : "*.safetensors", name);
}

status shards_fit(shard_set *set, const arch *a, diag *err)
{
    for (size_t i = 0; i < set->shards.n; i++)
        memset(set->shards.at[i].uses, 0, set->shards.at[i].tensors.n * sizeof(weight_shape));
    dtype matrix_type = shards_matrix_type(set);
    weight_shape use;
    for (size_t i = 0; weight_at(a, i, &use); i++) {
        char name[96];
        if (use.role < WEIGHT_ATTENTION_NORM)
            snprintf(name, sizeof name, "%s", roles[use.role].name);
        else
            snprintf(name, sizeof name, "model.layers.%d.%s", use.layer, roles[use.role].name);
        const tensor_place *p = find_tensor(set, name);
        if (!p)
            return missing_tensor(set, name, err);
        if (check_tensor(&p->shard->tensors.at[p->index], &use, matrix_type, err) != OK)
            return folder_blame(&set->folder, p->shard->name, err);
        p->shard->uses[p->index] = use;
    }
    return OK;
}

static status read_values(const shard_set *set, const tensor_place *p, uint64_t first, size_t n,
                          void *out, diag *err)
{
    const shard *file = p->shard;
    const stored_tensor *t = &file->tensors.at[p->index];
    size_t size = dtype_size(t->type);
    return folder_read_at(&set->folder, file->name, file->fd,
                          file->head.n + t->begin + first * size, out, n * size, err);
}

static bool values_differ(dtype a_type, const void *a, dtype b_type, const void *b, size_t n)
{
    if (a_type == b_type && memcmp(a, b, n * dtype_size(a_type)) == 0)
        return false;
    for (size_t i = 0; i < n; i++)
        if (dtype_load(a_type, a, i) != dtype_load(b_type, b, i))
            return true;
    return false;
}

status shards_head_differs(const shard_set *set, bool *out, diag *err)
{
    enum { PIECE_VALUES = 64 << 10 };
    const tensor_place *head = find_tensor(set, roles[WEIGHT_HEAD].name);
    const tensor_place *embed = find_tensor(set, roles[WEIGHT_EMBED].name);
    *out = false;
    if (!head)
        return OK;
    const stored_tensor *h = &head->shard->tensors.at[head->index];
    const stored_tensor *e = &embed->shard->tensors.at[embed->index];
    *out = !h->readable || h->rank != e->rank || memcmp(h->shape, e->shape, sizeof h->shape) != 0;
    float *a = mem_new(PIECE_VALUES, sizeof *a), *b = mem_new(PIECE_VALUES, sizeof *b);
    status s = OK;
    uint64_t values = e->shape[0] * e->shape[1];
    for (uint64_t at = 0; s == OK && !*out && at < values; at += PIECE_VALUES) {
        size_t n = MIN(values - at, PIECE_VALUES);
        if ((s = read_values(set, head, at, n, a, err)) == OK &&
            (s = read_values(set, embed, at, n, b, err)) == OK)
            *out = values_differ(h->type, a, e->type, b, n);
    }
    free(a);
    free(b);
    return s;
}

status shards_stream(shard_set *set, const arch *a, weight_sink *sink, void *context, diag *err)
{
    TRY(shards_fit(set, a, err));
    TRY(stream_shards(&set->folder, set->shards.at, set->shards.n, sink, context, err));
    for (size_t i = 0; i < set->shards.n; i++)
        TRY(folder_record(&set->folder, set->shards.at[i].name, set->shards.at[i].sha256, err));
    set->folder.settled = true;
    return OK;
}

status shards_read(const shard_set *set, const char *name, int32_t rows, int32_t columns,
                   float *out, diag *err)
{
    const tensor_place *p = find_tensor(set, name);
    if (!p)
        return missing_tensor(set, name, err);
    const shard *file = p->shard;
    const stored_tensor *t = &file->tensors.at[p->index];
    if (check_shape(t, rows, columns, err) != OK)
        return folder_blame(&set->folder, file->name, err);
    size_t width = (size_t)columns, row_bytes = width * dtype_size(t->type);
    void *stored = mem_new(row_bytes, 1);
    status s = OK;
    for (size_t row = 0; s == OK && row < (size_t)MAX(rows, 1); row++) {
        s = read_values(set, p, row * width, width, stored, err);
        for (size_t i = 0; i < width; i++)
            out[row * width + i] = dtype_load(t->type, stored, i);
    }
    free(stored);
    return s;
}
