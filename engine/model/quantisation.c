#include "engine/model/quantisation.h"

#include <strings.h>

#include "engine/model/config_values.h"

enum { USUAL_GROUP = 128, USUAL_BLOCK = 128, NV_GROUP = 16 };

static status add(quantisation *q, scheme s, diag *err)
{
    for (const scheme *old = q->at; old < q->at + q->n; old++)
        if (old->layout == s.layout && old->codes == s.codes && old->height == s.height &&
            old->width == s.width && old->needs_zeros == s.needs_zeros &&
            old->needs_map == s.needs_map)
            return OK;
    if (q->n == MAX_SCHEMES)
        return diag_set(err, ERR_BAD_MODEL, "it has more than %d schemes", MAX_SCHEMES);
    q->at[q->n++] = s;
    return OK;
}

static bool is(const char *text, const char *name)
{
    return strcasecmp(text, name) == 0;
}

static status refuse_text(const char *key, const char *value, const char *supported, diag *err)
{
    return diag_set(err, ERR_BAD_MODEL, "%s \"%s\" is not supported, only %s", key, value,
                    supported);
}

/* An absent member passes. */
static status require_text(const json_t *object, const char *key, const char *only, diag *err)
{
    const char *value = only;
    TRY(config_text(object, key, &value, err));
    return is(value, only) ? OK : refuse_text(key, value, only, err);
}

static status read_bits(const json_t *object, const char *key, int32_t *bits, diag *err)
{
    TRY(config_size(object, key, bits, err));
    if (*bits != 4 && *bits != 8)
        return diag_set(err, ERR_BAD_MODEL, "%s of %d is not supported, only 4 and 8", key, *bits);
    return OK;
}

static status read_group(const json_t *object, const char *key, int32_t *width, diag *err)
{
    const json_t *value = json_member(object, key);
    int64_t n = *width;
    if (value && (!json_whole(value, &n) || n < -1 || n == 0 || n > INT32_MAX))
        return diag_set(err, ERR_BAD_MODEL, "%s must be a whole number from 1, or -1", key);
    *width = n < 0 ? WHOLE : (int32_t)n;
    return OK;
}

static status read_block(const json_t *object, const char *key, scheme *s, diag *err)
{
    const json_t *sides = json_member(object, key);
    int64_t height, width;
    if (json_array_size(sides) != 2 || !json_whole(json_array_get(sides, 0), &height) ||
        !json_whole(json_array_get(sides, 1), &width) || MIN(height, width) < 1 ||
        MAX(height, width) > INT32_MAX)
        return diag_set(err, ERR_BAD_MODEL, "%s must be two whole numbers from 1", key);
    s->height = (int32_t)height;
    s->width = (int32_t)width;
    return OK;
}

typedef status part_reader(const json_t *settings, const json_t *part, quantisation *q, diag *err);

/* Each member of settings[key] is an object, for some of the modules. */
static status read_parts(const json_t *settings, const char *key, part_reader *reader,
                         quantisation *q, diag *err)
{
    json_t *parts = json_member(settings, key), *part;
    const char *name;
    if (parts && !json_is_object(parts))
        return diag_set(err, ERR_BAD_MODEL, "%s must be an object", key);
    json_object_foreach (parts, name, part) {
        if (!json_is_object(part))
            return diag_set(err, ERR_BAD_MODEL, "%s: %s must be an object", key, name);
        if (reader(settings, part, q, err) != OK)
            return diag_prefix(err, "%s: %s", key, name);
    }
    return OK;
}

/* ---- FP8 and MXFP4 ---- */

static scheme fp8(int32_t height, int32_t width)
{
    return (scheme){LAYOUT_BYTES, CODES_E4M3, height, .width = width};
}

static scheme fp4(int32_t width)
{
    return (scheme){LAYOUT_PAIRS, CODES_E2M1, 1, .width = width};
}

/* Where no block is given, vLLM means none and transformers the usual one. */
static status add_usual_fp8(quantisation *q, diag *err)
{
    TRY(add(q, fp8(WHOLE, WHOLE), err));
    TRY(add(q, fp8(1, WHOLE), err));
    return add(q, fp8(USUAL_BLOCK, USUAL_BLOCK), err);
}

static status read_fp8(const json_t *settings, quantisation *q, diag *err)
{
    TRY(require_text(settings, "fmt", "e4m3", err));
    if (!json_member(settings, "weight_block_size"))
        return add_usual_fp8(q, err);
    scheme s = fp8(0, 0);
    TRY(read_block(settings, "weight_block_size", &s, err));
    return add(q, s, err);
}

static status read_mxfp4(const json_t *settings, quantisation *q, diag *err)
{
    (void)settings;
    return add(q, fp4(MX_GROUP), err);
}

/* ---- compressed-tensors ---- */

static status check_format(const json_t *object, diag *err)
{
    static const char *const formats[] = {
        "float-quantized",      "naive-quantized",      "int-quantized",   "pack-quantized",
        "mxfp4-pack-quantized", "nvfp4-pack-quantized", "mxfp8-quantized", "mixed-precision"};
    const char *format = formats[0];
    TRY(config_text(object, "format", &format, err));
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (is(format, formats[i]))
            return OK;
    return diag_set(err, ERR_BAD_MODEL, "format \"%s\" is not supported for quantised weights",
                    format);
}

static status read_strategy(const json_t *weights, scheme *s, diag *err)
{
    const json_t *group = json_member(weights, "group_size");
    const char *strategy = group ? "group" : "tensor";
    TRY(config_text(weights, "strategy", &strategy, err));
    s->height = is(strategy, "tensor") ? WHOLE : 1;
    s->width = WHOLE;
    if (is(strategy, "block"))
        return read_block(weights, "block_structure", s, err);
    if (is(strategy, "group") || is(strategy, "tensor_group")) {
        TRY(config_require(weights, "group_size", err));
        return read_group(weights, "group_size", &s->width, err);
    }
    if (is(strategy, "tensor") || is(strategy, "channel"))
        return OK;
    return refuse_text("strategy", strategy, "tensor, channel, group, tensor_group and block", err);
}

static status read_config_group(const json_t *settings, const json_t *group, quantisation *q,
                                diag *err)
{
    const json_t *weights = json_member(group, "weights");
    if (!weights)
        return OK;
    if (!json_is_object(weights))
        return diag_set(err, ERR_BAD_MODEL, "weights must be an object");
    TRY(check_format(json_member(group, "format") ? group : settings, err));
    if (config_is_set(weights, "dynamic"))
        return diag_set(err, ERR_BAD_MODEL, "dynamic is not supported for weights");
    int32_t bits = 8;
    const char *type = "int";
    bool symmetric = true;
    const json_t *order = json_member(weights, "actorder");
    scheme s = {.needs_map = json_is_true(order) || is(json_span(order).at, "group") ||
                             is(json_span(order).at, "dynamic")};
    TRY(read_bits(weights, "num_bits", &bits, err));
    TRY(config_text(weights, "type", &type, err));
    TRY(config_switch(weights, "symmetric", &symmetric, err));
    TRY(read_strategy(weights, &s, err));
    s.needs_zeros = !symmetric;
    if (is(type, "float")) {
        if (!symmetric)
            return diag_set(err, ERR_BAD_MODEL, "symmetric must be true for weights of floats");
        s.layout = bits == 8 ? LAYOUT_BYTES : LAYOUT_PAIRS;
        s.codes = bits == 8 ? CODES_E4M3 : CODES_E2M1;
        return add(q, s, err);
    }
    if (!is(type, "int"))
        return refuse_text("type", type, "int and float", err);
    s.layout = LAYOUT_BYTES; /* where they are not packed, 4 bits take a byte too */
    s.codes = CODES_INT8;
    TRY(add(q, s, err));
    s.layout = LAYOUT_WORDS;
    s.codes = bits == 8 ? CODES_INT8 : CODES_INT4;
    return add(q, s, err);
}

static status read_compressed(const json_t *settings, quantisation *q, diag *err)
{
    /* A sparse model in the dense format is only weights of which many are zero. */
    if (require_text(json_member(settings, "sparsity_config"), "format", "dense", err) != OK)
        return diag_prefix(err, "sparsity_config");
    if (config_is_set(settings, "quantization_config"))
        return diag_set(err, ERR_BAD_MODEL, "a quantization_config within it is not supported");
    return read_parts(settings, "config_groups", read_config_group, q, err);
}

/* ---- GPTQ and AWQ ---- */

/* `part` overrides `settings`. */
static const json_t *holder(const json_t *settings, const json_t *part, const char *key)
{
    return json_member(part, key) ? part : settings;
}

static status add_integers(const json_t *settings, const json_t *part, scheme s, quantisation *q,
                           diag *err)
{
    int32_t bits = 4;
    s.height = 1;
    s.width = USUAL_GROUP;
    s.needs_zeros = true;
    TRY(read_bits(settings, "w_bit", &bits, err));
    TRY(read_bits(holder(settings, part, "bits"), "bits", &bits, err));
    TRY(read_group(settings, "q_group_size", &s.width, err));
    TRY(read_group(holder(settings, part, "group_size"), "group_size", &s.width, err));
    if (s.layout == LAYOUT_AWQ && bits != 4)
        return diag_set(err, ERR_BAD_MODEL, "bits of %d is not supported under AWQ, only 4", bits);
    s.needs_map =
        s.layout == LAYOUT_GPTQ && config_is_set(holder(settings, part, "desc_act"), "desc_act");
    s.symmetric = s.layout == LAYOUT_GPTQ && config_is_set(holder(settings, part, "sym"), "sym");
    s.codes = bits == 8 ? CODES_INT8 : CODES_INT4;
    return add(q, s, err);
}

static status read_gptq_part(const json_t *settings, const json_t *part, quantisation *q, diag *err)
{
    const char *key = json_member(settings, "checkpoint_format") ? "checkpoint_format" : "format";
    const char *format = "gptq";
    TRY(config_text(settings, key, &format, err));
    if (!is(format, "gptq") && !is(format, "gptq_v2"))
        return refuse_text(key, format, "gptq and gptq_v2", err);
    return add_integers(settings, part, (scheme){LAYOUT_GPTQ, .zero_offset = is(format, "gptq")}, q,
                        err);
}

static status read_gptq(const json_t *settings, quantisation *q, diag *err)
{
    TRY(config_require(settings, "bits", err));
    TRY(require_text(settings, "pack_dtype", "int32", err));
    TRY(read_gptq_part(settings, NULL, q, err));
    return read_parts(settings, "dynamic", read_gptq_part, q, err);
}

static status read_awq(const json_t *settings, quantisation *q, diag *err)
{
    static const char *const spellings[] = {"version", "format", "checkpoint_format"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        TRY(require_text(settings, spellings[i], "gemm", err));
    if (json_member_is(settings, "backend", "llm-awq"))
        return refuse_text("backend", "llm-awq", "those that read gemm", err);
    return add_integers(settings, NULL, (scheme){.layout = LAYOUT_AWQ}, q, err);
}

/* ---- auto-round ---- */

static status add_auto_round_floats(const json_t *settings, const json_t *part, const char *type,
                                    quantisation *q, diag *err)
{
    int32_t bits = 4;
    TRY(read_bits(holder(settings, part, "bits"), "bits", &bits, err));
    if (is(type, "mx_fp") || is(type, "mx_fp4") || is(type, "mx_fp8"))
        return add(q, bits == 8 ? fp8(1, MX_GROUP) : fp4(MX_GROUP), err);
    if (bits == 4 && (is(type, "nv_fp") || is(type, "nv_fp4")))
        return add(q, fp4(NV_GROUP), err);
    if (bits == 8 && (is(type, "fp") || is(type, "fp8")))
        return read_fp8(settings, q, err);
    return diag_set(err, ERR_BAD_MODEL, "data_type \"%s\" is not supported at %d bits", type, bits);
}

static status read_auto_round_part(const json_t *settings, const json_t *part, quantisation *q,
                                   diag *err)
{
    static const struct {
        const char *name;
        scheme integers;
    } packings[] = {
        {"auto_round:auto_gptq", {LAYOUT_GPTQ, .zero_offset = 1}},
        {"auto_round:gptq", {LAYOUT_GPTQ, .zero_offset = 1}},
        {"auto_round:gptqmodel", {.layout = LAYOUT_GPTQ}},
        {"auto_round", {.layout = LAYOUT_GPTQ}},
        {"auto_round:auto_awq", {.layout = LAYOUT_AWQ}},
        {"auto_round:awq", {.layout = LAYOUT_AWQ}},
    };
    if (json_number_value(json_member(holder(settings, part, "bits"), "bits")) >= 16)
        return OK; /* left as it was */
    const char *packing = "", *type = "int";
    TRY(config_text(settings, "packing_format", &packing, err));
    TRY(config_text(holder(settings, part, "data_type"), "data_type", &type, err));
    if (is(packing, "auto_round:llm_compressor") || is(packing, "auto_round:fp8_static") ||
        is(packing, "auto_round:fp8") || (!*packing && is(type, "fp")))
        return add_auto_round_floats(settings, part, type, q, err);
    TRY(config_require(settings, "packing_format", err)); /* qzeros mean nothing without it */
    for (size_t i = 0; i < COUNT_OF(packings); i++)
        if (is(packing, packings[i].name))
            return is(type, "int") ? add_integers(settings, part, packings[i].integers, q, err)
                                   : refuse_text("data_type", type, "int in this packing", err);
    return diag_set(err, ERR_BAD_MODEL, "packing_format \"%s\" is not supported", packing);
}

static status read_auto_round(const json_t *settings, quantisation *q, diag *err)
{
    TRY(config_require(settings, "bits", err));
    TRY(require_text(settings, "fmt", "e4m3", err));
    TRY(read_auto_round_part(settings, NULL, q, err));
    return read_parts(settings, "extra_config", read_auto_round_part, q, err);
}

/* ---- ModelOpt ---- */

static status check_algorithm(const json_t *settings, const json_t *part, quantisation *q,
                              diag *err)
{
    static const struct {
        const char *name;
        int32_t group; /* 0 where there are none */
    } algorithms[] = {
        {"FP8", 0},
        {"FP8_PER_CHANNEL_PER_TOKEN", 0},
        {"FP8_PB_WO", USUAL_BLOCK},
        {"MXFP8", MX_GROUP},
        {"NVFP4", NV_GROUP},
        {"W4A16_NVFP4", NV_GROUP},
    };
    if (config_is_set(part, "pre_quant_scale"))
        return diag_set(err, ERR_BAD_MODEL, "pre_quant_scale is not supported");
    const char *name = NULL;
    TRY(config_text(part, "quant_algo", &name, err));
    if (!name) /* only the KV cache is quantised */
        return OK;
    if (part == settings && is(name, "MIXED_PRECISION"))
        return read_parts(settings, "quantized_layers", check_algorithm, q, err);
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        int32_t usual = algorithms[i].group, group = usual;
        if (!is(name, algorithms[i].name))
            continue;
        if (usual)
            TRY(config_size(part, "group_size", &group, err));
        if (group == usual)
            return OK;
        return diag_set(err, ERR_BAD_MODEL, "group_size of %d is not supported under %s, only %d",
                        group, name, usual);
    }
    return diag_set(err, ERR_BAD_MODEL, "quant_algo \"%s\" is not supported", name);
}

status quantisation_check_modelopt(const json_t *file, diag *err)
{
    const json_t *inner = json_member(file, "quantization"), *settings = inner ? inner : file;
    if (!json_is_object(settings))
        return diag_set(err, ERR_BAD_MODEL, "quantization must be an object");
    return check_algorithm(settings, settings, NULL, err);
}

static status read_modelopt(const json_t *settings, quantisation *q, diag *err)
{
    if (settings)
        TRY(quantisation_check_modelopt(settings, err));
    TRY(add_usual_fp8(q, err));
    TRY(add(q, fp8(1, MX_GROUP), err));
    return add(q, fp4(NV_GROUP), err);
}

/* ---- Any method ---- */

static status refuse_additions(const json_t *settings, diag *err)
{
    static const char rotations[] = "rotated weights", other_order[] = "weights in Marlin's order";
    static const struct {
        const char *key, *what;
    } additions[] = {
        {"transform_config", rotations}, {"rotation_config", rotations},
        {"spinquant_config", rotations}, {"hadamard_config", rotations},
        {"rotation", rotations},         {"is_marlin_format", other_order},
        {"adapter", "an adapter"},
    };
    for (size_t i = 0; i < COUNT_OF(additions); i++)
        TRY(config_refuse_if_set(settings, additions[i].key, additions[i].what, err));
    return OK;
}

static status read_method(const json_t *settings, quantisation *q, diag *err)
{
    static const struct {
        const char *name;
        status (*read)(const json_t *settings, quantisation *q, diag *err);
    } methods[] = {
        {"fp8", read_fp8},
        {"fbgemm_fp8", read_fp8},
        {"mxfp4", read_mxfp4},
        {"compressed-tensors", read_compressed},
        {"gptq", read_gptq},
        {"awq", read_awq},
        {"auto-round", read_auto_round},
        {"modelopt", read_modelopt},
        {"modelopt_fp4", read_modelopt},
    };
    const char *method = NULL;
    if (config_is_set(settings, "load_in_4bit") || config_is_set(settings, "load_in_8bit"))
        method = "bitsandbytes";
    else if (json_member_is(json_member(settings, "producer"), "name", "modelopt"))
        method = "modelopt";
    TRY(config_text(settings, "quant_method", &method, err));
    if (!method)
        return config_require(settings, "quant_method", err);
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (is(method, methods[i].name)) {
            TRY(refuse_additions(settings, err));
            return methods[i].read(settings, q, err);
        }
    }
    return refuse_text(
        "quant_method", method,
        "fp8, fbgemm_fp8, mxfp4, compressed-tensors, gptq, awq, auto-round and modelopt", err);
}

status quantisation_read(const json_t *config, quantisation *out, diag *err)
{
    *out = (quantisation){0};
    if (json_member(config, "quantization"))
        return diag_set(err, ERR_BAD_MODEL,
                        "quantization is not supported: it asks for weights in MLX's layout");
    const char *key =
        json_member(config, "quantization_config") ? "quantization_config" : "compression_config";
    const json_t *settings = json_member(config, key);
    out->declared = settings != NULL;
    if (!settings)
        return read_modelopt(NULL, out, err);
    return read_method(settings, out, err) == OK ? OK : diag_prefix(err, "%s", key);
}
