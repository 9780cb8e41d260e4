#include "engine/decode/grammar/constraint.h"

#include <pthread.h>
#include <stdatomic.h>

#include "engine/decode/grammar/mask.h"

enum {
    KEPT_GRAMMARS = 64,             /* that no constraint is using */
    KEPT_GRAMMAR_BYTES = 256 << 20, /* and their memory */
    KEPT_PARSER_BYTES = 16 << 20,   /* for one grammar, beyond what its outputs so far need */
    KEPT_MASKS = 256,
    NODES_WORTH_KEEPING = 1024, /* a shorter walk costs about as much as copying its mask */
    LONGEST_PROPOSAL = 256,     /* bytes */
};

/* An output keeps every place that it has passed, and finds them again in a renewed parser. Each
 * distinct one is charged for its work beyond what any grammar needs. Both may only rise. */
enum { OUTPUT_MAX_WORK = 1 << 24, FREE_PLACE_WORK = 128 };

typedef struct {
    buf bytes;
    form form;
    masker masker;
    parser parser;
    uint64_t edition; /* of the parser, whose place numbers mean nothing to another */
    size_t retraced;  /* the parser's bytes that its constraints needed to find their places */
    size_t users;
} loaded_grammar;

typedef struct {
    uint64_t edition;
    place_id at;
    uint32_t *words;
} kept_mask;

struct constraint_cache {
    const vocab *vocab;
    pthread_mutex_t lock; /* guards the building of `index` */
    token_index *index;
    pthread_mutex_t listing;        /* guards `grammars`, their `users`, and those with none */
    VEC(loaded_grammar *) grammars; /* the least recently asked for first */
    atomic_size_t decodings;
    _Atomic uint64_t editions;
    kept_mask masks[KEPT_MASKS];
    size_t masks_kept;
};

typedef struct {
    size_t end; /* in the text */
    place_id at;
    uint32_t n_charged; /* places, up to here */
    size_t work;
} stop_point;

struct constraint {
    constraint_cache *cache;
    loaded_grammar *grammar;
    uint64_t edition;
    buf text;
    VEC(stop_point) stops; /* the start, then one for each advance */
    intern_table charged;
};

/* The cache. */

constraint_cache *constraint_cache_new(const vocab *v)
{
    constraint_cache *cache = mem_new(1, sizeof *cache);
    cache->vocab = v;
    pthread_mutex_init(&cache->lock, NULL);
    pthread_mutex_init(&cache->listing, NULL);
    return cache;
}

void constraint_cache_prepare(constraint_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    if (!cache->index)
        cache->index = token_index_new(cache->vocab);
    pthread_mutex_unlock(&cache->lock);
}

static void unload(loaded_grammar *g)
{
    parser_free(&g->parser);
    masker_free(&g->masker);
    form_free(&g->form);
    buf_free(&g->bytes);
    free(g);
}

void constraint_cache_free(constraint_cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < cache->grammars.n; i++)
        unload(cache->grammars.at[i]);
    for (size_t i = 0; i < KEPT_MASKS; i++)
        free(cache->masks[i].words);
    vec_free(&cache->grammars);
    token_index_free(cache->index);
    pthread_mutex_destroy(&cache->lock);
    pthread_mutex_destroy(&cache->listing);
    free(cache);
}

static loaded_grammar *take_grammar(constraint_cache *cache, size_t i)
{
    loaded_grammar **at = cache->grammars.at, *g = at[i];
    memmove(at + i, at + i + 1, (--cache->grammars.n - i) * sizeof *at);
    return g;
}

static void unload_idle_grammars(constraint_cache *cache, size_t kept)
{
    size_t idle = 0, bytes = 0;
    for (size_t i = cache->grammars.n; i-- > 0;) {
        const loaded_grammar *g = cache->grammars.at[i];
        if (g->users)
            continue;
        bytes += g->bytes.n + parser_open_bytes(&g->parser) + parser_name_bytes(&g->parser) +
                 g->form.states.n * sizeof(form_state) + g->form.edges.n * sizeof(form_edge) +
                 g->form.sets.n * sizeof(form_set);
        if (++idle > kept || bytes > KEPT_GRAMMAR_BYTES)
            unload(take_grammar(cache, i));
    }
}

static void renew_parser(constraint_cache *cache, loaded_grammar *g)
{
    parser_free(&g->parser);
    g->parser = parser_for(&g->form);
    g->edition = ++cache->editions;
    g->retraced = 0;
}

void constraint_cache_forget(constraint_cache *cache)
{
    pthread_mutex_lock(&cache->listing);
    unload_idle_grammars(cache, 0);
    for (size_t i = 0; i < cache->grammars.n; i++)
        renew_parser(cache, cache->grammars.at[i]);
    pthread_mutex_unlock(&cache->listing);
}

/* Counts a user of the kept grammar with these bytes, or else of `fresh`, which may be NULL. */
static loaded_grammar *use_kept(constraint_cache *cache, span bytes, loaded_grammar *fresh)
{
    pthread_mutex_lock(&cache->listing);
    size_t i = cache->grammars.n;
    while (i && !span_equal(buf_span(&cache->grammars.at[i - 1]->bytes), bytes))
        i--;
    loaded_grammar *g = i ? take_grammar(cache, i - 1) : fresh;
    if (g) {
        vec_push(&cache->grammars, g);
        g->users++;
    }
    pthread_mutex_unlock(&cache->listing);
    return g;
}

static status use_grammar(constraint_cache *cache, span bytes, loaded_grammar **out, diag *err)
{
    if ((*out = use_kept(cache, bytes, NULL)))
        return OK;
    form f;
    cache->decodings++;
    TRY(form_decode(bytes, &f, err));
    loaded_grammar *fresh = mem_new(1, sizeof *fresh);
    buf_add_span(&fresh->bytes, bytes);
    fresh->form = f;
    fresh->masker = masker_for(&fresh->form);
    renew_parser(cache, fresh);
    if ((*out = use_kept(cache, bytes, fresh)) != fresh) /* another thread was quicker */
        unload(fresh);
    return OK;
}

static void release_grammar(constraint_cache *cache, loaded_grammar *g)
{
    pthread_mutex_lock(&cache->listing);
    if (--g->users == 0)
        unload_idle_grammars(cache, KEPT_GRAMMARS);
    pthread_mutex_unlock(&cache->listing);
}

status constraint_cache_load(constraint_cache *cache, span grammar, diag *err)
{
    loaded_grammar *g;
    TRY(use_grammar(cache, grammar, &g, err));
    release_grammar(cache, g);
    return OK;
}

size_t constraint_cache_decodings(const constraint_cache *cache)
{
    return cache->decodings;
}

/* One constraint. */

status constraint_new(constraint_cache *cache, span grammar, constraint **out, diag *err)
{
    loaded_grammar *g;
    TRY(use_grammar(cache, grammar, &g, err));
    constraint *c = *out = mem_new(1, sizeof *c);
    *c = (constraint){.cache = cache, .grammar = g};
    vec_push(&c->stops, (stop_point){.at = PLACE_START});
    return OK;
}

void constraint_free(constraint *c)
{
    if (!c)
        return;
    release_grammar(c->cache, c->grammar);
    buf_free(&c->text);
    vec_free(&c->stops);
    intern_free(&c->charged);
    free(c);
}

/* The stop that `bytes` lead to from `s`. Charges after `s`, if any, are dropped first. */
static stop_point follow(parser *p, intern_table *charged, stop_point s, span bytes)
{
    intern_truncate(charged, s.n_charged);
    for (size_t i = 0; i < bytes.n && s.at != PLACE_DEAD; i++) {
        parser_trim(p);
        uint32_t work = parser_open(p, s.at)->work;
        if (work > FREE_PLACE_WORK && INTERN(charged, s.at) == s.n_charged) {
            s.n_charged++;
            s.work += work - FREE_PLACE_WORK;
        }
        s.at = parser_step(p, s.at, (uint8_t)bytes.at[i]);
    }
    s.end += bytes.n;
    return s;
}

/* The last stop, found again if the parser has been renewed. */
static stop_point current(constraint *c)
{
    loaded_grammar *g = c->grammar;
    if (c->edition != g->edition) {
        size_t before = parser_name_bytes(&g->parser);
        for (stop_point *s = c->stops.at; s + 1 < c->stops.at + c->stops.n; s++)
            s[1] = follow(&g->parser, &c->charged, *s,
                          (span){buf_span(&c->text).at + s->end, s[1].end - s->end});
        g->retraced += parser_name_bytes(&g->parser) - before;
        c->edition = g->edition;
    }
    return c->stops.at[c->stops.n - 1];
}

static const place *open_current(constraint *c)
{
    return parser_open(&c->grammar->parser, current(c).at);
}

static const uint32_t *find_mask(const constraint_cache *cache, uint64_t edition, place_id at)
{
    for (size_t i = 0; i < KEPT_MASKS; i++)
        if (cache->masks[i].edition == edition && cache->masks[i].at == at)
            return cache->masks[i].words;
    return NULL;
}

static void keep_mask(constraint_cache *cache, uint64_t edition, place_id at, const uint32_t *words)
{
    kept_mask *slot = &cache->masks[cache->masks_kept++ % KEPT_MASKS];
    size_t n = cache->index->words;
    *slot = (kept_mask){edition, at, mem_resize(slot->words, n, sizeof *words)};
    memcpy(slot->words, words, n * sizeof *words);
}

static bool passes_limits(parser *p, stop_point s)
{
    return parser_open(p, s.at)->overflows || s.work > OUTPUT_MAX_WORK;
}

static status too_ambiguous(const constraint *c, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT,
                    "the grammar is too ambiguous to follow after %zu bytes of output; "
                    "rewrite it so that fewer alternatives match the same text",
                    c->text.n);
}

status constraint_mask(constraint *c, uint32_t *words, diag *err)
{
    constraint_cache *cache = c->cache;
    loaded_grammar *g = c->grammar;
    constraint_cache_prepare(cache);
    if (parser_name_bytes(&g->parser) > KEPT_PARSER_BYTES + 2 * g->retraced)
        renew_parser(cache, g);
    parser_trim(&g->parser);
    if (passes_limits(&g->parser, current(c)))
        return too_ambiguous(c, err);

    place_id at = masker_simplify(&g->masker, &g->parser, cache->index, current(c).at);
    const uint32_t *kept = find_mask(cache, g->edition, at);
    size_t nodes = 0;
    if (kept)
        memcpy(words, kept, cache->index->words * sizeof *words);
    else if (!masker_walk(&g->masker, &g->parser, cache->index, at, words, &nodes))
        return too_ambiguous(c, err);
    if (nodes >= NODES_WORTH_KEEPING)
        keep_mask(cache, g->edition, at, words);
    return OK;
}

bool constraint_is_complete(constraint *c)
{
    return open_current(c)->accepts;
}

bool constraint_can_continue(constraint *c)
{
    const place *at = open_current(c);
    return at->n_moves > 0 || !at->accepts;
}

bool constraint_advance_bytes(constraint *c, span bytes)
{
    if (open_current(c)->overflows)
        return false;
    stop_point next = follow(&c->grammar->parser, &c->charged, current(c), bytes);
    if (next.at == PLACE_DEAD)
        return false;
    buf_add_span(&c->text, bytes);
    vec_push(&c->stops, next);
    return true;
}

status constraint_take_prefix(constraint *c, span bytes, diag *err)
{
    parser *p = &c->grammar->parser;
    stop_point s = current(c);
    for (size_t i = 0; i < bytes.n; i++) {
        if (passes_limits(p, s))
            return too_ambiguous(c, err);
        s = follow(p, &c->charged, s, (span){bytes.at + i, 1});
        if (s.at == PLACE_DEAD)
            return diag_set(err, ERR_BAD_INPUT,
                            "no answer that fits the constraint starts with that text");
        buf_add_char(&c->text, bytes.at[i]);
    }
    vec_push(&c->stops, s);
    return OK;
}

bool constraint_advance(constraint *c, int32_t token)
{
    const vocab *v = c->cache->vocab;
    return token >= 0 && token < vocab_size(v) && !vocab_is_special(v, token) &&
           vocab_bytes(v, token).n > 0 && constraint_advance_bytes(c, vocab_bytes(v, token));
}

size_t constraint_position(const constraint *c)
{
    return c->stops.n - 1;
}

void constraint_rewind(constraint *c, size_t position)
{
    if (position >= constraint_position(c))
        return;
    c->stops.n = position + 1;
    buf_truncate(&c->text, c->stops.at[position].end);
}

/* The one byte that must follow, or -1. */
static int forced_byte(parser *p, place_id at)
{
    int forced = -1;
    if (parser_open(p, at)->accepts)
        return -1;
    for (int byte = 0; byte < 256; byte++) {
        if (parser_step(p, at, (uint8_t)byte) == PLACE_DEAD)
            continue;
        if (forced >= 0)
            return -1;
        forced = byte;
    }
    return forced;
}

size_t constraint_propose(constraint *c, int32_t *tokens, size_t max)
{
    parser *p = &c->grammar->parser;
    char bytes[LONGEST_PROPOSAL];
    span rest = {bytes, 0};
    place_id at = current(c).at;
    for (size_t work = 0; rest.n < sizeof bytes && work < PARSER_MAX_PLACE_WORK;) {
        int byte = forced_byte(p, at);
        if (byte < 0)
            break;
        bytes[rest.n++] = (char)byte;
        work += parser_open(p, at)->work;
        at = parser_step(p, at, (uint8_t)byte);
    }
    constraint_cache_prepare(c->cache);
    size_t n = 0;
    for (int32_t token; n < max && (token = token_index_longest(c->cache->index, rest)) >= 0;) {
        size_t length = vocab_bytes(c->cache->vocab, token).n;
        rest = (span){rest.at + length, rest.n - length};
        tokens[n++] = token;
    }
    return n;
}
