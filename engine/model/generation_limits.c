#include "engine/model/generation_limits.h"

#include <math.h>
#include <string.h>

#include "base/json_read.h"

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

void generation_limits_find(generation_limits *limits, const json_t *config)
{
    for (size_t i = 0; i < N_UNHONOURED_KEYS; i++)
        limits->unhonoured[i] =
            is_on(&unhonoured_keys[i], json_member(config, unhonoured_keys[i].key));
}
