/* OpenAI's completions. */
#include "base/json_write.h"
#include "base/utf8.h"
#include "request/dialect/logprobs.h"
#include "request/dialect/openai.h"

static const char response_object[] = "text_completion"; /* a chunk's too */

/* ---- Logprobs ---- */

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
    for (int32_t k = 0, n = scored_row_list(row, list); k < n; k++) {
        buf_truncate(&name, 0);
        if (name_is_taken(r, row, list, k))
            token_id_name_add(&name, list[k].token);
        else
            token_name_add(&name, r, list[k].token);
        jw_key(out, buf_span(&name));
        logprob_write(out, NULL, list[k].logprob);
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
    token_name_write(&lists->tokens, NULL, r, row.chosen.token);
    jw_int(&lists->offsets, NULL, (int64_t)offset);
    if (row.top_count < 0) {
        jw_null(&lists->logprobs, NULL);
        jw_null(&lists->top, NULL);
        return;
    }
    logprob_write(&lists->logprobs, NULL, row.chosen.logprob);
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

static void add_echoed_rows(parallel_lists *lists, const api_request *r, const outcome *o,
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
        add_row(lists, r, i ? scored_row_at(rows, i - 1, r->job.logprobs) : first, offsets[i]);
    free(offsets);
}

static void write_list(buf *out, const char *key, buf *items)
{
    jw_array(out, key);
    buf_add_span(out, buf_span(items));
    jw_array_end(out);
    buf_free(items);
}

static void write_logprobs(buf *out, const response_state *s, const choice_delta *d)
{
    const api_request *r = s->request;
    const row_trace *rows = &s->outcome->choices.at[d->index].rows;
    parallel_lists lists = {0};
    if (r->delivery.echo && d->is_first)
        add_echoed_rows(&lists, r, s->outcome, d->index / (size_t)r->job.samples);
    for (size_t i = d->first_token, offset = d->text_offset; i < rows->logprobs.n; i++) {
        add_row(&lists, r, scored_row_at(rows, i, r->job.logprobs), offset);
        offset += utf8_length(message_token_text(r, rows->tokens.at[i]));
    }
    jw_object(out, "logprobs");
    write_list(out, "tokens", &lists.tokens);
    write_list(out, "token_logprobs", &lists.logprobs);
    write_list(out, "top_logprobs", &lists.top);
    write_list(out, "text_offset", &lists.offsets);
    jw_object_end(out);
}

/* ---- The response ---- */

static void write_choice(buf *out, const response_state *s, const choice_delta *d)
{
    jw_object(out, NULL);
    jw_int(out, "index", (int64_t)d->index);
    jw_span(out, "text", d->content);
    if (s->request->job.logprobs < 0)
        jw_null(out, "logprobs");
    else
        write_logprobs(out, s, d);
    openai_choice_members(out, s, d);
    if (d->is_first)
        openai_prompt_members(out, s, d->index / (size_t)s->request->job.samples);
    jw_object_end(out);
}

static void write_whole(const response_state *s, buf *out)
{
    openai_open(out, s, response_object);
    openai_choices(out, s, write_choice);
    openai_close(out, s, 0);
}

static void write_delta(const response_state *s, const choice_delta *d, event_list *events)
{
    buf *out = event_begin(events, NULL);
    openai_open(out, s, response_object);
    write_choice(out, s, d);
    jw_array_end(out);
    openai_close_chunk(out, s->request, s->audit);
}

static void write_end(const response_state *s, event_list *events)
{
    openai_usage_chunk(events, s, response_object);
}

const api_dialect completions_dialect = {.name = "completions",
                                         .path = "/v1/completions",
                                         .asks_in = "prompt",
                                         .answers_in = "choices",
                                         .read = openai_read,
                                         .write_whole = write_whole,
                                         .write_delta = write_delta,
                                         .write_end = write_end,
                                         .end_mark = "[DONE]",
                                         .logprob_bytes = 24,
                                         .repeats_prompt = true};
