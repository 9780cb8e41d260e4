#include "engine/model/generation.h"

#include "base/json_read.h"

/* A default must be a value that a request could give. */
static const struct {
    const char *key, *field;
    double least, most;
    bool whole;
} settings[] = {
    {"temperature", "temperature", 0, 2, false},
    {"top_p", "top_p", 0, 1, false},
    {"top_k", "top_k", -1, INT32_MAX, true},
    {"min_p", "min_p", 0, 1, false},
    {"repetition_penalty", "repetition_penalty", 0.01, 100, false},
    {"max_new_tokens", "max_tokens", 1, INT32_MAX, true},
};

static status add_eos(model *m, const json_t *value, diag *err)
{
    int64_t id;
    if (!json_whole(value, &id))
        return diag_set(err, ERR_BAD_MODEL, "eos_token_id must be a token id, or a list of them");
    if (id < 0 || id >= m->arch.vocab) /* the model can never emit it */
        return OK;
    for (size_t i = 0; i < m->n_eos; i++)
        if (m->eos[i] == id)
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

status generation_read_defaults(model *m, const json_t *config, diag *err)
{
    if (json_is_false(json_member(config, "do_sample")))
        json_object_set_new(m->sampling_defaults, "temperature", json_real(0));
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const json_t *value = json_member(config, settings[i].key);
        if (!value || json_member(m->sampling_defaults, settings[i].field))
            continue;
        double real = json_number_value(value);
        int64_t whole = 0;
        if (!json_is_number(value) || real < settings[i].least || real > settings[i].most ||
            (settings[i].whole && !json_whole(value, &whole)))
            return diag_set(err, ERR_BAD_MODEL, "%s must be a %snumber from %.10g to %.10g",
                            settings[i].key, settings[i].whole ? "whole " : "", settings[i].least,
                            settings[i].most);
        /* A top_k of -1 and one of 0 both turn it off. */
        json_object_set_new(m->sampling_defaults, settings[i].field,
                            settings[i].whole ? json_integer(MAX(whole, 0)) : json_real(real));
    }
    return OK;
}
