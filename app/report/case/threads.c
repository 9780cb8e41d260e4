#include "app/report/case/threads.h"

#include "base/json_read.h"
#include "base/json_write.h"

enum { REMEMBERED = 1 << 18 }; /* messages and values, of about 400 bytes each */

/* One message, after all those on the way to it. Node 0 is the empty conversation. */
typedef struct {
    size_t step, place;       /* where it first was */
    size_t answer_of, choice; /* the last step whose model said it, or 0 */
    size_t ends;              /* the last step whose request ended with it, or 0 */
    bool was_answered;        /* that step, to the end of some answer */
    size_t goes_on_in;        /* the last step whose request has more after it, or 0 */
} node;

struct threads {
    VEC(node) nodes;
    json_t *numbers; /* from a `key` to a node, or for a value to a step */
};

/* What a digest is looked up under, beside a node, which gives the one that follows it. */
#define ANYWHERE SIZE_MAX
#define AS_ANSWER (SIZE_MAX - 1)
#define AS_VALUE (SIZE_MAX - 2)

typedef struct {
    size_t under;
    digest what;
} key;

static size_t look_up(const threads *t, size_t under, digest what)
{
    key k = {under, what};
    return (size_t)json_integer_value(json_object_getn(t->numbers, (const char *)&k, sizeof k));
}

static void remember(threads *t, size_t under, digest what, size_t number)
{
    key k = {under, what};
    json_object_setn_new_nocheck(t->numbers, (const char *)&k, sizeof k,
                                 json_integer((json_int_t)number));
}

threads *threads_new(void)
{
    threads *t = mem_new(1, sizeof *t);
    t->numbers = json_object();
    vec_push(&t->nodes, (node){0});
    return t;
}

void threads_free(threads *t)
{
    if (!t)
        return;
    vec_free(&t->nodes);
    json_decref(t->numbers);
    free(t);
}

static void make_room(threads *t)
{
    if (t->nodes.n < REMEMBERED && json_object_size(t->numbers) < (size_t)3 * REMEMBERED)
        return;
    json_object_clear(t->numbers);
    t->nodes.n = 1;
}

/* ---- Messages ---- */

static void hash_text(sha256_stream *stream, span text)
{
    text = span_trim(text, " \t\r\n");
    sha256_add(stream, &text.n, sizeof text.n);
    sha256_add(stream, text.at, text.n);
}

static void hash_arguments(sha256_stream *stream, span text)
{
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    json_t *parsed = NULL;
    diag not_json;
    buf plain = {0};
    if (json_parse_within(&room, text, JSON_AS_SENT, &parsed, &not_json) == OK)
        jw_value(&plain, NULL, parsed);
    hash_text(stream, plain.n ? buf_span(&plain) : text);
    json_decref(parsed);
    buf_free(&plain);
}

static digest digest_of(const utterance *u, bool with_reasoning)
{
    sha256_stream *stream = sha256_begin();
    const buf *texts[] = {&u->role, &u->name, &u->call_id, &u->content};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        hash_text(stream, buf_span(texts[i]));
    hash_text(stream, with_reasoning ? buf_span(&u->reasoning) : span_of(""));
    vec_foreach (const spoken_call, call, &u->calls) {
        hash_text(stream, buf_span(&call->id));
        hash_text(stream, buf_span(&call->name));
        hash_arguments(stream, buf_span(&call->arguments));
    }
    return sha256_end(stream);
}

static bool has_role(const utterance *u, const char *role)
{
    return span_is(buf_span(&u->role), role);
}

/* The node for `u` after `parent`, which is made if need be. */
static size_t extend(threads *t, size_t parent, const utterance *u, node fresh, bool is_answer)
{
    digest whole = digest_of(u, true),
           forms[] = {whole, u->reasoning.n ? digest_of(u, false) : whole};
    size_t found = look_up(t, parent, whole);
    if (found && !is_answer)
        return found;
    if (!found) {
        found = t->nodes.n;
        vec_push(&t->nodes, fresh);
    }
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        size_t other = look_up(t, ANYWHERE, forms[i]);
        remember(t, parent, forms[i], found);
        if (!other || t->nodes.at[other].step != fresh.step)
            remember(t, ANYWHERE, forms[i], found);
        if (is_answer)
            remember(t, AS_ANSWER, forms[i], found);
    }
    return found;
}

/* An answer that continues the final message comes back joined to it. */
static void add_answers(threads *t, size_t step, const exchange *e, size_t parent, bool continues)
{
    for (size_t i = 0; i < e->answers.n; i++) {
        utterance u = e->answers.at[i];
        buf joined = {0};
        if (continues) {
            buf_add_span(&joined, buf_span(&e->asked.at[e->asked.n - 1].content));
            buf_add_span(&joined, buf_span(&u.content));
            u.content = joined;
        }
        size_t at =
            extend(t, parent, &u, (node){.step = step, .place = e->asked.n - continues}, true);
        t->nodes.at[at].answer_of = step;
        t->nodes.at[at].choice = e->answers.n > 1 ? i + 1 : 0;
        buf_free(&joined);
    }
}

static void add_step(threads *t, size_t step, const exchange *e)
{
    size_t at = 0, before = 0;
    for (size_t i = 0; i < e->asked.n; i++) {
        t->nodes.at[before = at].goes_on_in = step;
        at = extend(t, at, &e->asked.at[i], (node){.step = step, .place = i}, false);
    }
    t->nodes.at[at].ends = step;
    t->nodes.at[at].was_answered = false;
    vec_foreach (const utterance, answer, &e->answers)
        t->nodes.at[at].was_answered |= !span_is(buf_span(&answer->finish), "cancelled") &&
                                        !span_is(buf_span(&answer->finish), "failed");
    bool continues = e->asked.n && json_is_true(json_member(e->request, "continue_final_message"));
    add_answers(t, step, e, continues ? before : at, continues);
}

/* ---- Comparing ---- */

/* Follows the tree from the node `*at`, which is message `first`, and leaves it at the last. */
static stretch follow(const threads *t, const digest *digests, size_t first, size_t end, size_t *at)
{
    size_t n = 1;
    for (size_t next; first + n < end && (next = look_up(t, *at, digests[first + n])); n++)
        *at = next;
    const node *last = &t->nodes.at[*at];
    return (stretch){first,
                     n,
                     last->answer_of ? last->answer_of : last->step,
                     last->place + 1 - n,
                     last->answer_of != 0,
                     last->choice};
}

/* What happens at message `place`, where the request leaves the tree at `fork`. */
static void judge_fork(const node *fork, const utterance_list *asked, size_t place, history *h)
{
    h->place = place;
    if (place == asked->n && fork->ends) {
        h->kind = HISTORY_REPEATED;
        h->step = fork->ends;
    } else if (place < asked->n && fork->was_answered && has_role(&asked->at[place], "assistant")) {
        h->kind = HISTORY_ANSWER_CHANGED;
        h->step = fork->ends;
    } else if (place < asked->n && fork->was_answered) {
        h->kind = HISTORY_ANSWER_LEFT_OUT;
        h->step = fork->ends;
    } else if (place < asked->n && fork->answer_of && fork->goes_on_in) {
        h->kind = HISTORY_BRANCHED;
        h->step = fork->goes_on_in;
    }
}

static history compare(const threads *t, const utterance_list *asked, const digest *digests)
{
    history h = {0};
    size_t at = asked->n ? look_up(t, 0, digests[0]) : 0, i = 0;
    if (at) {
        vec_push(&h.stretches, follow(t, digests, 0, asked->n, &at));
        judge_fork(&t->nodes.at[at], asked, i = h.stretches.at[0].n, &h);
    }
    /* Up to the last answer that a step gave, the rest is old too. After it, a message that reads
     * like an earlier one is still new, as a second "yes" is. */
    size_t old = asked->n;
    while (old > i && !look_up(t, AS_ANSWER, digests[old - 1]))
        old--;
    if (old > i && h.kind != HISTORY_ANSWER_CHANGED && h.kind != HISTORY_ANSWER_LEFT_OUT) {
        h.kind = HISTORY_REWRITTEN;
        h.step = t->nodes.at[look_up(t, AS_ANSWER, digests[old - 1])].answer_of;
        h.place = old - 1;
    }
    while (i < asked->n) {
        at = i < old ? look_up(t, ANYWHERE, digests[i]) : 0;
        stretch next = at ? follow(t, digests, i, old, &at) : (stretch){.first = i, .n = 1};
        vec_push(&h.stretches, next);
        i += next.n;
    }
    return h;
}

history threads_add(threads *t, size_t step, const exchange *e)
{
    make_room(t);
    digest *digests = mem_new(e->asked.n + 1, sizeof *digests);
    for (size_t i = 0; i < e->asked.n; i++)
        digests[i] = digest_of(&e->asked.at[i], true);
    history h = compare(t, &e->asked, digests);
    free(digests);
    add_step(t, step, e);
    return h;
}

size_t threads_first_with(threads *t, size_t step, const char *name, const json_t *value)
{
    make_room(t);
    buf text = {0};
    jw_value(&text, name, value);
    digest what = sha256(buf_span(&text));
    buf_free(&text);
    if (!look_up(t, AS_VALUE, what))
        remember(t, AS_VALUE, what, step);
    return look_up(t, AS_VALUE, what);
}
