#include "request/dialect/logprobs.h"

#include <math.h>
#include <stdio.h>

#include "base/json_write.h"
#include "base/utf8.h"

scored_row scored_row_at(const row_trace *rows, size_t i, int32_t wanted)
{
    return (scored_row){{rows->tokens.at[i], rows->logprobs.at[i]},
                        rows->top_count ? rows->top.at + i * (size_t)rows->top_count : NULL,
                        MIN(wanted, rows->top_count)};
}

/* JSON has no infinity, and OpenAI's stand-in is -9999. */
void logprob_write(buf *out, const char *key, float logprob)
{
    jw_f32(out, key, isfinite(logprob) ? logprob : -9999);
}

void token_id_name_add(buf *out, int32_t token)
{
    buf_printf(out, "token_id:%d", token);
}

/* A token that is not text alone is spelled as OpenAI does: bytes:\xe2\x82. */
void token_name_add(buf *out, const api_request *r, int32_t token)
{
    span bytes = vocab_bytes(r->front->vocab, token);
    if (r->delivery.tokens_as_ids) {
        token_id_name_add(out, token);
    } else if (utf8_valid_prefix(bytes.at, bytes.n) == bytes.n &&
               !(bytes.n && memchr(bytes.at, 0, bytes.n))) {
        buf_add_span(out, bytes);
    } else {
        buf_add_text(out, "bytes:");
        for (size_t i = 0; i < bytes.n; i++)
            buf_printf(out, "\\x%02x", (uint8_t)bytes.at[i]);
    }
}

void token_name_write(buf *out, const char *key, const api_request *r, int32_t token)
{
    buf name = {0};
    token_name_add(&name, r, token);
    jw_span(out, key, buf_span(&name));
    buf_free(&name);
}

int32_t scored_row_list(const scored_row *row, scored_token out[JOB_MAX_TOP_LOGPROBS + 1])
{
    bool listed = false;
    int32_t n = 0;
    for (; n < row->top_count; n++) {
        out[n] = row->top[n];
        listed |= out[n].token == row->chosen.token;
    }
    if (!listed)
        out[n++] = row->chosen;
    return n;
}

void prompt_logprobs_write(buf *out, const api_request *r, const outcome *o, size_t prompt_index)
{
    const row_trace *rows = &o->prompts.at[prompt_index];
    jw_array(out, "prompt_logprobs");
    jw_null(out, NULL);
    for (size_t i = 0; i < rows->logprobs.n; i++) {
        scored_row row = scored_row_at(rows, i, r->delivery.prompt_logprobs);
        scored_token list[JOB_MAX_TOP_LOGPROBS + 1];
        jw_object(out, NULL);
        for (int32_t k = 0, n = scored_row_list(&row, list); k < n; k++) {
            char id[16];
            snprintf(id, sizeof id, "%d", list[k].token);
            jw_object(out, id);
            logprob_write(out, "logprob", list[k].logprob);
            jw_int(out, "rank", k < row.top_count ? k + 1 : rows->ranks.at[i]);
            token_name_write(out, "decoded_token", r, list[k].token);
            jw_object_end(out);
        }
        jw_object_end(out);
    }
    jw_array_end(out);
}
