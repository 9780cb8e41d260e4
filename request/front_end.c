#include "request/front_end.h"

#include <pthread.h>

#include "base/json_read.h"
#include "request/policy/setting.h"

/* A front end that borrows all but its template, and its tokenizer's markers. */
typedef struct {
    char *source;
    front_end front;
} variant;

struct front_end_variants {
    pthread_mutex_t lock;
    VEC(variant *) made;
    bool borrows; /* their front end owns nothing but them */
};

static bool template_spells(const front_end *f, bool with_tools, span text)
{
    const char *source = chat_template_source(f->chat_template, with_tools);
    return source && memmem(source, strlen(source), text.at, text.n);
}

/* A marker is an added token that is shaped like a tag. Some vocabularies list HTML's tags as added
 * tokens too, but those are ordinary words, which no template writes. The config may name more. */
static void find_markers(front_end *f, const json_t *config)
{
    const json_t *named;
    size_t i;
    json_array_foreach (json_member(config, "chat_control_tokens"), i, named) {
        int32_t id = tokenizer_find(f->tokenizer, json_span(named));
        if (id >= 0 && tokenizer_is_added(f->tokenizer, id))
            tokenizer_set_marker(f->tokenizer, id);
    }
    for (int32_t id = 0; id < tokenizer_size(f->tokenizer); id++) {
        span s = tokenizer_spelling(f->tokenizer, id);
        if (!tokenizer_is_added(f->tokenizer, id) || s.n < 3 ||
            !((*s.at == '<' && s.at[s.n - 1] == '>') || (*s.at == '[' && s.at[s.n - 1] == ']')))
            continue;
        if (!tokenizer_in_model(f->tokenizer, id) || template_spells(f, false, s) ||
            template_spells(f, true, s) || id == f->think_start || id == f->think_end)
            tokenizer_set_marker(f->tokenizer, id);
    }
}

int32_t front_end_token(const front_end *f, const char *spelling)
{
    int32_t token = tokenizer_find(f->tokenizer, span_of(spelling));
    return token < f->model.vocab ? token : -1;
}

static void find_reasoning_tokens(front_end *f)
{
    f->think = &think_syntaxes[0];
    f->think_start = f->think_end = -1;
    for (size_t i = 0; i < THINK_SYNTAXES && !front_end_channels(f); i++) {
        const think_syntax *tags = &think_syntaxes[i];
        int32_t start = front_end_token(f, tags->start), end = front_end_token(f, tags->end);
        if (MIN(start, end) < 0 || (i && !template_spells(f, false, span_of(tags->start))))
            continue;
        f->think = tags;
        f->think_start = start;
        f->think_end = end;
    }
}

/* All that follows from the template and the vocabulary together. */
static status learn_template(front_end *f, const json_t *config, diag *err)
{
    TRY(abilities_learn(f->chat_template, &f->can, err));
    const call_syntax *syntax = call_syntax_of(f->can.tools, false);
    for (size_t i = 0; i < MOST_MARKS && syntax->marks[i]; i++)
        if (front_end_token(f, syntax->marks[i]) < 0)
            f->can.tools = TOOLS_FOREIGN;
    find_reasoning_tokens(f);
    find_markers(f, config);
    return OK;
}

static void find_mark_forgers(front_end *f)
{
    for (int32_t id = 0; id < f->model.vocab; id++) {
        span bytes = vocab_bytes(f->vocab, id);
        if (bytes.n && memchr(bytes.at, MARK_LEAD, bytes.n))
            vec_push(&f->mark_forgers, id);
    }
}

static status complete_vocab(front_end *f, const model *m, diag *err)
{
    if (!m->tokenizer_completed || arch_pools(&f->model))
        return OK;
    TRY(vocab_from_tokenizer(m->tokenizer, f->model.vocab, &f->own_vocab, err));
    for (int32_t id = 0; id < f->model.vocab; id++) {
        span bytes = vocab_bytes(f->own_vocab, id);
        bool special = vocab_is_special(f->own_vocab, id);
        if (special != vocab_is_special(f->vocab, id) ||
            !span_equal(bytes, vocab_bytes(f->vocab, id)))
            respell(&f->respellings, id, bytes, special);
    }
    f->vocab = f->own_vocab;
    return OK;
}

static cut_side cut_of(const model *m)
{
    bool left = json_member(m->tokenizer_config, "truncation_side")
                    ? json_member_is(m->tokenizer_config, "truncation_side", "left")
                    : json_member_is(json_member(m->tokenizer, "truncation"), "direction", "Left");
    return left ? CUT_LEFT : CUT_RIGHT;
}

static front_end_variants *variants_new(bool borrows)
{
    front_end_variants *variants = mem_new(1, sizeof *variants);
    pthread_mutex_init(&variants->lock, NULL);
    variants->borrows = borrows;
    return variants;
}

status front_end_open(const model *m, const vocab *v, front_end **out, diag *err)
{
    front_end *f = mem_new(1, sizeof *f);
    *f = (front_end){.model = m->arch, .vocab = v, .defaults = json_object()};
    f->variants = variants_new(false);
    f->generation = m->generation;
    f->usage = m->usage;
    f->usage.prompts = json_deep_copy(m->usage.prompts);
    f->usage.default_prompt = str_copy(m->usage.default_prompt);
    f->cut = cut_of(m);
    *out = NULL;
    status s = settings_read(m->sampling_defaults, f->defaults, err);
    if (s != OK) {
        diag_prefix(err, "generation_config.json");
        s = err->code = ERR_BAD_MODEL;
    }
    if (s != OK || (s = tokenizer_new(m->tokenizer, &f->tokenizer, err)) != OK ||
        (s = complete_vocab(f, m, err)) != OK) {
        front_end_free(f);
        return s;
    }
    vec_append(&f->eos, m->eos, m->n_eos);
    f->chat_template = chat_template_new(m->tokenizer_config,
                                         m->template_file ? span_of(m->template_file) : (span){0});
    if ((s = learn_template(f, m->tokenizer_config, err)) != OK) {
        front_end_free(f);
        return s;
    }
    find_mark_forgers(f);
    *out = f;
    return OK;
}

front_end *front_end_for_adapter(const front_end *f, digest adapter)
{
    front_end *view = mem_new(1, sizeof *view);
    *view = *f;
    view->adapter = adapter;
    view->variants = variants_new(true);
    return view;
}

static void variant_free(variant *v)
{
    tokenizer_view_free(v->front.tokenizer);
    chat_template_free(v->front.chat_template);
    free(v->source);
    free(v);
}

/* The markers of the model's own template stay markers, since the model was trained on them. */
static variant *variant_new(const front_end *f, const char *source, diag *err)
{
    variant *v = mem_new(1, sizeof *v);
    *v = (variant){str_copy(source), *f};
    v->front.tokenizer = tokenizer_view_new(f->tokenizer);
    v->front.chat_template = chat_template_instead_of(f->chat_template, span_of(source));
    if (learn_template(&v->front, NULL, err) == OK)
        return v;
    variant_free(v);
    return NULL;
}

status front_end_with_template(const front_end *f, const char *source, const front_end **out,
                               diag *err)
{
    *out = f;
    if (!source)
        return OK;
    variant *found = NULL;
    pthread_mutex_lock(&f->variants->lock);
    vec_foreach (variant *, v, &f->variants->made)
        if (strcmp((*v)->source, source) == 0)
            found = *v;
    if (!found && (found = variant_new(f, source, err)))
        vec_push(&f->variants->made, found);
    pthread_mutex_unlock(&f->variants->lock);
    if (!found)
        return err->code;
    *out = &found->front;
    return OK;
}

static void free_parts(front_end *f)
{
    vocab_free(f->own_vocab);
    respellings_free(&f->respellings);
    tokenizer_free(f->tokenizer);
    chat_template_free(f->chat_template);
    json_decref(f->defaults);
    json_decref(f->usage.prompts);
    free(f->usage.default_prompt);
    vec_free(&f->eos);
    vec_free(&f->mark_forgers);
}

void front_end_free(front_end *f)
{
    if (!f)
        return;
    vec_foreach (variant *, v, &f->variants->made)
        variant_free(*v);
    if (!f->variants->borrows)
        free_parts(f);
    vec_free(&f->variants->made);
    pthread_mutex_destroy(&f->variants->lock);
    free(f->variants);
    free(f);
}

const channel_syntax *front_end_channels(const front_end *f)
{
    return call_syntax_of(f->can.tools, false)->channels;
}

bool front_end_reasons(const front_end *f)
{
    return f->think_end >= 0 || f->can.think_tags || front_end_channels(f);
}

int32_t front_end_positions(const front_end *f, int32_t limit)
{
    return limit ? MIN(limit, f->model.max_positions) : f->model.max_positions;
}
