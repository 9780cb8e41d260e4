#include "engine/model/families/rope_settings.h"

#include "base/mem.h"

static const char *const rope_names[] = {
    [ROPE_DEFAULT] = "default",
    [ROPE_LINEAR] = "linear",
    [ROPE_LLAMA3] = "llama3",
    [ROPE_YARN] = "yarn",
};

static status read_rope_kind(const json_t *settings, rope_kind *out, diag *err)
{
    const char *name = rope_names[ROPE_DEFAULT];
    TRY(config_text(settings, "type", &name, err));
    TRY(config_text(settings, "rope_type", &name, err));
    for (*out = 0; *out < COUNT_OF(rope_names); (*out)++)
        if (strcmp(name, rope_names[*out]) == 0)
            return OK;
    return diag_set(err, ERR_BAD_MODEL,
                    "the RoPE kind \"%s\" is not supported; these are: default, linear, llama3, "
                    "yarn",
                    name);
}

static status read_yarn(const json_t *settings, int32_t *positions, rope_spec *r, diag *err)
{
    r->factor = (double)*positions / MAX(r->original_positions, 1);
    r->beta_fast = 32;
    r->beta_slow = 1;
    r->truncate = true;
    TRY(config_real(settings, "factor", &r->factor, err));
    TRY(config_real(settings, "beta_fast", &r->beta_fast, err));
    TRY(config_real(settings, "beta_slow", &r->beta_slow, err));
    TRY(config_switch(settings, "truncate", &r->truncate, err));
    TRY(config_real(settings, "attention_factor", &r->attention_factor, err));
    if (json_member(settings, "attention_factor") && r->attention_factor == 0)
        return diag_set(err, ERR_BAD_MODEL, "attention_factor must be above 0");
    /* Qwen's recipe for long contexts adds YaRN and leaves max_position_embeddings as it was. */
    double reach = MIN(r->factor * r->original_positions, (double)ARCH_MAX_POSITIONS);
    if (reach > *positions)
        *positions = (int32_t)reach;
    return OK;
}

status rope_settings_read(const json_t *config, const json_t *settings, int32_t *positions,
                          rope_spec *r, diag *err)
{
    TRY(read_rope_kind(settings, &r->kind, err));
    TRY(config_real(settings, "rope_theta", &r->theta, err));
    if (r->kind == ROPE_LLAMA3 || r->kind == ROPE_YARN) {
        /* For this one the top level wins. */
        r->original_positions = *positions;
        TRY(config_size(settings, "original_max_position_embeddings", &r->original_positions, err));
        TRY(config_size(config, "original_max_position_embeddings", &r->original_positions, err));
    }
    if (r->kind == ROPE_LINEAR || r->kind == ROPE_LLAMA3)
        TRY(config_require_real(settings, "factor", &r->factor, err));
    if (r->kind == ROPE_LLAMA3) {
        TRY(config_require_real(settings, "low_freq_factor", &r->low_freq_factor, err));
        TRY(config_require_real(settings, "high_freq_factor", &r->high_freq_factor, err));
    }
    return r->kind == ROPE_YARN ? read_yarn(settings, positions, r, err) : OK;
}

bool rope_settings_have_ratio(const json_t *settings, const rope_spec *r)
{
    return r->kind == ROPE_YARN && r->attention_factor == 0 &&
           json_number_value(json_member(settings, "mscale")) != 0 &&
           json_number_value(json_member(settings, "mscale_all_dim")) != 0;
}

status rope_settings_refuse_ratio(const json_t *settings, const rope_spec *r, diag *err)
{
    if (rope_settings_have_ratio(settings, r))
        return diag_set(err, ERR_BAD_MODEL, "YaRN with mscale_all_dim is not supported");
    return OK;
}
