#include "text/tokenizer/steps.h"

#include "base/json_read.h"
#include "base/mem.h"
#include "engine/decode/vocab/decoder.h"
#include "text/tokenizer/component.h"

/* GPT-2's, which ByteLevel implies. */
#define BYTE_LEVEL_REGEX                                                                           \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* To BERT, every ASCII symbol is punctuation. */
#define BERT_PUNCTUATION "!-/:-@\\[-`{-~\\p{P}"
#define BERT_WORD_REGEX "[" BERT_PUNCTUATION "]|[^\\s" BERT_PUNCTUATION "]+"

static const step_text space = {" ", 1}, space_mark = {SPACE_MARK, sizeof SPACE_MARK - 1};

static size_t growth_of(const text_step *step)
{
    if (step->kind == STEP_REPLACE)
        return MAX(1, CEIL_DIV(step->text.n, MAX(1, step->target.n)));
    if (step->kind == STEP_NFC || step->kind == STEP_BERT)
        return 3;
    return step->kind == STEP_BYTE_LEVEL ? 2 : 1;
}

static status add_step(step_list *steps, text_step step, diag *err)
{
    if (steps->n == STEPS_MAX)
        return diag_set(err, ERR_BAD_MODEL, "there are more than %d steps", STEPS_MAX);
    steps->at[steps->n++] = step;
    size_t growth = 1;
    for (size_t i = 0; i < steps->n; i++)
        growth *= growth_of(&steps->at[i]);
    if (growth > STEPS_MAX_GROWTH)
        return diag_set(err, ERR_BAD_MODEL, "the steps could make text over %d times as long",
                        STEPS_MAX_GROWTH);
    return OK;
}

static status add_split(step_list *steps, span source, bool literal, diag *err)
{
    TRY(add_step(steps, (text_step){.kind = STEP_SPLIT}, err));
    return pattern_new(source, literal, &steps->at[steps->n - 1].pattern, err);
}

static status read_text(const json_t *json, const char *key, step_text *out, diag *err)
{
    const json_t *value = json_member(json, key);
    span text = json_span(value);
    if (!json_is_string(value) || text.n > STEP_MAX_TEXT)
        return diag_set(err, ERR_BAD_MODEL, "%s is not text of at most %d bytes", key,
                        STEP_MAX_TEXT);
    memcpy(out->at, text.at, out->n = text.n);
    return OK;
}

static status read_nfc(const json_t *json, void *steps, diag *err)
{
    (void)json;
    return add_step(steps, (text_step){.kind = STEP_NFC}, err);
}

static status read_bert_normalizer(const json_t *json, void *steps, diag *err)
{
    const json_t *lowercase = json_member(json, "lowercase");
    const json_t *accents = json_member(json, "strip_accents");
    bert_options options = {.cleans = json_is_true(json_member(json, "clean_text")),
                            .spaces_han = json_is_true(json_member(json, "handle_chinese_chars")),
                            .strips_accents =
                                accents ? json_is_true(accents) : json_is_true(lowercase),
                            .lowercases = json_is_true(lowercase)};
    return add_step(steps, (text_step){.kind = STEP_BERT, .bert = options}, err);
}

static status read_prepend(const json_t *json, void *steps, diag *err)
{
    text_step step = {.kind = STEP_PREFIX};
    TRY(read_text(json, "prepend", &step.text, err));
    return add_step(steps, step, err);
}

static status read_lowercase(const json_t *json, void *steps, diag *err)
{
    (void)json;
    return add_step(steps, (text_step){.kind = STEP_BERT, .bert.lowercases = true}, err);
}

static status read_precompiled(const json_t *json, void *out, diag *err)
{
    step_list *steps = out;
    for (size_t i = 0; i < steps->n; i++)
        if (steps->at[i].charsmap)
            return diag_set(err, ERR_BAD_MODEL, "a second one is not supported");
    TRY(add_step(steps, (text_step){.kind = STEP_CHARSMAP}, err));
    return charsmap_new(json_span(json_member(json, "precompiled_charsmap")),
                        &steps->at[steps->n - 1].charsmap, err);
}

static status read_strip(const json_t *json, void *steps, diag *err)
{
    text_step step = {.kind = STEP_STRIP,
                      .strips_left = json_is_true(json_member(json, "strip_left")),
                      .strips_right = json_is_true(json_member(json, "strip_right"))};
    return add_step(steps, step, err);
}

static status read_replace(const json_t *json, void *out, diag *err)
{
    step_list *steps = out;
    const json_t *target = json_member(json, "pattern"), *regex = json_member(target, "Regex");
    text_step step = {.kind = STEP_REPLACE};
    TRY(read_text(json, "content", &step.text, err));
    if (regex) {
        TRY(add_step(steps, step, err));
        return pattern_new(json_span(regex), false, &steps->at[steps->n - 1].pattern, err);
    }
    if (!json_span(json_member(target, "String")).n)
        return diag_set(err, ERR_BAD_MODEL, "an empty pattern is not supported");
    TRY(read_text(target, "String", &step.target, err));
    return add_step(steps, step, err);
}

static status read_byte_level(const json_t *json, void *steps, diag *err)
{
    text_step prefix = {.kind = STEP_PREFIX, .text = space, .unless_present = true};
    if (json_is_true(json_member(json, "add_prefix_space")))
        TRY(add_step(steps, prefix, err));
    if (!json_is_false(json_member(json, "use_regex")))
        TRY(add_split(steps, span_of(BYTE_LEVEL_REGEX), false, err));
    return add_step(steps, (text_step){.kind = STEP_BYTE_LEVEL}, err);
}

static status read_digits(const json_t *json, void *out, diag *err)
{
    step_list *steps = out;
    TRY(add_step(steps, (text_step){.kind = STEP_SPLIT}, err));
    steps->at[steps->n - 1].pattern =
        pattern_of_digits(json_is_true(json_member(json, "individual_digits")));
    return OK;
}

static status read_bert_words(const json_t *json, void *out, diag *err)
{
    (void)json;
    step_list *steps = out;
    TRY(add_split(steps, span_of(BERT_WORD_REGEX), false, err));
    steps->at[steps->n - 1].drops_gaps = true;
    return OK;
}

static status read_white_space_split(const json_t *json, void *out, diag *err)
{
    (void)json;
    step_list *steps = out;
    TRY(add_split(steps, span_of("\\s+"), false, err));
    steps->at[steps->n - 1].drops_matches = true;
    return OK;
}

static status read_split(const json_t *json, void *out, diag *err)
{
    span behavior = json_span(json_member(json, "behavior"));
    bool removes = span_is(behavior, "Removed"), invert = json_is_true(json_member(json, "invert"));
    bool joins = span_is(behavior, "MergedWithPrevious");
    if (joins && invert)
        return diag_set(err, ERR_BAD_MODEL, "invert is not supported with MergedWithPrevious");
    if (!removes && !joins && !span_is(behavior, "Isolated"))
        return diag_set(err, ERR_BAD_MODEL, "behavior \"%.80s\" is not supported", behavior.at);

    step_list *steps = out;
    const json_t *source = json_member(json, "pattern"), *regex = json_member(source, "Regex");
    TRY(add_split(steps, json_span(regex ? regex : json_member(source, "String")), !regex, err));
    steps->at[steps->n - 1].drops_matches = removes && !invert;
    steps->at[steps->n - 1].drops_gaps = removes && invert;
    steps->at[steps->n - 1].joins_matches = joins;
    return OK;
}

static status read_metaspace(const json_t *json, void *steps, diag *err)
{
    if (!json_member_is(json, "replacement", SPACE_MARK))
        return diag_set(err, ERR_BAD_MODEL, "a replacement other than %s is not supported",
                        SPACE_MARK);
    const char *scheme = json_member_text(json, "prepend_scheme");
    if (!scheme) /* an older file */
        scheme = json_is_false(json_member(json, "add_prefix_space")) ? "never" : "always";

    TRY(add_step(steps, (text_step){.kind = STEP_REPLACE, .text = space_mark, .target = space},
                 err));
    text_step prefix = {.kind = STEP_PREFIX, .text = space_mark, .unless_present = true};
    prefix.only_at_start = strcmp(scheme, "first") == 0;
    if (prefix.only_at_start || strcmp(scheme, "always") == 0)
        TRY(add_step(steps, prefix, err));
    else if (strcmp(scheme, "never") != 0)
        return diag_set(err, ERR_BAD_MODEL, "prepend_scheme \"%.80s\" is not supported", scheme);
    if (json_is_false(json_member(json, "split")))
        return OK;
    return add_split(steps, span_of(SPACE_MARK "[^" SPACE_MARK "]*"), false, err);
}

status steps_read_normalizer(const json_t *json, step_list *out, diag *err)
{
    static const component_kind kinds[] = {
        {"BertNormalizer", read_bert_normalizer},
        {"Lowercase", read_lowercase},
        {"NFC", read_nfc},
        {"Precompiled", read_precompiled},
        {"Prepend", read_prepend},
        {"Replace", read_replace},
        {"Strip", read_strip},
        {0},
    };
    return component_read(&(component_family){"normalizer", "normalizers", kinds}, json, out, err);
}

status steps_read_pre_tokenizer(const json_t *json, step_list *out, diag *err)
{
    static const component_kind kinds[] = {
        {"BertPreTokenizer", read_bert_words},
        {"ByteLevel", read_byte_level},
        {"Digits", read_digits},
        {"Metaspace", read_metaspace},
        {"Split", read_split},
        {"WhitespaceSplit", read_white_space_split},
        {0},
    };
    component_family family = {"pre_tokenizer", "pretokenizers", kinds};
    return component_read(&family, json, out, err);
}
