#include "engine/model/tokenizer_class.h"

#include "base/json_read.h"
#include "base/mem.h"
#include "engine/decode/vocab/decoder.h"
#include "engine/decode/vocab/spellings.h"

/* The pattern of Mistral's own Tekken tokenizer, which some converted files lack. */
#define TEKKEN_REGEX                                                                               \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+|"   \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*|"   \
    "\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* Qwen3.5's, which counts marks as letters. Some quantisers save Qwen2's in its place. */
#define QWEN3_5_REGEX                                                                              \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N}|"                   \
    " ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

enum { TEKKEN_FEWEST_TOKENS = 100001 };

static const struct {
    const char *name, *bos, *eos, *unk, *pad, *sep, *cls, *mask;
    const char *encoder_model; /* of a class for encoders: the type of model that it builds */
} classes[] = {
    [CLASS_GENERIC] = {.name = ""},
    [CLASS_LLAMA] = {"LlamaTokenizer", "<s>", "</s>", .unk = "<unk>"},
    [CLASS_QWEN2] = {"Qwen2Tokenizer", NULL, "<|endoftext|>", "<|endoftext|>",
                     .pad = "<|endoftext|>"},
    [CLASS_GPT2] = {"GPT2Tokenizer", "<|endoftext|>", "<|endoftext|>", .unk = "<|endoftext|>"},
    [CLASS_BERT] = {"BertTokenizer", NULL, NULL, "[UNK]", "[PAD]", "[SEP]", "[CLS]", "[MASK]",
                    "WordPiece"},
    [CLASS_ROBERTA] = {"RobertaTokenizer", "<s>", "</s>", "<unk>", "<pad>", "</s>", "<s>", "<mask>",
                       "BPE"},
    [CLASS_XLM_ROBERTA] = {"XLMRobertaTokenizer", "<s>", "</s>", "<unk>", "<pad>", "</s>", "<s>",
                           "<mask>", "Unigram"},
};

/* The class of a model_type: always, or where the files name none. */
static const struct {
    const char *model_type;
    tokenizer_class kind;
    bool always;
} types[] = {
    {"qwen2", CLASS_QWEN2, true},
    {"qwen3", CLASS_QWEN2, false},
    {"qwen3_moe", CLASS_QWEN2, false},
    {"qwen3_5", CLASS_QWEN2, true},
    {"qwen3_5_text", CLASS_QWEN2, false},
    {"qwen3_5_moe", CLASS_QWEN2, true},
    {"qwen3_5_moe_text", CLASS_QWEN2, true},
    {"mistral", CLASS_GENERIC, true},
    {"mistral3", CLASS_GENERIC, true},
    {"ministral3", CLASS_GENERIC, true},
    {"mixtral", CLASS_GENERIC, true},
    {"phi3", CLASS_GENERIC, true},
    {"granite", CLASS_GENERIC, true},
    {"bert", CLASS_BERT, false},
    {"roberta", CLASS_ROBERTA, false},
    {"xlm-roberta", CLASS_XLM_ROBERTA, false},
};

/* The first step of that type, alone or in a Sequence whose list is `key`; or NULL. */
static json_t *find_step(json_t *step, const char *key, const char *type)
{
    json_t *found = json_member_is(step, "type", type) ? step : NULL,
           *list = json_member(step, key);
    for (size_t i = 0; !found && i < json_array_size(list); i++)
        found = find_step(json_array_get(list, i), key, type);
    return found;
}

static json_t *find_pre_tokenizer(const json_t *tokenizer, const char *type)
{
    return find_step(json_member(tokenizer, "pre_tokenizer"), "pretokenizers", type);
}

static tokenizer_class named_class(const json_t *model_config, const json_t *config,
                                   const json_t *tokenizer)
{
    const char *name = json_member_text(config, "tokenizer_class");
    if (!name)
        name = json_member_text(model_config, "tokenizer_class");
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (json_member_is(model_config, "model_type", types[i].model_type) &&
            (types[i].always || !name))
            return types[i].kind;
    if (!name)
        return CLASS_GENERIC;
    if (span_starts_with(span_of(name), span_of("Qwen3_5Tokenizer"))) /* with the same defaults */
        return CLASS_QWEN2;
    for (tokenizer_class kind = CLASS_LLAMA; kind < COUNT_OF(classes); kind++)
        if (span_starts_with(span_of(name), span_of(classes[kind].name))) /* "Fast" may follow */
            return kind == CLASS_LLAMA && find_pre_tokenizer(tokenizer, "ByteLevel") ? CLASS_GENERIC
                                                                                     : kind;
    return CLASS_GENERIC;
}

static bool is_encoder(const json_t *model_config)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (json_member_is(model_config, "model_type", types[i].model_type))
            return classes[types[i].kind].encoder_model != NULL;
    return false;
}

tokenizer_class tokenizer_class_of(const json_t *model_config, const json_t *config,
                                   const json_t *tokenizer)
{
    tokenizer_class kind = named_class(model_config, config, tokenizer);
    const char *model = classes[kind].encoder_model;
    bool fits = !model || (is_encoder(model_config) && spellings_model_is(tokenizer, model));
    return fits ? kind : CLASS_GENERIC;
}

const char *tokenizer_class_default(tokenizer_class kind, const char *name)
{
    return strcmp(name, "bos_token") == 0    ? classes[kind].bos
           : strcmp(name, "eos_token") == 0  ? classes[kind].eos
           : strcmp(name, "unk_token") == 0  ? classes[kind].unk
           : strcmp(name, "pad_token") == 0  ? classes[kind].pad
           : strcmp(name, "sep_token") == 0  ? classes[kind].sep
           : strcmp(name, "cls_token") == 0  ? classes[kind].cls
           : strcmp(name, "mask_token") == 0 ? classes[kind].mask
                                             : NULL;
}

bool tokenizer_class_gives_types(tokenizer_class kind, const json_t *config)
{
    const json_t *names = json_member(config, "model_input_names");
    return names ? json_lists(names, "token_type_ids") : kind == CLASS_BERT;
}

/* Which runs of text a SentencePiece file puts a space before, in Metaspace's words. */
static const char *prepend_scheme_of(const json_t *tokenizer)
{
    const json_t *metaspace = find_pre_tokenizer(tokenizer, "Metaspace");
    const char *scheme = json_member_text(metaspace, "prepend_scheme");
    if (find_step(json_member(tokenizer, "normalizer"), "normalizers", "Prepend"))
        return "always";
    if (scheme)
        return scheme;
    return metaspace && !json_is_false(json_member(metaspace, "add_prefix_space")) ? "always"
                                                                                   : "never";
}

/* /detokenize takes off the space that encoding puts on. */
static json_t *sentencepiece_decoder(bool strips)
{
    json_t *steps = json_pack("[{ss s{ss} ss} {ss} {ss}]", "type", "Replace", "pattern", "String",
                              SPACE_MARK, "content", " ", "type", "ByteFallback", "type", "Fuse");
    if (strips)
        json_array_append_new(steps, json_pack("{ss ss si si}", "type", "Strip", "content", " ",
                                               "start", 1, "stop", 0));
    return json_pack("{ss so}", "type", "Sequence", "decoders", steps);
}

static void apply_llama_spaces(const json_t *config, json_t *tokenizer)
{
    const json_t *prefix = json_member(config, "add_prefix_space");
    const json_t *legacy = json_member(config, "legacy");
    const char *has = prepend_scheme_of(tokenizer);
    bool stated = json_is_boolean(legacy) || json_is_false(prefix) ||
                  (json_is_true(prefix) && strcmp(has, "never") == 0);
    const char *wanted = json_is_false(prefix)  ? "never"
                         : json_is_true(legacy) ? "always"
                                                : "first";
    if (!stated || strcmp(has, wanted) == 0)
        return;
    json_object_set_new(tokenizer, "normalizer", json_null());
    json_object_set_new(tokenizer, "pre_tokenizer",
                        json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", SPACE_MARK,
                                  "prepend_scheme", wanted, "split", false));
    json_object_set_new(tokenizer, "decoder", sentencepiece_decoder(!json_is_false(prefix)));
}

static void apply_byte_level_space(const json_t *config, json_t *tokenizer)
{
    json_t *prefix = json_member(config, "add_prefix_space");
    if (json_is_boolean(prefix))
        json_object_set(find_pre_tokenizer(tokenizer, "ByteLevel"), "add_prefix_space", prefix);
}

/* The token that `config` names, as a post-processor lists it; or NULL. */
static json_t *framing_token(const json_t *config, const char *name, const json_t *tokenizer)
{
    const json_t *named = json_member(config, name),
                 *added = json_member(tokenizer, "added_tokens");
    const json_t *content = json_is_object(named) ? json_member(named, "content") : named;
    for (size_t i = 0; i < json_array_size(added); i++)
        if (json_equal(json_member(json_array_get(added, i), "content"), content))
            return json_pack("[OO]", content, json_member(json_array_get(added, i), "id"));
    return NULL;
}

/* The file's own stays where the vocabulary lacks either token. */
static void apply_frame(const char *type, const char *first, const char *last, const json_t *config,
                        json_t *tokenizer)
{
    json_t *frame =
        json_pack("{ss so* so*}", "type", type, "cls", framing_token(config, first, tokenizer),
                  "sep", framing_token(config, last, tokenizer));
    if (json_member(frame, "cls") && json_member(frame, "sep"))
        json_object_set(tokenizer, "post_processor", frame);
    json_decref(frame);
}

static void apply_bert(const json_t *config, json_t *tokenizer)
{
    json_object_set_new(tokenizer, "normalizer",
                        json_pack("{ss sb sb sO? sb}", "type", "BertNormalizer", "clean_text", true,
                                  "handle_chinese_chars",
                                  !json_is_false(json_member(config, "tokenize_chinese_chars")),
                                  "strip_accents", json_member(config, "strip_accents"),
                                  "lowercase",
                                  !json_is_false(json_member(config, "do_lower_case"))));
    json_object_set_new(tokenizer, "pre_tokenizer", json_pack("{ss}", "type", "BertPreTokenizer"));
    apply_frame("BertProcessing", "cls_token", "sep_token", config, tokenizer);
}

static void apply_roberta(const json_t *config, json_t *tokenizer)
{
    json_object_set_new(tokenizer, "normalizer", json_null());
    json_object_set_new(tokenizer, "pre_tokenizer",
                        json_pack("{ss sb}", "type", "ByteLevel", "add_prefix_space",
                                  json_is_true(json_member(config, "add_prefix_space"))));
    apply_frame("RobertaProcessing", "cls_token", "sep_token", config, tokenizer);
}

static void apply_xlm_roberta(const json_t *config, json_t *tokenizer)
{
    json_t *table = find_step(json_member(tokenizer, "normalizer"), "normalizers", "Precompiled");
    json_t *marks =
        json_pack("{ss ss ss}", "type", "Metaspace", "replacement", SPACE_MARK, "prepend_scheme",
                  json_is_false(json_member(config, "add_prefix_space")) ? "never" : "always");
    json_object_set(tokenizer, "normalizer", table ? table : json_null());
    json_object_set_new(tokenizer, "pre_tokenizer",
                        json_pack("{ss s[{ss} O]}", "type", "Sequence", "pretokenizers", "type",
                                  "WhitespaceSplit", marks));
    json_object_set_new(tokenizer, "decoder", marks);
    apply_frame("RobertaProcessing", "bos_token", "eos_token", config, tokenizer);
}

/* transformers mends only a large Mistral tokenizer that its version 4 saved. */
static bool asks_for_tekken(const json_t *model_config, const json_t *config,
                            const json_t *tokenizer)
{
    const json_t *vocab = json_member(json_member(tokenizer, "model"), "vocab");
    const char *saved_by = json_span(json_member(model_config, "transformers_version")).at;
    return json_is_true(json_member(config, "fix_mistral_regex")) &&
           (json_member_is(model_config, "model_type", "mistral") ||
            json_member_is(model_config, "model_type", "mistral3")) &&
           strtol(saved_by, NULL, 10) < 5 && json_object_size(vocab) >= TEKKEN_FEWEST_TOKENS;
}

static json_t *split_by(const char *regex)
{
    return json_pack("{ss s{ss} ss}", "type", "Split", "pattern", "Regex", regex, "behavior",
                     "Isolated");
}

static status apply_tekken(json_t *tokenizer, diag *err)
{
    json_t *steps = json_member(json_member(tokenizer, "pre_tokenizer"), "pretokenizers");
    if (!json_array_size(steps))
        return diag_set(
            err, ERR_BAD_MODEL,
            "fix_mistral_regex is supported only where the pre_tokenizer is a Sequence");
    json_array_set_new(steps, 0, split_by(TEKKEN_REGEX));
    return OK;
}

status tokenizer_class_apply(const json_t *model_config, const json_t *config, json_t *tokenizer,
                             diag *err)
{
    tokenizer_class kind = tokenizer_class_of(model_config, config, tokenizer);
    if (kind == CLASS_LLAMA)
        apply_llama_spaces(config, tokenizer);
    else if (kind == CLASS_BERT)
        apply_bert(config, tokenizer);
    else if (kind == CLASS_ROBERTA)
        apply_roberta(config, tokenizer);
    else if (kind == CLASS_XLM_ROBERTA)
        apply_xlm_roberta(config, tokenizer);
    else if (kind != CLASS_GENERIC)
        apply_byte_level_space(config, tokenizer);
    json_t *split = find_pre_tokenizer(tokenizer, "Split");
    if (split &&
        span_starts_with(json_span(json_member(model_config, "model_type")), span_of("qwen3_5")))
        json_object_update_new(split, split_by(QWEN3_5_REGEX));
    return asks_for_tekken(model_config, config, tokenizer) ? apply_tekken(tokenizer, err) : OK;
}
