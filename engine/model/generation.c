#include "engine/model/generation.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/json_read.h"

enum {
    LIBRARY_LENGTH = 20, /* transformers' own default, which it used to write into configs */
    LARGEST_BIAS = 100,
};

/* A default must be a value that a request could give. */
typedef struct {
    const char *key, *field;
    double least, most;
    bool whole;
} number_setting;

static const number_setting numbers[] = {
    {"temperature", "temperature", 0, 2, false},
    {"top_p", "top_p", 0, 1, false},
    {"top_k", "top_k", -1, INT32_MAX, true},
    {"min_p", "min_p", 0, 1, false},
    {"repetition_penalty", "repetition_penalty", 0.01, 100, false},
    {"frequency_penalty", "frequency_penalty", -2, 2, false},
    {"presence_penalty", "presence_penalty", -2, 2, false},
    {"max_new_tokens", "max_tokens", 1, INT32_MAX, true},
    {"min_new_tokens", "min_tokens", 0, INT32_MAX, true},
};

const unhonoured_key unhonoured_keys[N_UNHONOURED_KEYS] = {
    {"bad_words_ids", .off = NAN},
    {"begin_suppress_tokens", .off = NAN},
    {"cache_implementation", .off = NAN},
    {"constraints", .off = NAN},
    {"dola_layers", .off = NAN},
    {"encoder_no_repeat_ngram_size", .off = 0},
    {"encoder_repetition_penalty", .off = 1},
    {"epsilon_cutoff", .only_sampled = true, .off = 0},
    {"eta_cutoff", .only_sampled = true, .off = 0},
    {"exponential_decay_length_penalty", .off = NAN},
    {"force_bos_token_to_be_generated", .off = 0},
    {"force_words_ids", .off = NAN},
    {"forced_bos_token_id", .off = NAN},
    {"forced_eos_token_id", .off = NAN},
    {"guidance_scale", .off = 1},
    {"max_time", .off = NAN},
    {"min_length", .field = "min_tokens", .off = 0},
    {"no_repeat_ngram_size", .off = 0},
    {"num_beams", .off = 1},
    {"penalty_alpha", .off = 0},
    {"sequence_bias", .field = "logit_bias", .off = NAN},
    {"token_healing", .off = 0},
    {"top_h", .only_sampled = true, .off = NAN},
    {"typical_p", .only_sampled = true, .off = 1},
    {"watermarking_config", .off = NAN},
};

static bool is_on(const unhonoured_key *k, const json_t *value)
{
    if (!value || json_is_false(value))
        return false;
    if (strcmp(k->key, "cache_implementation") == 0) /* the others keep the same keys and values */
        return span_is(json_span(value), "quantized");
    if (json_is_number(value))
        return json_number_value(value) != k->off;
    return !json_is_array(value) || json_array_size(value);
}

static bool is_eos(const model *m, int64_t id)
{
    for (size_t i = 0; i < m->n_eos; i++)
        if (m->eos[i] == id)
            return true;
    return false;
}

static status add_eos(model *m, const json_t *value, diag *err)
{
    int64_t id;
    if (!json_whole(value, &id))
        return diag_set(err, ERR_BAD_MODEL, "eos_token_id must be a token id, or a list of them");
    if (id < 0 || id >= m->arch.vocab) /* the model can never emit it */
        return OK;
    if (is_eos(m, id))
        return OK;
    if (m->n_eos == MODEL_MAX_EOS)
        return diag_set(err, ERR_BAD_MODEL, "eos_token_id lists more than %d tokens",
                        MODEL_MAX_EOS);
    m->eos[m->n_eos++] = (int32_t)id;
    return OK;
}

status generation_add_eos(model *m, const json_t *config, diag *err)
{
    const json_t *ids = json_member(config, "eos_token_id");
    if (ids && !json_is_array(ids))
        return add_eos(m, ids, err);
    for (size_t i = 0; i < json_array_size(ids); i++)
        TRY(add_eos(m, json_array_get(ids, i), err));
    return OK;
}

status generation_add_tokenizer_eos(model *m, diag *err)
{
    const json_t *token = json_member(m->tokenizer_config, "eos_token");
    if (json_is_object(token))
        token = json_member(token, "content");
    if (!json_is_string(token))
        return OK;
    const json_t *vocab = json_member(json_member(m->tokenizer, "model"), "vocab");
    const json_t *id = json_member(vocab, json_string_value(token));
    const json_t *added = json_member(m->tokenizer, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        if (json_equal(json_member(json_array_get(added, i), "content"), token))
            id = json_member(json_array_get(added, i), "id");
    return json_is_integer(id) ? add_eos(m, id, err) : OK;
}

static status read_number(model *m, const json_t *config, const number_setting *s, diag *err)
{
    const json_t *value = json_member(config, s->key);
    if (!value || json_member(m->sampling_defaults, s->field))
        return OK;
    double real = json_number_value(value);
    int64_t whole = 0;
    if (!json_is_number(value) || real < s->least || real > s->most ||
        (s->whole && !json_whole(value, &whole)))
        return diag_set(err, ERR_BAD_MODEL, "%s must be a %snumber from %.10g to %.10g", s->key,
                        s->whole ? "whole " : "", s->least, s->most);
    /* A top_k of -1 and one of 0 both turn it off. */
    json_object_set_new(m->sampling_defaults, s->field,
                        s->whole ? json_integer(MAX(whole, 0)) : json_real(real));
    return OK;
}

/* Each of these readers may take out of `rest` a key that it has honoured in full. */
typedef status key_reader(model *m, json_t *rest, diag *err);

static status read_switches(model *m, json_t *rest, diag *err)
{
    bool samples = true, skips = true;
    TRY(config_switch(rest, "do_sample", &samples, err));
    TRY(config_switch(rest, "skip_special_tokens", &skips, err));
    if (!skips)
        json_object_set_new(m->sampling_defaults, "skip_special_tokens", json_false());
    return OK;
}

static status read_stop_strings(model *m, json_t *rest, diag *err)
{
    json_t *given = json_member(rest, "stop_strings");
    bool valid = !given || json_is_array(given) || json_string_length(given);
    for (size_t i = 0; i < json_array_size(given); i++)
        valid &= json_string_length(json_array_get(given, i)) > 0;
    if (!valid)
        return diag_set(err, ERR_BAD_MODEL,
                        "stop_strings must be a string or a list of strings, none of them empty");
    if (given)
        json_object_set_new(m->sampling_defaults, "stop", json_deep_copy(given));
    return OK;
}

static void suppress(model *m, int64_t id)
{
    if (id < 0 || id >= m->arch.vocab) /* the model can never emit it */
        return;
    if (!json_member(m->sampling_defaults, "suppress_tokens"))
        json_object_set_new(m->sampling_defaults, "suppress_tokens", json_array());
    json_array_append_new(json_member(m->sampling_defaults, "suppress_tokens"), json_integer(id));
}

static status read_suppressed(model *m, json_t *rest, diag *err)
{
    const json_t *list = json_member(rest, "suppress_tokens");
    size_t n = 0;
    for (int64_t id; json_whole(json_array_get(list, n), &id); n++)
        suppress(m, id);
    if (list && (!json_is_array(list) || n < json_array_size(list)))
        return diag_set(err, ERR_BAD_MODEL, "suppress_tokens must be a list of token ids");
    return OK;
}

static bool is_one_token(const json_t *sequence, int64_t *id)
{
    return json_array_size(sequence) == 1 && json_whole(json_array_get(sequence, 0), id);
}

/* As in transformers, an end token is no bad word. */
static status read_bad_words(model *m, json_t *rest, diag *err)
{
    const json_t *words = json_member(rest, "bad_words_ids");
    if (words && !json_is_array(words))
        return diag_set(err, ERR_BAD_MODEL, "bad_words_ids must be a list of lists of token ids");
    bool honoured = true;
    for (size_t i = 0; i < json_array_size(words); i++) {
        int64_t id;
        if (!is_one_token(json_array_get(words, i), &id))
            honoured = false;
        else if (!is_eos(m, id))
            suppress(m, id);
    }
    if (honoured)
        json_object_del(rest, "bad_words_ids");
    return OK;
}

/* A list of [[token, ...], bias]. For single tokens it is a logit_bias. */
static status read_sequence_bias(model *m, json_t *rest, diag *err)
{
    (void)err;
    const json_t *pairs = json_member(rest, "sequence_bias");
    json_t *biases = json_object();
    size_t n = 0;
    for (; n < json_array_size(pairs); n++) {
        const json_t *pair = json_array_get(pairs, n), *bias = json_array_get(pair, 1);
        int64_t id;
        if (!is_one_token(json_array_get(pair, 0), &id) || id < 0 || id >= m->arch.vocab ||
            !json_is_number(bias) || fabs(json_number_value(bias)) > LARGEST_BIAS)
            break;
        char name[24];
        snprintf(name, sizeof name, "%" PRId64, id);
        json_object_set_new(biases, name, json_deep_copy(bias));
    }
    if (n && n == json_array_size(pairs)) {
        json_object_set(m->sampling_defaults, "logit_bias", biases);
        json_object_del(rest, "sequence_bias");
    }
    json_decref(biases);
    return OK;
}

/* These count the prompt, which has at least one token, and give way to the *_new_tokens. */
static status read_lengths(model *m, json_t *rest, diag *err)
{
    if (json_member(rest, "min_new_tokens") ||
        json_number_value(json_member(rest, "min_length")) == 1)
        json_object_del(rest, "min_length");
    const json_t *given = json_member(rest, "max_length");
    int64_t length = 0;
    if (given && (!json_whole(given, &length) || length < 1))
        return diag_set(err, ERR_BAD_MODEL, "max_length must be a whole number from 1");
    if (length != LIBRARY_LENGTH && length < m->arch.max_positions)
        m->generation.max_length = (int32_t)length;
    return OK;
}

static status read_keys(model *m, json_t *rest, diag *err)
{
    static key_reader *const readers[] = {read_switches,  read_stop_strings,  read_suppressed,
                                          read_bad_words, read_sequence_bias, read_lengths};
    if (json_is_false(json_member(rest, "do_sample")))
        json_object_set_new(m->sampling_defaults, "temperature", json_real(0));
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (read_number(m, rest, &numbers[i], err) != OK && !m->listed)
            return err->code;
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        if (readers[i](m, rest, err) != OK && !m->listed)
            return err->code;
    for (size_t i = 0; !m->listed && i < N_UNHONOURED_KEYS; i++)
        m->generation.unhonoured[i] =
            is_on(&unhonoured_keys[i], json_member(rest, unhonoured_keys[i].key));
    return OK;
}

status generation_read_defaults(model *m, const json_t *config, diag *err)
{
    json_t *rest = json_copy((json_t *)config);
    status s = read_keys(m, rest, err);
    json_decref(rest);
    return s;
}
