#include "request/logprobs.h"

#include <math.h>
#include <stdio.h>

#include "base/json_write.h"
#include "base/utf8.h"
#include "request/message.h"

typedef struct {
    scored_token chosen;
    const scored_token *top; /* the likeliest first */
    int32_t top_count;       /* -1 for a prompt's first token, which has no score */
} scored_row;

static scored_row row_at(const row_trace *rows, size_t i, int32_t wanted)
{
    return (scored_row){{rows->tokens.at[i], rows->logprobs.at[i]},
                        rows->top_count ? rows->top.at + i * (size_t)rows->top_count : NULL,
                        MIN(wanted, rows->top_count)};
}

/* JSON has no infinity, and OpenAI's stand-in is -9999. */
static void write_logprob(buf *out, const char *key, float logprob)
{
    jw_f32(out, key, isfinite(logprob) ? logprob : -9999);
}

static void add_id_name(buf *out, int32_t token)
{
    buf_printf(out, "token_id:%d", token);
}

/* A token that is not text alone is spelled as OpenAI does: bytes:\xe2\x82. */
static void add_name(buf *out, const api_request *r, int32_t token)
{
    span bytes = vocab_bytes(r->front->vocab, token);
    if (r->delivery.tokens_as_ids) {
        add_id_name(out, token);
    } else if (utf8_valid_prefix(bytes.at, bytes.n) == bytes.n &&
               !(bytes.n && memchr(bytes.at, 0, bytes.n))) {
        buf_add_span(out, bytes);
    } else {
        buf_add_text(out, "bytes:");
        for (size_t i = 0; i < bytes.n; i++)
            buf_printf(out, "\\x%02x", (uint8_t)bytes.at[i]);
    }
}

static void write_name(buf *out, const char *key, const api_request *r, int32_t token)
{
    buf name = {0};
    add_name(&name, r, token);
    jw_span(out, key, buf_span(&name));
    buf_free(&name);
}

static void write_chat_members(buf *out, const api_request *r, scored_token t)
{
    span bytes = vocab_bytes(r->front->vocab, t.token);
    write_name(out, "token", r, t.token);
    write_logprob(out, "logprob", t.logprob);
    jw_array(out, "bytes");
    for (size_t i = 0; i < bytes.n; i++)
        jw_int(out, NULL, (uint8_t)bytes.at[i]);
    jw_array_end(out);
}

static void write_chat(buf *out, const api_request *r, const row_trace *rows, size_t first)
{
    jw_array(out, "content");
    for (size_t i = first; i < rows->logprobs.n; i++) {
        scored_row row = row_at(rows, i, r->job.logprobs);
        jw_object(out, NULL);
        write_chat_members(out, r, row.chosen);
        jw_array(out, "top_logprobs");
        for (int32_t k = 0; k < row.top_count; k++) {
            jw_object(out, NULL);
            write_chat_members(out, r, row.top[k]);
            jw_object_end(out);
        }
        jw_array_end(out);
        jw_object_end(out);
    }
    jw_array_end(out);
    jw_null(out, "refusal");
}

/* The alternatives, then the chosen token unless it is among them. Returns how many. */
static int32_t top_and_chosen(const scored_row *row, scored_token out[JOB_MAX_TOP_LOGPROBS + 1])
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

/* Two ids can have the same bytes. The chosen token keeps its name, then the likelier. */
static bool name_is_taken(const api_request *r, const scored_row *row, const scored_token *list,
                          int32_t k)
{
    const vocab *v = r->front->vocab;
    span bytes = vocab_bytes(v, list[k].token);
    if (list[k].token == row->chosen.token)
        return false;
    for (int32_t i = 0; i < k; i++)
        if (span_equal(bytes, vocab_bytes(v, list[i].token)))
            return true;
    return span_equal(bytes, vocab_bytes(v, row->chosen.token));
}

static void write_top_by_name(buf *out, const api_request *r, const scored_row *row)
{
    scored_token list[JOB_MAX_TOP_LOGPROBS + 1];
    buf name = {0};
    jw_object(out, NULL);
    for (int32_t k = 0, n = top_and_chosen(row, list); k < n; k++) {
        buf_truncate(&name, 0);
        if (name_is_taken(r, row, list, k))
            add_id_name(&name, list[k].token);
        else
            add_name(&name, r, list[k].token);
        jw_key(out, buf_span(&name));
        write_logprob(out, NULL, list[k].logprob);
    }
    jw_object_end(out);
    buf_free(&name);
}

/* A completion's four parallel lists, each without its brackets. */
typedef struct {
    buf tokens, logprobs, top, offsets;
} parallel_lists;

static void add_row(parallel_lists *lists, const api_request *r, scored_row row, size_t offset)
{
    write_name(&lists->tokens, NULL, r, row.chosen.token);
    jw_int(&lists->offsets, NULL, (int64_t)offset);
    if (row.top_count < 0) {
        jw_null(&lists->logprobs, NULL);
        jw_null(&lists->top, NULL);
        return;
    }
    write_logprob(&lists->logprobs, NULL, row.chosen.logprob);
    write_top_by_name(&lists->top, r, &row);
}

/* The part of `rest` that a prompt token stands for. The tokenizer may have added the token, or a
 * space before it, or normalised the text. */
static span echoed_part(const vocab *v, int32_t token, span rest)
{
    span bytes = vocab_bytes(v, token);
    size_t n = MIN(bytes.n, rest.n);
    if (span_starts_with(rest, bytes))
        return (span){rest.at, n};
    if (vocab_is_special(v, token))
        return (span){rest.at, 0};
    return (span){rest.at, bytes.at[0] == ' ' ? MIN(bytes.n - 1, rest.n) : n};
}

/* For a prompt that is not its text's own encoding: one that came as ids, or was cut. A token that
 * begins inside a character has that character's offset. */
static void estimate_offsets(const vocab *v, span rest, const token_list *tokens, uint32_t *offsets)
{
    size_t begun = 0; /* characters */
    for (size_t i = 0; i < tokens->n; i++) {
        offsets[i] = (uint32_t)begun - (rest.n && (rest.at[0] & 0xc0) == 0x80);
        span part = echoed_part(v, tokens->at[i], rest);
        begun += utf8_length(part);
        rest = (span){rest.at + part.n, rest.n - part.n};
    }
}

/* Returns the length of the echoed text, in characters. */
static size_t add_echoed_rows(parallel_lists *lists, const api_request *r, const outcome *o,
                              size_t prompt)
{
    const token_list *tokens = &r->job.prompts.at[prompt];
    const row_trace *rows = &o->prompts.at[prompt];
    span text = buf_span(&r->delivery.echoed.at[prompt]);
    uint32_t *offsets = mem_new(tokens->n, sizeof *offsets);
    if (!tokenizer_locate(r->front->tokenizer, text, tokens, offsets))
        estimate_offsets(r->front->vocab, text, tokens, offsets);
    scored_row first = {.chosen.token = tokens->at[0], .top_count = -1};
    for (size_t i = 0; i <= rows->logprobs.n; i++)
        add_row(lists, r, i ? row_at(rows, i - 1, r->job.logprobs) : first, offsets[i]);
    free(offsets);
    return utf8_length(text);
}

static void write_list(buf *out, const char *key, buf *items)
{
    jw_array(out, key);
    buf_add_span(out, buf_span(items));
    jw_array_end(out);
    buf_free(items);
}

static void write_completion(buf *out, const api_request *r, const outcome *o, size_t choice_index,
                             logprob_cursor *cursor)
{
    const row_trace *rows = &o->choices.at[choice_index].rows;
    parallel_lists lists = {0};
    if (r->delivery.echo && !cursor->begun)
        cursor->characters = add_echoed_rows(&lists, r, o, choice_index / (size_t)r->job.samples);
    for (size_t i = cursor->rows; i < rows->logprobs.n; i++) {
        add_row(&lists, r, row_at(rows, i, r->job.logprobs), cursor->characters);
        cursor->characters += utf8_length(message_token_text(r, rows->tokens.at[i]));
    }
    write_list(out, "tokens", &lists.tokens);
    write_list(out, "token_logprobs", &lists.logprobs);
    write_list(out, "top_logprobs", &lists.top);
    write_list(out, "text_offset", &lists.offsets);
}

void logprobs_write(buf *out, const api_request *r, const outcome *o, size_t choice_index,
                    logprob_cursor *cursor)
{
    const row_trace *rows = &o->choices.at[choice_index].rows;
    if (r->job.logprobs < 0) {
        jw_null(out, "logprobs");
        return;
    }
    jw_object(out, "logprobs");
    if (r->delivery.endpoint == ENDPOINT_CHAT)
        write_chat(out, r, rows, cursor->rows);
    else
        write_completion(out, r, o, choice_index, cursor);
    jw_object_end(out);
    cursor->begun = true;
    cursor->rows = rows->logprobs.n;
}

void prompt_logprobs_write(buf *out, const api_request *r, const outcome *o, size_t prompt_index)
{
    const row_trace *rows = &o->prompts.at[prompt_index];
    jw_array(out, "prompt_logprobs");
    jw_null(out, NULL);
    for (size_t i = 0; i < rows->logprobs.n; i++) {
        scored_row row = row_at(rows, i, r->delivery.prompt_logprobs);
        scored_token list[JOB_MAX_TOP_LOGPROBS + 1];
        jw_object(out, NULL);
        for (int32_t k = 0, n = top_and_chosen(&row, list); k < n; k++) {
            char id[16];
            snprintf(id, sizeof id, "%d", list[k].token);
            jw_object(out, id);
            write_logprob(out, "logprob", list[k].logprob);
            jw_int(out, "rank", k < row.top_count ? k + 1 : rows->ranks.at[i]);
            write_name(out, "decoded_token", r, list[k].token);
            jw_object_end(out);
        }
        jw_object_end(out);
    }
    jw_array_end(out);
}
