#include "app/eval/ab/workload.h"

#include "base/json_read.h"
#include "base/json_write.h"
#include "base/random.h"
#include "request/json_lines.h"

#define CONTROL_PROMPT "The most surprising thing about artificial intelligence is that"

enum {
    CONTROL_TOKENS = 10,
    TOP_LOGPROBS = 2,       /* enough for a margin */
    DISTINCT_FILLERS = 4,   /* for each request in flight; then they come round again */
    TRAILING_FILLERS = 256, /* likewise: enough to outlast an answer of thousands of tokens */
};

void ab_design_free(ab_design *d)
{
    for (size_t i = 0; i < d->prompts.n; i++) {
        free(d->prompts.at[i].label);
        json_decref(d->prompts.at[i].body);
        json_decref(d->prompts.at[i].fallbacks);
    }
    vec_free(&d->prompts);
    vec_free(&d->tiers);
}

/* Adds a prompt, and takes over `body` and `fallbacks` even on failure. */
static status add_prompt(ab_design *d, const char *label, json_t *body, json_t *fallbacks,
                         const api_dialect *dialect, diag *err)
{
    static const char *const ours_to_set[] = {"model",    "route",        "stream",
                                              "logprobs", "top_logprobs", "stream_options"};
    if (!dialect)
        dialect = dialect_of_body(body);
    status s = OK;
    json_t *chat = NULL; /* only a chat shows the logprobs that are compared */
    if (dialect->has_one_choice && (s = dialect->read(dialect, body, &chat, err)) == OK) {
        json_decref(body);
        body = chat;
        dialect = &chat_dialect;
    }
    vec_push(&d->prompts, (ab_prompt){str_copy(label), body, fallbacks, dialect});
    TRY(s);
    if (!json_member(body, "messages") && !json_member(body, "prompt"))
        return diag_set(err, ERR_BAD_INPUT, "a request needs messages or a prompt");
    if (d->prompts.n > AB_MAX_PROMPTS)
        return diag_set(err, ERR_BAD_INPUT, "there are more than %d prompts; use --limit",
                        AB_MAX_PROMPTS);
    for (size_t i = 0; i < COUNT_OF(ours_to_set); i++)
        json_object_del(body, ours_to_set[i]);
    if (json_integer_value(json_member(body, "seed")) == -1) /* which asks for a random one */
        json_object_del(body, "seed");
    return OK;
}

/* A body with nothing but this text, as a prompt or as a user's message. */
static json_t *body_of(const char *text, const api_dialect *dialect)
{
    if (dialect->converses)
        return json_pack("{s:[{s:s,s:s}]}", "messages", "role", "user", "content", text);
    return json_pack("{s:s}", "prompt", text);
}

static json_t *greedy(void)
{
    return json_pack("{s:i}", "temperature", 0);
}

status ab_add_control(ab_design *d, const char *text, const api_dialect *dialect, diag *err)
{
    json_t *body = body_of(text ? text : CONTROL_PROMPT, dialect);
    json_object_set_new(body, "max_tokens", json_integer(CONTROL_TOKENS));
    return add_prompt(d, "control", body, greedy(), dialect, err);
}

static status add_line(const json_line *line, json_allowance *room, ab_design *d, diag *err)
{
    if (line->error.code != OK) {
        *err = line->error;
        return err->code;
    }
    TRY(json_allow(room, line->body, err));
    json_t *body = json_incref((json_t *)line->parsed);
    char *place = str_format("line %zu", line->line);
    const char *id = json_string_value(line->custom_id);
    status s = add_prompt(d, id ? id : place, body, greedy(), line->dialect, err);
    free(place);
    return s;
}

status ab_add_input(ab_design *d, const char *path, size_t limit, diag *err)
{
    json_lines *input;
    TRY(json_lines_open(path, &input, err));
    status s = OK;
    json_allowance room = {.mebibytes = JSON_MAX_TREE_MIB};
    for (json_line line; s == OK && d->prompts.n < limit && json_lines_next(input, &line);)
        if (add_line(&line, &room, d, err) != OK)
            s = diag_prefix(err, "%s, line %zu", json_lines_name(input), line.line);
    if (s == OK && !d->prompts.n)
        s = diag_set(err, ERR_BAD_INPUT, "%s holds no requests", json_lines_name(input));
    json_lines_close(input);
    return s;
}

/* The request runs as it did: with its policy's settings, and the seed that it drew. One that
 * embeds or reranks is passed over. */
static status add_recorded(const audit_receipt *receipt, ab_design *d, diag *err)
{
    request_context context;
    json_t *body;
    TRY(context_decode(receipt->context, &context, err));
    bool generates = !dialect_pools(context.dialect);
    status s = generates ? json_parse(receipt->request, JSON_AS_SENT, &body, err) : OK;
    if (s == OK && generates) {
        json_t *settings = json_pack("{s:I}", "seed", (json_int_t)context.drawn_seed);
        json_object_update_new(
            settings, json_deep_copy(json_member(policy_resolved(context.policy), "defaults")));
        s = add_prompt(d, receipt->id, body, settings, context.dialect, err);
    }
    context_free(&context);
    return s;
}

status ab_add_traffic(ab_design *d, selection *receipts, size_t limit, diag *err)
{
    for (const audit_listing *listed; (listed = selection_next(receipts, err));) {
        if (d->prompts.n == limit || listed->erased || strcmp(listed->status, "completed") != 0)
            continue;
        audit_receipt *receipt = NULL;
        status s = audit_load(receipts->reader, listed->place, &receipt, err);
        if (s == OK && receipt->request.n && receipt->context.n)
            s = add_recorded(receipt, d, err);
        audit_receipt_free(receipt);
        if (s != OK)
            return diag_prefix(err, "receipt %s", listed->id);
    }
    return err->code;
}

digest ab_prompts_digest(const ab_design *d)
{
    buf all = {0};
    jw_decimal(&all, NULL, d->seed);
    jw_bool(&all, NULL, d->logprobs);
    for (size_t i = 0; i < d->prompts.n; i++) {
        jw_value(&all, NULL, d->prompts.at[i].body);
        jw_value(&all, NULL, d->prompts.at[i].fallbacks);
    }
    digest result = sha256(buf_span(&all));
    buf_free(&all);
    return result;
}

size_t ab_repeats_at(const ab_design *d, ab_place place)
{
    if (!place.load)
        return 1;
    return (size_t)(d->repeats / d->rounds) + (place.round < d->repeats % d->rounds);
}

/* ---- Bodies ---- */

typedef struct {
    const ab_design *design;
    const char *model_name;
    const policy *rules;
} addressee;

static void fit_to_policy(json_t *body, const policy *rules)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(body, next, key, value)
    {
        const char *setting = strcmp(key, "max_completion_tokens") == 0 ? "max_tokens" : key;
        const json_t *ceiling = policy_ceiling(rules, setting);
        if (policy_locks(rules, setting))
            json_object_del(body, key);
        else if (ceiling && json_number_value(value) > json_number_value(ceiling))
            json_object_set_new(body, key, json_deep_copy(ceiling));
    }
}

static buf write_body(const addressee *to, const ab_prompt *p, bool with_logprobs)
{
    json_t *body =
        json_pack("{s:s,s:I}", "model", to->model_name, "seed", (json_int_t)to->design->seed);
    const char *key;
    json_t *value;
    json_object_foreach (p->fallbacks, key, value)
        if (!to->rules || strcmp(key, "seed") == 0)
            json_object_set(body, key, value);
    if (json_member(p->body, "max_completion_tokens"))
        json_object_del(body, "max_tokens");
    json_object_foreach (p->body, key, value)
        if (!json_is_null(value))
            json_object_set(body, key, value);
    if (to->rules)
        fit_to_policy(body, to->rules);
    bool chat = p->dialect->converses;
    if (with_logprobs && chat)
        json_object_set_new(body, "logprobs", json_true());
    if (with_logprobs)
        json_object_set_new(body, chat ? "top_logprobs" : "logprobs", json_integer(TOP_LOGPROBS));
    buf text = {0};
    jw_value(&text, NULL, body);
    json_decref(body);
    return text;
}

/* A few words, so that nearly all of a filler's life is spent decoding beside the others. */
static char *filler_text(rng *r)
{
    static const char *const openings[] = {"How",     "Why",   "When", "Whether",
                                           "Because", "While", "If",   "Since"};
    static const char *const kinds[] = {"old",  "young", "small", "large", "modern",   "ancient",
                                        "wild", "local", "rich",  "quiet", "northern", "rare",
                                        "busy", "cold",  "new",   "remote"};
    static const char *const nouns[] = {
        "rivers", "cities",  "farmers", "birds", "markets", "engines", "schools",   "forests",
        "banks",  "doctors", "ships",   "stars", "artists", "islands", "languages", "bridges"};
    static const char *const verbs[] = {"grow", "change",  "fail",   "work",
                                        "move", "survive", "differ", "begin"};
    const char *first = openings[rng_next(r) % COUNT_OF(openings)];
    const char *kind = kinds[rng_next(r) % COUNT_OF(kinds)];
    const char *noun = nouns[rng_next(r) % COUNT_OF(nouns)];
    return str_format("%s %s %s %s", first, kind, noun, verbs[rng_next(r) % COUNT_OF(verbs)]);
}

/* Their lengths vary, so they end one by one, and the batch keeps changing. */
static buf write_filler(const addressee *to, rng *r, const api_dialect *dialect)
{
    char *text = filler_text(r);
    int32_t longest = to->design->filler_tokens;
    ab_prompt filler = {.body = body_of(text, dialect), .fallbacks = greedy(), .dialect = dialect};
    json_object_set_new(filler.body, "max_tokens",
                        json_integer(rng_between(r, CEIL_DIV(longest, 8), longest)));
    buf body = write_body(to, &filler, false);
    json_decref(filler.body);
    json_decref(filler.fallbacks);
    free(text);
    return body;
}

/* ---- Order ---- */

static void add_request(ab_schedule *s, size_t body, const api_dialect *dialect, int32_t prompt)
{
    vec_push(&s->requests,
             (client_request){.body = buf_span(&s->bodies.at[body]), .dialect = dialect});
    vec_push(&s->prompts, prompt);
    s->n_measured += prompt >= 0;
}

/* Adds fillers until there have been `wanted`. Their bodies follow the prompts'. */
static void fill_to(ab_schedule *s, const ab_design *d, size_t wanted)
{
    for (size_t i = s->requests.n - s->n_measured; i < wanted; i++)
        add_request(s, d->prompts.n + i % (s->bodies.n - d->prompts.n), d->prompts.at[0].dialect,
                    -1);
}

ab_schedule ab_schedule_for(const ab_design *d, ab_place place, const char *model_name,
                            const policy *rules)
{
    ab_schedule s = {0};
    addressee to = {d, model_name, rules};
    size_t load = place.load > 1 ? (size_t)place.load : 0, repeats = ab_repeats_at(d, place);
    rng r = {d->seed};
    r.state = rng_next(&r) ^ ((uint64_t)place.load << 32 | (uint64_t)place.round);
    for (size_t i = 0; i < d->prompts.n; i++)
        vec_push(&s.bodies, write_body(&to, &d->prompts.at[i], d->logprobs));
    for (size_t i = 0; i < DISTINCT_FILLERS * load; i++)
        vec_push(&s.bodies, write_filler(&to, &r, d->prompts.at[0].dialect));

    /* Fillers take every place first. The measured requests are then spread among more of them,
     * so that each starts in another step. */
    size_t n = repeats * d->prompts.n, between = load ? MAX(load / 2, repeats) : 0;
    for (size_t i = 0; i < n; i++) {
        size_t prompt = i % d->prompts.n;
        fill_to(&s, d, load + between * i / n);
        add_request(&s, prompt, d->prompts.at[prompt].dialect, (int32_t)prompt);
    }
    fill_to(&s, d, load + between + TRAILING_FILLERS * load);
    return s;
}

void ab_schedule_free(ab_schedule *s)
{
    for (size_t i = 0; i < s->bodies.n; i++)
        buf_free(&s->bodies.at[i]);
    vec_free(&s->bodies);
    vec_free(&s->requests);
    vec_free(&s->prompts);
}
