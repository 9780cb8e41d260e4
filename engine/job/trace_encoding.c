#include "engine/job/trace_encoding.h"

#include "base/json_write.h"
#include "engine/job/value_encoding.h"

/* A row_trace's hashes, as the hex of the bytes that its fingerprint is taken over. */
static void hashes_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    const row_trace *rows = value;
    jw_raw(out, NULL, span_of("\""));
    if (rows->hashes.n)
        hex_encode(out, (span){(const char *)rows->hashes.at, rows->hashes.n * sizeof(uint64_t)});
    buf_add_char(out, '"');
}

static status hashes_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    row_trace *rows = value;
    buf bytes = {0};
    bool whole = json_is_string(json) && hex_decode(&bytes, json_span(json)) &&
                 bytes.n % sizeof(uint64_t) == 0;
    if (whole)
        vec_append(&rows->hashes, bytes.at, bytes.n / sizeof(uint64_t));
    buf_free(&bytes);
    return whole ? OK : diag_set(err, ERR_BAD_INPUT, "must be 16 hex digits for each row");
}

static const codec hashes_codec = {.write = hashes_write, .read = hashes_read};
static const codec digests_codec = LIST_CODEC(digest, &digest_codec);

/* Spelled out here, not taken from finish_name: these are signed, and may never change. */
static const char *const finish_names[] = {[FINISH_STOP] = "stop",
                                           [FINISH_LENGTH] = "length",
                                           [FINISH_CANCELLED] = "cancelled",
                                           [FINISH_FAILED] = "failed"};
static const codec finish_codec = ENUM_CODEC(finish_names);

static const codec_member choice_members[] = {
    {"tokens", offsetof(choice, rows.tokens), &tokens_codec},
    {"hashes", offsetof(choice, rows), &hashes_codec},
    {"text", offsetof(choice, text), &bytes_codec},
    {"finish", offsetof(choice, finish), &finish_codec},
    {"stop_token", offsetof(choice, stop_token), &int32_codec},
    {"stop_string", offsetof(choice, stop_string), &int32_codec},
    {0},
};
static const codec choice_codec = STRUCT_CODEC(choice_members);
static const codec choices_codec = LIST_CODEC(choice, &choice_codec);
static const codec prompts_codec = LIST_CODEC(row_trace, &hashes_codec);

static const codec_member trace_members[] = {
    {"choices", offsetof(trace, outcome.choices), &choices_codec},
    {"choice_logprobs", offsetof(trace, choice_logprobs), &digests_codec},
    {"prompt_hashes", offsetof(trace, outcome.prompts), &prompts_codec},
    {"prompt_logprobs", offsetof(trace, prompt_logprobs), &digests_codec},
    {0},
};
static const document_format trace_format = {"trace", TRACE_VERSION, trace_members, NULL};

digest logprobs_digest(const row_trace *rows, size_t n_rows)
{
    _Static_assert(sizeof(scored_token) == 8, "an alternative is hashed as it lies in memory");
    size_t top_count = (size_t)rows->top_count;
    sha256_stream *stream = sha256_begin();
    for (size_t i = 0; i < MIN(n_rows, rows->logprobs.n); i++) {
        sha256_add(stream, &rows->logprobs.at[i], sizeof(float));
        sha256_add(stream, &rows->ranks.at[i], sizeof(int32_t));
        if (top_count)
            sha256_add(stream, &rows->top.at[i * top_count], top_count * sizeof(scored_token));
    }
    return sha256_end(stream);
}

void trace_encode(const outcome *o, buf *out)
{
    trace borrowed = {.outcome = *o};
    for (size_t i = 0; i < o->choices.n; i++)
        vec_push(&borrowed.choice_logprobs, logprobs_digest(&o->choices.at[i].rows, SIZE_MAX));
    for (size_t i = 0; i < o->prompts.n; i++)
        vec_push(&borrowed.prompt_logprobs, logprobs_digest(&o->prompts.at[i], SIZE_MAX));
    document_write(&trace_format, &borrowed, out);
    vec_free(&borrowed.choice_logprobs);
    vec_free(&borrowed.prompt_logprobs);
}

static status uneven(const row_trace *rows, size_t index, status code, diag *err)
{
    return diag_set(err, code, "the trace: choice %zu has %zu tokens and %zu row hashes", index,
                    rows->tokens.n, rows->hashes.n);
}

/* Only a choice that was pooled has a hash with no token. */
static size_t hashes_due(const choice *c, bool pooled)
{
    return pooled ? c->finish == FINISH_STOP : c->rows.tokens.n;
}

static status check_lengths(const trace *t, diag *err)
{
    const outcome *o = &t->outcome;
    if (t->choice_logprobs.n != o->choices.n || t->prompt_logprobs.n != o->prompts.n)
        return diag_set(err, ERR_BAD_INPUT,
                        "the trace: each choice and scored prompt must have one logprobs digest");
    for (size_t i = 0; i < o->choices.n; i++) {
        const choice *c = &o->choices.at[i];
        if (c->rows.hashes.n != hashes_due(c, !c->rows.tokens.n && c->rows.hashes.n))
            return uneven(&c->rows, i, ERR_BAD_INPUT, err);
    }
    return OK;
}

status trace_decode(span text, trace *out, diag *err)
{
    *out = (trace){0};
    status s = document_read(&trace_format, text, out, err);
    if (s == OK)
        s = check_lengths(out, err);
    if (s != OK)
        trace_free(out);
    return s;
}

void trace_free(trace *t)
{
    outcome_free(&t->outcome);
    vec_free(&t->choice_logprobs);
    vec_free(&t->prompt_logprobs);
}

static status check_choice(const token_list *tokens, size_t index, const job *j, diag *err)
{
    if (tokens->n > (size_t)j->stop.max_tokens)
        return diag_set(err, ERR_CHECK_FAILED, "choice %zu has %zu tokens, past max_tokens of %d",
                        index, tokens->n, j->stop.max_tokens);
    for (size_t i = 0; i < tokens->n; i++)
        if (tokens->at[i] < 0 || tokens->at[i] >= j->model.vocab)
            return diag_set(err, ERR_CHECK_FAILED,
                            "token %zu of choice %zu has the id %d, which the model lacks", i,
                            index, tokens->at[i]);
    return OK;
}

status trace_check(const trace *t, const job *j, diag *err)
{
    const outcome *o = &t->outcome;
    size_t scored = j->prompt_logprobs >= 0 ? j->prompts.n : 0;
    if (o->choices.n != job_choices(j))
        return diag_set(err, ERR_CHECK_FAILED, "the receipt has %zu choices, and its job gives %zu",
                        o->choices.n, job_choices(j));
    if (o->prompts.n != scored)
        return diag_set(err, ERR_CHECK_FAILED,
                        "the receipt has %zu scored prompts, and its job gives %zu", o->prompts.n,
                        scored);
    for (size_t i = 0; i < o->choices.n; i++) {
        const choice *c = &o->choices.at[i];
        TRY(check_choice(&c->rows.tokens, i, j, err));
        if (c->rows.hashes.n != hashes_due(c, arch_pools(&j->model)))
            return uneven(&c->rows, i, ERR_CHECK_FAILED, err);
    }
    return OK;
}
