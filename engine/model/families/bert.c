/* BERT, and RoBERTa and XLM-RoBERTa, which differ from it only in where positions start and in the
 * names of their classifiers. */
#include "base/mem.h"
#include "engine/model/families/family.h"

#define ENCODER_NAMES                                                                              \
    {"embedding", "model.embeddings.word_embeddings", STORED_MODULE},                              \
        {"embedding.parts", "model.embeddings.token_type_embeddings", STORED_MODULE},              \
        {"embedding.positions", "model.embeddings.position_embeddings", STORED_MODULE},            \
        {"embedding.norm", "model.embeddings.LayerNorm", STORED_MODULE},                           \
        {"attention.norm", "output.LayerNorm", STORED_EARLIER},                                    \
        {"attention.q", "attention.self.query", STORED_MODULE},                                    \
        {"attention.k", "attention.self.key", STORED_MODULE},                                      \
        {"attention.v", "attention.self.value", STORED_MODULE},                                    \
        {"attention.out", "attention.output.dense", STORED_MODULE},                                \
        {"mlp.norm", "attention.output.LayerNorm", STORED_MODULE},                                 \
        {"mlp.up", "intermediate.dense", STORED_MODULE},                                           \
        {"mlp.down", "output.dense", STORED_MODULE},                                               \
    {                                                                                              \
        "head.norm", "output.LayerNorm", STORED_EARLIER                                            \
    }

static const tensor_name bert_names[] = {
    ENCODER_NAMES,
    {"head.pooler", "model.pooler.dense", STORED_MODULE},
    {"head.score", "classifier", STORED_MODULE},
    {0},
};

static const tensor_name roberta_names[] = {
    ENCODER_NAMES,
    {"head.pooler", "classifier.dense", STORED_MODULE},
    {"head.score", "classifier.out_proj", STORED_MODULE},
    {0},
};

static status refuse_variants(const json_t *config, diag *err)
{
    static const char *const switches[] = {"is_decoder", "add_cross_attention", "is_causal"};
    TRY(config_expect_text(config, "hidden_act", "gelu", err));
    TRY(config_expect_text(config, "position_embedding_type", "absolute", err));
    for (size_t i = 0; i < COUNT_OF(switches); i++)
        if (config_is_set(config, switches[i]))
            return diag_set(err, ERR_BAD_MODEL, "%s is not supported in an encoder", switches[i]);
    return OK;
}

static status read_heads(const json_t *config, int32_t hidden, attention_spec *out, diag *err)
{
    int32_t heads = 0;
    TRY(config_require_size(config, "num_attention_heads", &heads, err));
    if (!heads || hidden % heads)
        return diag_set(err, ERR_BAD_MODEL,
                        "hidden_size (%d) is no multiple of num_attention_heads (%d)", hidden,
                        heads);
    *out = (attention_spec){.heads = heads,
                            .kv_heads = heads,
                            .head_dim = hidden / heads,
                            .qkv_bias = true,
                            .out_bias = true,
                            .rope.kind = ROPE_NONE,
                            .both_ways = true};
    return OK;
}

static status read_embedding(const json_t *config, int32_t first_position, arch *out, diag *err)
{
    *out = (arch){.embedding_gain = 1, .added = {.parts = 2, .positions = 512, first_position}};
    TRY(config_require_size(config, "hidden_size", &out->hidden, err));
    TRY(config_require_size(config, "vocab_size", &out->vocab, err));
    TRY(config_size(config, "type_vocab_size", &out->added.parts, err));
    TRY(config_size(config, "max_position_embeddings", &out->added.positions, err));
    out->max_positions = out->added.positions - first_position;
    return out->added.parts ? OK
                            : diag_set(err, ERR_BAD_MODEL, "type_vocab_size must be at least 1");
}

static status read_encoder(const json_t *config, int32_t first_position, arch *out, diag *err)
{
    int32_t layers = 0;
    double eps = 1e-12;
    TRY(refuse_variants(config, err));
    TRY(read_embedding(config, first_position, out, err));
    TRY(config_require_size(config, "num_hidden_layers", &layers, err));
    TRY(arch_check_layers(layers, err));
    TRY(config_real(config, "layer_norm_eps", &eps, err));
    norm_spec norm = {.eps = (float)eps, .centred = true};
    block_spec attention = {BLOCK_ATTENTION, norm, .gain = 1, .keeps_norm = true};
    block_spec mlp = {BLOCK_MLP, norm, .gain = 1, .keeps_norm = true,
                      .mlp = {.bias = true, .activation = MLP_GELU}};
    TRY(read_heads(config, out->hidden, &attention.attention, err));
    TRY(config_require_size(config, "intermediate_size", &mlp.mlp.width, err));
    out->head = (head_spec){HEAD_VECTOR, norm, .pooling = POOL_MEAN};
    for (int32_t layer = 0; layer < layers; layer++) {
        TRY(arch_add(out, &attention, err));
        TRY(arch_add(out, &mlp, err));
    }
    return OK;
}

static status read_bert(const json_t *config, arch *out, diag *err)
{
    return read_encoder(config, 0, out, err);
}

/* Positions start past the padding token's row. */
static status read_roberta(const json_t *config, arch *out, diag *err)
{
    int32_t padding = 1;
    TRY(config_size(config, "pad_token_id", &padding, err));
    return read_encoder(config, MIN(padding, ARCH_MAX_POSITIONS) + 1, out, err);
}

const model_family bert_family = {"bert", "BertForMaskedLM", read_bert, bert_names,
                                  .encoder_root = "bert."};
const model_family roberta_family = {"roberta", "RobertaForMaskedLM", read_roberta, roberta_names,
                                     .encoder_root = "roberta."};
const model_family xlm_roberta_family = {"xlm-roberta", "XLMRobertaForMaskedLM", read_roberta,
                                         roberta_names, .encoder_root = "roberta."};
