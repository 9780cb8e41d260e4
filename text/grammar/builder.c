#include "text/grammar/builder.h"

#include <stdarg.h>
#include <stdio.h>

enum { BLOCK_BYTES = 1 << 16, BYTES_PER_STEP = 4, ALIGNMENT = 16 };

grammar_builder *grammar_builder_new(void)
{
    return mem_new(1, sizeof(grammar_builder));
}

void grammar_builder_free(grammar_builder *b)
{
    if (!b)
        return;
    for (size_t i = 0; i < b->blocks.n; i++)
        free(b->blocks.at[i]);
    vec_free(&b->blocks);
    intern_free(&b->memo_keys);
    intern_free(&b->set_keys);
    vec_free(&b->memos);
    vec_free(&b->unsure);
    vec_free(&b->parts);
    form_free(&b->form);
    vec_free(&b->graph.edges);
    free(b);
}

static bool is_blank(const memo *m)
{
    return !m->known && !m->pointer;
}

void builder_fail(grammar_builder *b, const char *format, ...)
{
    if (builder_failed(b))
        return;
    char message[sizeof b->failure.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    diag_set(&b->failure, ERR_BAD_INPUT, "%s", message);
    size_t blanks = 0;
    for (size_t i = 0; i < b->unsure.n; i++)
        if (is_blank(b->unsure.at[i]))
            b->unsure.at[blanks++] = b->unsure.at[i];
    b->unsure.n = blanks;
}

static bool is_full(const graph *g)
{
    return g->edges.n >= FORM_MAX_EDGES || g->n_states > FORM_MAX_STATES;
}

bool builder_exhausted(const grammar_builder *b)
{
    return b->work > GRAMMAR_MAX_WORK || is_full(&b->graph);
}

void builder_recover(grammar_builder *b)
{
    while (b->unsure.n)
        *b->unsure.at[--b->unsure.n] = (memo){0};
    b->failure.code = OK;
    b->provisional = true;
}

status builder_status(const grammar_builder *b, diag *err)
{
    if (builder_failed(b))
        *err = b->failure;
    return b->failure.code;
}

bool builder_spend(grammar_builder *b, size_t work)
{
    b->work += work;
    if (b->work > GRAMMAR_MAX_WORK)
        builder_fail(b, "compiling takes more than the limit of %d steps", GRAMMAR_MAX_WORK);
    return !builder_failed(b);
}

void *builder_alloc(grammar_builder *b, size_t bytes)
{
    bytes = ROUND_UP(MAX(bytes, 1), ALIGNMENT);
    builder_spend(b, bytes / BYTES_PER_STEP);
    if (bytes > b->room_bytes) {
        b->room_bytes = MAX(bytes, (size_t)BLOCK_BYTES);
        b->room = mem_new(b->room_bytes, 1);
        vec_push(&b->blocks, b->room);
    }
    b->room += bytes;
    b->room_bytes -= bytes;
    return b->room - bytes;
}

void *builder_copy(grammar_builder *b, const void *bytes, size_t n)
{
    void *copy = builder_alloc(b, n + 1);
    return n ? memcpy(copy, bytes, n) : copy;
}

void *builder_grow(grammar_builder *b, void *items, size_t *capacity, size_t size)
{
    size_t used = *capacity * size;
    *capacity = MAX(2 * *capacity, 2);
    void *larger = builder_alloc(b, *capacity * size);
    return used ? memcpy(larger, items, used) : larger;
}

memo *builder_memo(grammar_builder *b, memo_key key)
{
    uint32_t words[sizeof key / sizeof(uint32_t)];
    memcpy(words, &key, sizeof key);
    uint32_t id = intern(&b->memo_keys, words, COUNT_OF(words));
    builder_spend(b, id == b->memos.n ? 2 * COUNT_OF(words) : 2);
    if (id == b->memos.n)
        vec_push(&b->memos, builder_alloc(b, sizeof(memo)));
    if (b->recovers && is_blank(b->memos.at[id]))
        vec_push(&b->unsure, b->memos.at[id]);
    return b->memos.at[id];
}

void ranges_add(range_list *list, uint32_t low, uint32_t high)
{
    if (low <= high)
        vec_push(list, (char_range){low, high});
}

static int compare_ranges(const void *left, const void *right)
{
    const char_range *a = left, *b = right;
    return (a->low > b->low) - (a->low < b->low);
}

/* The result is sorted and has no surrogate. */
void ranges_invert(range_list *list)
{
    range_list gaps = {0};
    uint32_t next = 0;
    ranges_add(list, FIRST_SURROGATE, LAST_SURROGATE);
    qsort(list->at, list->n, sizeof *list->at, compare_ranges);
    for (size_t i = 0; i < list->n; i++) {
        if (list->at[i].low > next)
            ranges_add(&gaps, next, list->at[i].low - 1);
        next = MAX(next, list->at[i].high + 1);
    }
    ranges_add(&gaps, next, LAST_CHAR);
    vec_free(list);
    *list = gaps;
}

static uint32_t tidy_set(grammar_builder *b, const char_range *ranges, size_t n)
{
    uint32_t id = intern(&b->set_keys, (const uint32_t *)ranges, 2 * n);
    if (id == b->form.sets.n)
        form_add_set(&b->form, ranges, n);
    return id;
}

uint32_t builder_set(grammar_builder *b, range_list *list)
{
    builder_spend(b, 8 + 4 * list->n);
    ranges_invert(list);
    if (b->reserved.high)
        ranges_add(list, b->reserved.low, b->reserved.high);
    ranges_invert(list);
    uint32_t id = tidy_set(b, list->at, list->n);
    vec_free(list);
    return id;
}

uint32_t builder_range(grammar_builder *b, uint32_t low, uint32_t high)
{
    if (high < FIRST_SURROGATE)
        return tidy_set(b, &(char_range){low, high}, 1);
    range_list list = {0};
    ranges_add(&list, low, high);
    return builder_set(b, &list);
}

void grammar_reserve(grammar_builder *b, uint32_t low, uint32_t high)
{
    b->reserved = (char_range){low, high};
}

uint32_t builder_reserved(grammar_builder *b, uint32_t c)
{
    return tidy_set(b, &(char_range){c, c}, 1);
}

uint32_t graph_state(graph *g)
{
    return g->n_states++;
}

void graph_add(grammar_builder *b, graph *g, uint32_t source, form_edge edge)
{
    if (is_full(g))
        builder_fail(b, "the grammar needs more than the limit of %d states or %d edges",
                     FORM_MAX_STATES, FORM_MAX_EDGES);
    if (builder_spend(b, 8))
        vec_push(&g->edges, (graph_edge){source, edge});
}

void graph_to_form(const graph *g, form *f)
{
    vec_free(&f->states);
    vec_free(&f->edges);
    f->states.at = mem_new(f->states.n = f->states.capacity = g->n_states, sizeof(form_state));
    vec_reserve(&f->edges, f->edges.n = g->edges.n);
    for (size_t i = 0; i < g->edges.n; i++)
        f->states.at[g->edges.at[i].source].n++;
    for (uint32_t s = 0, first = 0; s < g->n_states; s++) {
        f->states.at[s].first = first;
        first += f->states.at[s].n;
        f->states.at[s].n = 0;
    }
    for (size_t i = 0; i < g->edges.n; i++) {
        form_state *s = &f->states.at[g->edges.at[i].source];
        f->edges.at[s->first + s->n++] = g->edges.at[i].edge;
    }
}

rule builder_rule(grammar_builder *b, uint32_t limit)
{
    if (limit != FORM_UNLIMITED)
        limit = MIN(limit, (uint32_t)FORM_MAX_LIMIT); /* no output is that long */
    vec_push(&b->form.rules, (form_rule){builder_state(b), limit});
    builder_state(b);
    return builder_rule_at(b, (uint32_t)b->form.rules.n - 1);
}

rule builder_rule_at(const grammar_builder *b, uint32_t id)
{
    return (rule){id, b->form.rules.at[id].start, b->form.rules.at[id].start + 1};
}

uint32_t builder_state(grammar_builder *b)
{
    return graph_state(&b->graph);
}

void builder_skip(grammar_builder *b, uint32_t from, uint32_t to)
{
    graph_add(b, &b->graph, from, (form_edge){.target = to, .kind = EDGE_EMPTY});
}

void builder_char(grammar_builder *b, uint32_t from, uint32_t c, uint32_t to)
{
    graph_add(b, &b->graph, from, (form_edge){to, builder_range(b, c, c), EDGE_CHAR, false});
}

void builder_call(grammar_builder *b, uint32_t from, uint32_t callee, uint32_t to)
{
    graph_add(b, &b->graph, from, (form_edge){to, callee, EDGE_CALL, false});
}

status builder_encode(grammar_builder *b, uint32_t root, buf *out, diag *err)
{
    TRY(builder_status(b, err));
    if (b->provisional)
        return diag_set(err, ERR_BAD_INPUT, "a schema has keywords that cannot be enforced");
    form *f = &b->form;
    graph_to_form(&b->graph, f);
    /* Measuring asks a state for its rule only to see whether it is that rule's start. */
    for (uint32_t id = 0; id < f->rules.n; id++) {
        rule r = builder_rule_at(b, id);
        f->states.at[r.start].rule = id;
        f->states.at[r.end].accepts = true;
    }
    if (!form_measure(f))
        return diag_set(err, ERR_BAD_INPUT, "the grammar is too tangled to compile");
    if (!form_rule_matches(f, root))
        return diag_set(err, ERR_BAD_INPUT, "no output can satisfy this constraint");
    size_t before = out->n;
    form_encode(f, root, out);
    if (out->n - before <= FORM_MAX_BYTES)
        return OK;
    buf_truncate(out, before);
    return diag_set(err, ERR_BAD_INPUT, "the compiled grammar passes the limit of %d bytes",
                    FORM_MAX_BYTES);
}
