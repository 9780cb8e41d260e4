/* What module.c and module_experts.c share: a module while it is read, and checks of its tensors.
 */
#pragma once

#include <inttypes.h>

#include "engine/model/module.h"

/* One module, while it is being described. */
typedef struct {
    const shards *set;
    const quantisation *q;
    const char *stem;
    module *m;
    const shard_tensor *taken[8]; /* the tensors whose meaning is known */
    size_t n_taken;
} reading;

static inline bool has_type(const shard_tensor *t, const char *name)
{
    return strcmp(t->stored->type_name, name) == 0;
}

static inline bool is_among(const char *text, const char *const *list, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (strcmp(text, list[i]) == 0)
            return true;
    return false;
}

static inline tensor_shape shape_2d(int64_t rows, int64_t columns)
{
    return (tensor_shape){2, {(uint64_t)rows, (uint64_t)columns}};
}

static inline tensor_shape shape_3d(int64_t members, int64_t rows, int64_t columns)
{
    return (tensor_shape){3, {(uint64_t)members, (uint64_t)rows, (uint64_t)columns}};
}

static inline status wrong_shape(const shards *set, const shard_tensor *t, tensor_shape wanted,
                                 diag *err)
{
    return shards_blame(set, t, err, "has the shape %s, but " FILE_CONFIG " implies %s",
                        shape_describe(t->stored->shape).text, shape_describe(wanted).text);
}

static inline status wrong_type(const shards *set, const shard_tensor *t, const char *wanted,
                                diag *err)
{
    return shards_blame(set, t, err, "has the type %s, but must be %s", t->stored->type_name,
                        wanted);
}

static inline status stranger_beside(const reading *r, const shard_tensor *t, diag *err)
{
    return shards_blame(r->set, t, err, "is not supported beside %s %s, which it may change",
                        r->m->values->stored->type_name, r->m->values->stored->name);
}

/* Of a tensor whose shape is known to be right. */
static inline status check_bytes(const shards *set, const shard_tensor *t, size_t element,
                                 diag *err)
{
    uint64_t has = t->stored->end - t->stored->begin, needs = element;
    for (size_t i = 0; i < t->stored->shape.rank; i++)
        needs *= t->stored->shape.at[i];
    if (has == needs)
        return OK;
    return shards_blame(set, t, err, "has %" PRIu64 " bytes, but its shape and type need %" PRIu64,
                        has, needs);
}

static inline int64_t words_for(int32_t n, code_type codes)
{
    return CEIL_DIV((int64_t)n * code_bits(codes), 32);
}

status module_describe_scales(reading *r, diag *err);
status module_describe_plain(const shards *set, shard_tensor *t, int32_t rows, int32_t columns,
                             tensor_shape wanted, module *out, diag *err);
