#include "engine/job/arch_encoding.h"

#include "base/mem.h"
#include "engine/job/arch.h"

static const char *const rope_names[] = {[ROPE_DEFAULT] = "default",
                                         [ROPE_LINEAR] = "linear",
                                         [ROPE_LLAMA3] = "llama3",
                                         [ROPE_YARN] = "yarn",
                                         [ROPE_NONE] = "none"};
static const codec rope_kind_codec = ENUM_CODEC(rope_names);

#define ROPE_MEMBERS_OF_VERSION_1                                                                  \
    {"kind", offsetof(rope_spec, kind), &rope_kind_codec},                                         \
        {"theta", offsetof(rope_spec, theta), &f64_codec},                                         \
        {"factor", offsetof(rope_spec, factor), &f64_codec},                                       \
        {"original_positions", offsetof(rope_spec, original_positions), &int32_codec},             \
        {"low_freq_factor", offsetof(rope_spec, low_freq_factor), &f64_codec},                     \
        {"high_freq_factor", offsetof(rope_spec, high_freq_factor), &f64_codec},                   \
        {"beta_fast", offsetof(rope_spec, beta_fast), &f64_codec},                                 \
        {"beta_slow", offsetof(rope_spec, beta_slow), &f64_codec},                                 \
        {"attention_factor", offsetof(rope_spec, attention_factor), &f64_codec},                   \
    {                                                                                              \
        "truncate", offsetof(rope_spec, truncate), &bool_codec                                     \
    }

static const codec_member rope_version1_members[] = {ROPE_MEMBERS_OF_VERSION_1, {0}};
const codec rope_version1_codec = STRUCT_CODEC(rope_version1_members);

static const codec_member rope_members[] = {
    ROPE_MEMBERS_OF_VERSION_1,
    {"still_pairs", offsetof(rope_spec, still_pairs), &optional_int32_codec},
    {0},
};
static const codec rope_codec = STRUCT_CODEC(rope_members);

static const codec_member norm_members[] = {
    {"eps", offsetof(norm_spec, eps), &f32_codec},
    {"plus_one", offsetof(norm_spec, plus_one), &optional_bool_codec},
    {"centred", offsetof(norm_spec, centred), &optional_bool_codec},
    {0},
};
static const codec norm_codec = STRUCT_CODEC(norm_members);

static const char *const block_names[] = {[BLOCK_ATTENTION] = "attention",
                                          [BLOCK_MLP] = "mlp",
                                          [BLOCK_DELTA_NET] = "delta_net",
                                          [BLOCK_EXPERTS] = "experts"};
static const codec block_type_codec = ENUM_CODEC(block_names);

#define EVERY_BLOCKS_MEMBERS                                                                       \
    {"type", offsetof(block_spec, type), &block_type_codec},                                       \
        {"norm", offsetof(block_spec, norm), &norm_codec},                                         \
        {"gain", offsetof(block_spec, gain), &f32_codec},                                          \
        {"keeps_norm", offsetof(block_spec, keeps_norm), &optional_bool_codec},                    \
        {"normed_after", offsetof(block_spec, normed_after), &optional_bool_codec},                \
    {                                                                                              \
        "rescaled", offsetof(block_spec, rescaled), &optional_bool_codec                           \
    }

static const codec_member attention_members[] = {
    EVERY_BLOCKS_MEMBERS,
    {"heads", offsetof(block_spec, attention.heads), &int32_codec},
    {"kv_heads", offsetof(block_spec, attention.kv_heads), &int32_codec},
    {"head_dim", offsetof(block_spec, attention.head_dim), &int32_codec},
    {"qkv_bias", offsetof(block_spec, attention.qkv_bias), &bool_codec},
    {"out_bias", offsetof(block_spec, attention.out_bias), &bool_codec},
    {"qk_norm", offsetof(block_spec, attention.qk_norm), &bool_codec},
    {"rope", offsetof(block_spec, attention.rope), &rope_codec},
    {"window", offsetof(block_spec, attention.window), &int32_codec},
    {"scale", offsetof(block_spec, attention.scale), &f64_codec},
    {"unturned", offsetof(block_spec, attention.unturned), &optional_int32_codec},
    {"gated", offsetof(block_spec, attention.gated), &optional_bool_codec},
    {"both_ways", offsetof(block_spec, attention.both_ways), &optional_bool_codec},
    {"v_norm", offsetof(block_spec, attention.v_norm), &optional_bool_codec},
    {"values_from_keys", offsetof(block_spec, attention.values_from_keys), &optional_bool_codec},
    {"sinks", offsetof(block_spec, attention.sinks), &optional_bool_codec},
    {"growth", offsetof(block_spec, attention.growth), &optional_f64_codec},
    {"growth_span", offsetof(block_spec, attention.growth_span), &optional_int32_codec},
    {0},
};

static const char *const activation_names[] = {[MLP_GATED_SILU] = "gated_silu",
                                               [MLP_GELU] = "gelu",
                                               [MLP_GATED_GELU] = "gated_gelu",
                                               [MLP_GATED_CLAMPED] = "gated_clamped"};
static const codec activation_codec = {.write = enum_write,
                                       .read = enum_read,
                                       .names = activation_names,
                                       .n_names = COUNT_OF(activation_names),
                                       .optional_size = sizeof(mlp_activation)};

static const codec_member mlp_members[] = {
    EVERY_BLOCKS_MEMBERS,
    {"width", offsetof(block_spec, mlp.width), &int32_codec},
    {"bias", offsetof(block_spec, mlp.bias), &bool_codec},
    {"activation", offsetof(block_spec, mlp.activation), &activation_codec},
    {0},
};

static const codec_member delta_members[] = {
    EVERY_BLOCKS_MEMBERS,
    {"key_heads", offsetof(block_spec, delta.key_heads), &int32_codec},
    {"value_heads", offsetof(block_spec, delta.value_heads), &int32_codec},
    {"key_dim", offsetof(block_spec, delta.key_dim), &int32_codec},
    {"value_dim", offsetof(block_spec, delta.value_dim), &int32_codec},
    {0},
};

static const codec_member experts_members[] = {
    EVERY_BLOCKS_MEMBERS,
    {"count", offsetof(block_spec, experts.count), &int32_codec},
    {"chosen", offsetof(block_spec, experts.chosen), &int32_codec},
    {"width", offsetof(block_spec, experts.width), &int32_codec},
    {"renormalise", offsetof(block_spec, experts.renormalise), &bool_codec},
    {"shared_width", offsetof(block_spec, experts.shared_width), &int32_codec},
    {"activation", offsetof(block_spec, experts.activation), &activation_codec},
    {"limit", offsetof(block_spec, experts.limit), &optional_f32_codec},
    {"slope", offsetof(block_spec, experts.slope), &optional_f32_codec},
    {"bias", offsetof(block_spec, experts.bias), &optional_bool_codec},
    {"expert_gains", offsetof(block_spec, experts.expert_gains), &optional_bool_codec},
    {"router_gain", offsetof(block_spec, experts.router_gain), &optional_f32_codec},
    {"beside_width", offsetof(block_spec, experts.beside_width), &optional_int32_codec},
    {0},
};

static const codec_member *const block_members[BLOCK_TYPES] = {[BLOCK_ATTENTION] =
                                                                   attention_members,
                                                               [BLOCK_MLP] = mlp_members,
                                                               [BLOCK_DELTA_NET] = delta_members,
                                                               [BLOCK_EXPERTS] = experts_members};
const codec block_codec = VARIANT_CODEC(block_members);

static const char *const head_names[] = {
    [HEAD_LOGITS] = "logits", [HEAD_VECTOR] = "vector", [HEAD_SCORE] = "score"};
static const codec head_type_codec = ENUM_CODEC(head_names);
static const char *const pooling_names[] = {
    [POOL_MEAN] = "mean", [POOL_FIRST] = "first", [POOL_LAST] = "last"};
static const codec pooling_codec = ENUM_CODEC(pooling_names);

static const codec_member logits_members[] = {
    {"type", offsetof(head_spec, type), &head_type_codec},
    {"norm", offsetof(head_spec, norm), &norm_codec},
    {"gain", offsetof(head_spec, gain), &f32_codec},
    {"tied", offsetof(head_spec, tied), &bool_codec},
    {"cap", offsetof(head_spec, cap), &optional_f32_codec},
    {0},
};

static const codec_member vector_members[] = {
    {"type", offsetof(head_spec, type), &head_type_codec},
    {"norm", offsetof(head_spec, norm), &norm_codec},
    {"pooling", offsetof(head_spec, pooling), &pooling_codec},
    {0},
};

static const codec_member score_members[] = {
    {"type", offsetof(head_spec, type), &head_type_codec},
    {"norm", offsetof(head_spec, norm), &norm_codec},
    {"pooling", offsetof(head_spec, pooling), &pooling_codec},
    {"pooler", offsetof(head_spec, pooler), &bool_codec},
    {"bias", offsetof(head_spec, bias), &bool_codec},
    {0},
};

static const codec_member *const head_members[HEAD_TYPES] = {
    [HEAD_LOGITS] = logits_members, [HEAD_VECTOR] = vector_members, [HEAD_SCORE] = score_members};
static const codec head_codec = VARIANT_CODEC(head_members);

static const codec_member added_members[] = {
    {"parts", offsetof(added_tables, parts), &int32_codec},
    {"positions", offsetof(added_tables, positions), &int32_codec},
    {"first_position", offsetof(added_tables, first_position), &int32_codec},
    {0},
};
static const codec added_codec = {.write = struct_write,
                                  .read = struct_read,
                                  .members = added_members,
                                  .optional_size = sizeof(added_tables)};

static const codec kinds_codec = ARRAY_CODEC(block_spec, ARCH_MAX_KINDS, &block_codec);
static const codec blocks_codec = ARRAY_CODEC(int32_t, ARCH_MAX_BLOCKS, &int32_codec);
static const codec_member arch_members[] = {
    {"hidden", offsetof(arch, hidden), &int32_codec},
    {"vocab", offsetof(arch, vocab), &int32_codec},
    {"max_positions", offsetof(arch, max_positions), &int32_codec},
    {"embedding_gain", offsetof(arch, embedding_gain), &f32_codec},
    {"added", offsetof(arch, added), &added_codec},
    {"kinds", offsetof(arch, kinds), &kinds_codec},
    {"blocks", offsetof(arch, blocks), &blocks_codec},
    {"head", offsetof(arch, head), &head_codec},
    {0},
};
const codec arch_codec = STRUCT_CODEC(arch_members);
