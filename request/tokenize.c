#include "request/tokenize.h"

#include "base/json_field.h"
#include "base/json_write.h"
#include "request/body.h"
#include "request/conversation.h"
#include "request/dialect/dialect.h"
#include "request/policy/setting.h"
#include "request/resolve.h"
#include "request/tools.h"

static status render_chat(const front_end *f, const json_t *body, const request_context *context,
                          chat_prompt *out, diag *err)
{
    tool_offer offer;
    json_t *asked = json_object(), *resolved = json_object();
    status s = tool_offer_read(body, &offer, err);
    if (s == OK)
        s = settings_read(body, asked, err);
    if (s == OK)
        s = resolve_effort(f, body, asked, err);
    if (s == OK)
        s = resolve_settings(asked, context->policy, f->defaults, resolved, err);
    if (s == OK)
        s = conversation_render(f, body, offer.tools, json_member(resolved, "chat_template_kwargs"),
                                context->clock_ms, out, err);
    tool_offer_free(&offer);
    json_decref(asked);
    json_decref(resolved);
    return s;
}

static status read_text(const front_end *f, const json_t *body, const request_context *context,
                        chat_prompt *out, diag *err)
{
    if (context->dialect->converses) {
        TRY(fields_only(body,
                        "model, route, user, messages, tools, documents, chat_template_kwargs, "
                        "add_generation_prompt, continue_final_message, add_special_tokens, "
                        "return_token_strs",
                        err));
        return render_chat(f, body, context, out, err);
    }
    TRY(fields_only(body, "model, route, user, prompt, add_special_tokens, return_token_strs",
                    err));
    if (!json_is_string(json_member(body, "prompt")))
        return diag_field(err, "prompt", "prompt must be a string");
    buf_add_span(&out->text, json_span(json_member(body, "prompt")));
    return OK;
}

static status write_tokens(const front_end *f, const json_t *body, const request_context *context,
                           const chat_prompt *text, buf *out, diag *err)
{
    bool add_special = !context->dialect->converses, with_spellings = false;
    token_list tokens = {0};
    TRY(field_bool(body, "add_special_tokens", &add_special, err));
    TRY(field_bool(body, "return_token_strs", &with_spellings, err));
    const voice_runs *voices = context->dialect->converses ? &text->voices : NULL;
    TRY(tokenizer_encode_voiced(f->tokenizer, buf_span(&text->text), voices, add_special, SIZE_MAX,
                                &tokens, err));
    buf_add_char(out, '{');
    jw_int(out, "count", (int64_t)tokens.n);
    jw_int(out, "max_model_len", front_end_positions(f, context->limits.context));
    jw_ints(out, "tokens", tokens.at, tokens.n);
    if (with_spellings) {
        jw_array(out, "token_strs");
        for (size_t i = 0; i < tokens.n; i++)
            jw_span(out, NULL, tokenizer_spelling(f->tokenizer, tokens.at[i]));
        jw_array_end(out);
    } else {
        jw_null(out, "token_strs");
    }
    jw_object_end(out);
    vec_free(&tokens);
    return OK;
}

status api_tokenize(const front_end *f, const json_t *body, const request_context *context,
                    buf *out, diag *err)
{
    chat_prompt text = {0};
    status s = read_text(f, body, context, &text, err);
    if (s == OK)
        s = write_tokens(f, body, context, &text, out, err);
    chat_prompt_free(&text);
    return s;
}

status api_count_tokens(const front_end *f, const json_t *body, const request_context *context,
                        buf *out, diag *err)
{
    json_t *request;
    TRY(dialect_check_model(context->dialect, &f->model, err));
    TRY(context->dialect->read(context->dialect, body, &request, err));
    chat_prompt text = {0};
    token_list tokens = {0};
    status s = render_chat(f, request, context, &text, err);
    if (s == OK)
        s = tokenizer_encode_voiced(f->tokenizer, buf_span(&text.text), &text.voices,
                                    json_is_true(json_member(request, "add_special_tokens")),
                                    SIZE_MAX, &tokens, err);
    if (s == OK) {
        jw_object(out, NULL);
        if (context->dialect == &responses_dialect)
            jw_text(out, "object", "response.input_tokens");
        jw_int(out, "input_tokens", (int64_t)tokens.n);
        jw_object_end(out);
    }
    vec_free(&tokens);
    chat_prompt_free(&text);
    json_decref(request);
    return s;
}

status api_detokenize(const front_end *f, const json_t *body, buf *out, diag *err)
{
    token_list tokens = {0};
    status s = fields_only(body, "model, tokens", err);
    if (s == OK)
        s = body_token_ids(json_member(body, "tokens"), "tokens", f->model.vocab, &tokens, err);
    if (s == OK) {
        buf text = {0};
        tokenizer_decode(f->tokenizer, tokens.at, tokens.n, false, &text);
        buf_add_char(out, '{');
        jw_span(out, "prompt", buf_span(&text));
        jw_object_end(out);
        buf_free(&text);
    }
    vec_free(&tokens);
    return s;
}

void api_tokenizer_info(const front_end *f, const api_limits *limits, buf *out)
{
    const char *eos = chat_template_eos(f->chat_template);
    buf_add_char(out, '{');
    jw_text(out, "tokenizer_class", "PreTrainedTokenizerFast");
    jw_text(out, "bos_token", chat_template_bos(f->chat_template));
    if (eos || !f->eos.n)
        jw_text(out, "eos_token", eos);
    else
        jw_span(out, "eos_token", tokenizer_spelling(f->tokenizer, f->eos.at[0]));
    jw_text(out, "chat_template", chat_template_source(f->chat_template, false));
    jw_int(out, "model_max_length", front_end_positions(f, limits->context));
    jw_object_end(out);
}
