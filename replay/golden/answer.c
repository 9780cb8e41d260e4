#include "replay/golden/answer.h"

#include <math.h>

#include "audit/record/record.h"
#include "base/json_field.h"
#include "base/json_write.h"
#include "engine/job/job_encoding.h"
#include "engine/job/trace_encoding.h"
#include "replay/golden/pooled.h"
#include "replay/golden/suite.h"
#include "request/dialect/embeddings.h"
#include "service/manifest.h"

enum { PIN_DIGITS = 16, MOST_STEPS = (1 << 4 * ANSWER_ROW_DIGITS) - 1 };

static void set_pin(json_t *object, const char *name, digest d)
{
    json_object_set_new(object, name, json_stringn(digest_hex(d).text, PIN_DIGITS));
}

static digest digest_of_value(const json_t *value)
{
    buf text = {0};
    jw_value(&text, NULL, value);
    digest d = sha256(buf_span(&text));
    buf_free(&text);
    return d;
}

static void copy_member(json_t *to, const char *name, const json_t *from, const char *key)
{
    if (json_member(from, key))
        json_object_set(to, name, json_member(from, key));
}

/* ---- Pins ---- */

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char **sorted_keys(json_t *object)
{
    const char **keys = mem_new(json_object_size(object) + 1, sizeof *keys), *key;
    size_t n = 0;
    json_t *value;
    json_object_foreach (object, key, value)
        keys[n++] = key;
    qsort(keys, n, sizeof *keys, by_text);
    return keys;
}

/* A body or a message, without what a formatter may change: the order of its own members, its
 * nulls, and 3.0 for 3. Deeper order stays, since a schema's decides the answer's. */
static json_t *normalised(json_t *object)
{
    json_t *copy = json_object();
    const char **keys = sorted_keys(object);
    for (const char **key = keys; *key; key++) {
        int64_t whole;
        if (json_whole(json_member(object, *key), &whole))
            json_object_set_new(copy, *key, json_integer(whole));
        else
            copy_member(copy, *key, object, *key);
    }
    free(keys);
    return copy;
}

json_t *answer_new(const json_t *body)
{
    json_t *answer = json_object(), *essential = body_without_references(body);
    json_t *request = normalised(essential), *messages = json_array(), *each;
    size_t i;
    json_array_foreach (json_member(request, "messages"), i, each)
        json_array_append_new(messages, normalised(each));
    json_object_set_new(request, "messages", messages);
    set_pin(answer, "request", digest_of_value(request));
    json_decref(request);
    json_decref(essential);
    return answer;
}

/* The model's digest covers its template too, so the files that decide the logits of a given
 * prompt have a pin of their own. */
static void pin_weights(json_t *answer, const json_t *files)
{
    json_t *weights = json_object(), *sha;
    const char *name;
    json_object_foreach ((json_t *)files, name, sha)
        if (strstr(name, ".safetensors") || strcmp(name, "config.json") == 0)
            json_object_set(weights, name, sha);
    set_pin(answer, "weights", digest_of_value(weights));
    json_decref(weights);
}

void answer_pin_origin(json_t *answer, const json_t *origin)
{
    const json_t *named = json_member(origin, "model");
    copy_member(answer, "arithmetic", origin, "arithmetic");
    copy_member(answer, "chat_template", origin, "chat_template");
    copy_member(answer, "model", named, "digest");
    copy_member(answer, "model_name", named, "name");
    copy_member(answer, "base", json_member(named, "base"), "digest");
    copy_member(answer, "adapter", json_member(named, "adapter"), "digest");
    const json_t *files = json_member(model_parts_of(origin).at[0], "files");
    if (files)
        pin_weights(answer, files);
}

void answer_pin_template(json_t *answer, const char *source)
{
    if (source)
        json_object_set_new(answer, "chat_template", json_string(template_label(source).text));
}

void answer_pin_policy(json_t *answer, const char *id, digest content)
{
    json_object_set_new(answer, "policy", json_string(id));
    set_pin(answer, "policy_digest", content);
}

static json_t *token_array(const token_list *tokens)
{
    json_t *array = json_array();
    for (size_t i = 0; i < tokens->n; i++)
        json_array_append_new(array, json_integer(tokens->at[i]));
    return array;
}

/* `prompts` has each choice's prompt, as a response does. */
static void pin_prompts(json_t *answer, const json_t *prompts)
{
    size_t tokens = 0;
    for (size_t i = 0; i < json_array_size(prompts); i++)
        if (i == 0 || !json_equal(json_array_get(prompts, i), json_array_get(prompts, i - 1)))
            tokens += json_array_size(json_array_get(prompts, i));
    set_pin(answer, "prompt", digest_of_value(prompts));
    json_object_set_new(answer, "prompt_tokens", json_integer((json_int_t)tokens));
}

void answer_pin_job(json_t *answer, const job *j, int32_t context)
{
    json_t *prompts = json_array();
    size_t longest = 0;
    for (size_t i = 0; i < j->prompts.n; i++) {
        json_t *prompt = token_array(&j->prompts.at[i]);
        for (int32_t sample = 0; sample < j->samples; sample++)
            json_array_append(prompts, prompt);
        json_decref(prompt);
        longest = MAX(longest, j->prompts.at[i].n);
    }
    pin_prompts(answer, prompts);
    json_decref(prompts);

    /* "The rest of the context" depends on a server's --max-model-len, and a pin must not. */
    job pinned = *j;
    if (!arch_pools(&j->model) && longest + (size_t)j->stop.max_tokens == (size_t)context)
        pinned.stop.max_tokens = -1;
    buf encoded = {0};
    job_encode(&pinned, &encoded);
    set_pin(answer, "job", sha256(buf_span(&encoded)));
    buf_free(&encoded);
}

/* ---- What came out ---- */

/* A call's id follows from the prompt, so it would make every edit a change of text. */
static json_t *readable_choice(const json_t *canonical)
{
    const json_t *message = json_member(canonical, "message");
    json_t *shown = json_object(), *calls = json_member(message, "tool_calls");
    if (json_span(json_member(message, "reasoning")).n)
        copy_member(shown, "reasoning", message, "reasoning");
    copy_member(shown, "text", message ? message : canonical, message ? "content" : "text");
    for (size_t i = 0; i < json_array_size(calls); i++)
        json_object_del(json_array_get(calls, i), "id");
    if (json_array_size(calls))
        json_object_set(shown, "tool_calls", calls);
    copy_member(shown, "finish_reason", canonical, "finish_reason");
    return shown;
}

static status add_output(json_t *answer, span output, diag *err)
{
    json_t *canonical, *each;
    TRY(json_parse(output, 0, &canonical, err));
    if (!pooled_set_output(answer, canonical)) {
        json_t *shown = json_array();
        size_t i;
        json_array_foreach (json_member(canonical, "choices"), i, each)
            json_array_append_new(shown, readable_choice(each));
        json_object_set_new(answer, "output", shown);
    }
    json_decref(canonical);
    return OK;
}

static json_t *fingerprint_of(const row_trace *rows)
{
    return json_string(digest_hex(trace_fingerprint(rows)).text);
}

static json_t *surprisals_of(const row_trace *rows)
{
    buf digits = {0};
    vec_foreach (const float, logprob, &rows->logprobs)
        buf_printf(
            &digits, "%0*x", ANSWER_ROW_DIGITS,
            (unsigned)fmax(fmin(round(-(double)*logprob * ANSWER_STEPS_PER_NAT), MOST_STEPS), 0));
    json_t *text = json_string(buf_span(&digits).at);
    buf_free(&digits);
    return text;
}

static json_t *bits_of(const job *j, const row_trace *rows, const row_trace *scored_prompt)
{
    json_t *bits = json_pack("{so}", "fingerprint", fingerprint_of(rows));
    if (scored_prompt)
        json_object_set_new(bits, "prompt_fingerprint", fingerprint_of(scored_prompt));
    if (rows->logprobs.n && j->logprobs >= 0)
        set_pin(bits, "logprobs", logprobs_digest(rows, SIZE_MAX));
    json_object_set_new(bits, "tokens", token_array(&rows->tokens));
    buf marks = {0};
    for (size_t i = 0; i < rows->hashes.n; i++)
        buf_printf(&marks, "%0*x", ANSWER_ROW_DIGITS,
                   (unsigned)(rows->hashes.at[i] % (1U << 4 * ANSWER_ROW_DIGITS)));
    json_object_set_new(bits, "rows", json_string(buf_span(&marks).at));
    buf_free(&marks);
    if (rows->logprobs.n)
        json_object_set_new(bits, "surprisals", surprisals_of(rows));
    return bits;
}

status answer_add_outcome(json_t *answer, const job *j, const outcome *o, span output, diag *err)
{
    TRY(add_output(answer, output, err));
    if (arch_pools(&j->model)) {
        vec_foreach (const choice, c, &o->choices)
            if (j->model.head.type == HEAD_VECTOR && c->values.n)
                pooled_add_direction(answer, c->values.at, c->values.n);
        return OK;
    }
    json_t *choices = json_array();
    for (size_t i = 0; i < o->choices.n; i++) {
        const row_trace *scored = o->prompts.n ? &o->prompts.at[i / (size_t)j->samples] : NULL;
        json_array_append_new(choices, bits_of(j, &o->choices.at[i].rows, scored));
    }
    json_object_set_new(answer, "choices", choices);
    return OK;
}

static status add_pooled_response(json_t *answer, const json_t *response, diag *err)
{
    pin_prompts(answer, json_member(response, "prompt_token_ids"));
    const json_t *each;
    size_t i;
    json_array_foreach (json_member(response, "data"), i, each) {
        float_list vector = {0};
        status s = embedding_read(json_member(each, "embedding"), &vector, err);
        pooled_add_direction(answer, vector.at, vector.n);
        vec_free(&vector);
        TRY(s);
    }
    return answer_check(answer, err);
}

status answer_add_response(json_t *answer, const json_t *response, span output, diag *err)
{
    TRY(add_output(answer, output, err));
    if (answer_is_pooled(answer))
        return add_pooled_response(answer, response, err);
    json_t *choices = json_array(), *prompts = json_array();
    const json_t *listed = json_member(response, "choices");
    /* A dialect with one choice has its members in `audit`. */
    for (size_t i = 0; i < (listed ? json_array_size(listed) : 1); i++) {
        json_t *each = listed ? json_array_get(listed, i) : json_member(response, "audit");
        json_t *bits = json_object();
        copy_member(bits, "fingerprint", each, "fingerprint");
        copy_member(bits, "prompt_fingerprint", each, "prompt_fingerprint");
        copy_member(bits, "tokens", each, "token_ids");
        json_array_append_new(choices, bits);
        json_array_append(prompts, json_member(each, "prompt_token_ids"));
    }
    pin_prompts(answer, prompts);
    json_decref(prompts);
    json_object_set_new(answer, "choices", choices);
    return answer_check(answer, err);
}

/* ---- Reading ---- */

static status require(const json_t *object, const char *key, json_type type, diag *err)
{
    json_t *value = NULL;
    TRY(field_typed(object, key, type, &value, err));
    return value ? OK : diag_set(err, ERR_BAD_INPUT, "%s is missing", key);
}

static status check_choice(const json_t *shown, const json_t *bits, diag *err)
{
    TRY(require(shown, "text", JSON_STRING, err));
    TRY(require(shown, "finish_reason", JSON_STRING, err));
    TRY(require(bits, "fingerprint", JSON_STRING, err));
    TRY(require(bits, "tokens", JSON_ARRAY, err));
    const json_t *tokens = json_member(bits, "tokens");
    for (size_t i = 0; i < json_array_size(tokens); i++)
        if (!json_is_integer(json_array_get(tokens, i)))
            return diag_set(err, ERR_BAD_INPUT, "token %zu is not a whole number", i);
    return OK;
}

status answer_check(const json_t *answer, diag *err)
{
    static const char *const pins[] = {"policy", "policy_digest", "arithmetic",
                                       "model",  "request",       "prompt"};
    for (size_t i = 0; i < COUNT_OF(pins); i++)
        TRY(require(answer, pins[i], JSON_STRING, err));
    int32_t prompt_tokens;
    TRY(field_int(answer, "prompt_tokens", 0, INT32_MAX, &prompt_tokens, err));
    TRY(require(answer, "output", JSON_ARRAY, err));
    TRY(require(answer, "choices", JSON_ARRAY, err));
    if (answer_is_pooled(answer))
        return pooled_check(answer, err);
    const json_t *output = json_member(answer, "output"), *choices = json_member(answer, "choices");
    for (size_t i = 0; i < MAX(MAX(json_array_size(output), json_array_size(choices)), 1); i++)
        if (check_choice(json_array_get(output, i), json_array_get(choices, i), err) != OK)
            return diag_prefix(err, "choice %zu", i);
    return OK;
}

bool answers_share(const json_t *a, const json_t *b, const char *pin)
{
    return json_equal(json_member(a, pin), json_member(b, pin));
}

bool answers_differ(const json_t *a, const json_t *b, const char *pin)
{
    return json_member(a, pin) && json_member(b, pin) && !answers_share(a, b, pin);
}

bool answers_differ_in_template(const json_t *a, const json_t *b)
{
    return json_member(a, "model") && json_member(b, "model") &&
           !span_equal(json_span(json_member(a, "chat_template")),
                       json_span(json_member(b, "chat_template")));
}

size_t answer_tokens(const json_t *answer)
{
    size_t tokens = (size_t)json_integer_value(json_member(answer, "prompt_tokens")), i;
    json_t *bits;
    json_array_foreach (json_member(answer, "choices"), i, bits)
        tokens += json_array_size(json_member(bits, "tokens"));
    return tokens;
}

/* ---- Comparing ---- */

static json_t *bits_at(const json_t *answer, size_t index)
{
    return json_array_get(json_member(answer, "choices"), index);
}

/* The tokens of n choices. One that the answer has counts as ended, and one that it lacks does not.
 */
static outcome outcome_of(const json_t *answer, size_t n)
{
    outcome o = {0};
    json_t *token;
    for (size_t i = 0, k; i < n; i++) {
        choice c = {.finish = bits_at(answer, i) ? FINISH_STOP : FINISH_NONE};
        json_array_foreach (json_member(bits_at(answer, i), "tokens"), k, token)
            vec_push(&c.rows.tokens,
                     (int32_t)MIN(MAX(json_integer_value(token), INT32_MIN), INT32_MAX));
        vec_push(&o.choices, c);
    }
    return o;
}

outcome answer_proposal(const json_t *answer, int32_t vocab_size)
{
    outcome proposal = outcome_of(answer, json_array_size(json_member(answer, "choices")));
    vec_foreach (choice, c, &proposal.choices)
        for (size_t k = 0; k < c->rows.tokens.n; k++)
            if (c->rows.tokens.at[k] < 0 || c->rows.tokens.at[k] >= vocab_size)
                c->rows.tokens.n = k;
    return proposal;
}

static size_t first_other_row(span want, span got)
{
    for (size_t i = 0; i < MIN(want.n, got.n); i++)
        if (want.at[i] != got.at[i])
            return i / ANSWER_ROW_DIGITS;
    return DIFFERENCE_UNPLACED;
}

static difference among_digests(const json_t *want, const json_t *got, size_t index)
{
    difference d = {.index = index, .position = DIFFERENCE_UNPLACED, .margin = NAN};
    if (answers_differ(want, got, "fingerprint")) {
        d.kind = DIFFER_IN_LOGITS;
        d.position = first_other_row(json_span(json_member(want, "rows")),
                                     json_span(json_member(got, "rows")));
    } else if (answers_differ(want, got, "prompt_fingerprint")) {
        d.kind = DIFFER_IN_PROMPT_DIGEST;
    } else if (answers_differ(want, got, "logprobs")) {
        d.kind = DIFFER_IN_LOGPROBS;
    }
    return d;
}

/* As the answer spells it, which in an edited file may be any number. */
static difference_side side_of(const json_t *answer, const difference *d)
{
    json_t *token = json_array_get(json_member(bits_at(answer, d->index), "tokens"), d->position);
    return (difference_side){.goes_on = token != NULL, .token = json_integer_value(token)};
}

difference answer_difference(const json_t *recorded, const json_t *computed)
{
    if (!recorded)
        return (difference){0};
    if (answer_is_pooled(recorded) || answer_is_pooled(computed))
        return pooled_difference(recorded, computed);
    size_t n = MAX(json_array_size(json_member(recorded, "choices")),
                   json_array_size(json_member(computed, "choices")));
    outcome want = outcome_of(recorded, n), got = outcome_of(computed, n);
    difference d = first_difference(&want, &got);
    outcome_free(&want);
    outcome_free(&got);
    for (size_t i = 0; i < n && d.kind == DIFFER_NOWHERE; i++)
        d = among_digests(bits_at(recorded, i), bits_at(computed, i), i);
    d.recorded = side_of(recorded, &d);
    d.computed = side_of(computed, &d);
    return d;
}

/* NaN if the choice has none for this token. */
static double logprob_at(const json_t *bits, size_t position)
{
    span all = json_span(json_member(bits, "surprisals"));
    char digits[ANSWER_ROW_DIGITS + 1] = "";
    if (position < all.n / ANSWER_ROW_DIGITS)
        memcpy(digits, all.at + position * ANSWER_ROW_DIGITS, ANSWER_ROW_DIGITS);
    if (strspn(digits, "0123456789abcdef") != ANSWER_ROW_DIGITS)
        return NAN;
    return -(double)strtoul(digits, NULL, 16) / ANSWER_STEPS_PER_NAT;
}

logprob_shift answer_shift(const json_t *recorded, const json_t *computed)
{
    logprob_shift shift = {0};
    for (size_t i = 0; bits_at(recorded, i); i++) {
        const json_t *was = bits_at(recorded, i), *is = bits_at(computed, i);
        const json_t *want = json_member(was, "tokens"), *got = json_member(is, "tokens");
        for (size_t k = 0; json_equal(json_array_get(want, k), json_array_get(got, k)); k++)
            shift_add_token(&shift, logprob_at(was, k), logprob_at(is, k));
    }
    return shift;
}

json_t *runtime_note(const json_t *origin)
{
    return json_pack("{s:s?, s:s?, s:s?, s:s?}", "container",
                     json_member_text(json_member(origin, "container"), "digest"), "cuda",
                     json_member_text(json_member(origin, "cuda"), "runtime"), "version",
                     json_member_text(origin, "version"), "executable",
                     json_member_text(origin, "executable"));
}
