#include <pthread.h>

#include "base/json_read.h"
#include "base/mem.h"
#include "base/random.h"
#include "engine/decode/grammar/constraint.h"
#include "engine/decode/grammar/form.h"
#include "tests/support/grammars.h"
#include "tests/support/support.h"

/* Token t is the byte t. After those come these, and then random runs of pieces. */
enum { SPECIAL = 256, EMPTY, TWIN, NAME, LONG, NAMED_TOKENS, TOKENS = 2500 };
enum { WORDS = CEIL_DIV(TOKENS, 32) };

static vocab *tokens;
static constraint_cache *cache;
static diag err;

static void make_vocab(void)
{
    static const char *const pieces[] = {
        "a",    "b",    "c",        "x",    "1",    "0",    " ", "\"", "\\", "n",  "u",
        ":",    ",",    "}",        "]",    "\n",   "(",    ")", "é",  "日", "😀", "\xe2\x80\xa8",
        "\xe6", "\x97", "\xf0\x9f", "\xed", "\xa0", "\x7f", "-",
    };
    static buf spelled[TOKENS];
    static span list[TOKENS];
    static bool special[TOKENS] = {[SPECIAL] = true};
    rng r = {1};
    for (int t = 0; t < 256; t++)
        buf_add_char(&spelled[t], (char)t);
    buf_add_text(&spelled[SPECIAL], "a");
    buf_add_text(&spelled[TWIN], "a");
    buf_add_text(&spelled[NAME], "name\":");
    memset(buf_extend(&spelled[LONG], 140), 'a', 140);
    for (int t = NAMED_TOKENS; t < TOKENS; t++)
        for (int n = rng_between(&r, 2, 7), few = t % 2; n > 0; n--)
            buf_add_text(&spelled[t], pieces[rng_between(&r, 0, few ? 7 : COUNT_OF(pieces) - 1)]);
    for (int t = 0; t < TOKENS; t++)
        list[t] = buf_span(&spelled[t]);
    tokens = vocab_from_list(list, special, TOKENS);
    cache = constraint_cache_new(tokens);
    for (int t = 0; t < TOKENS; t++)
        buf_free(&spelled[t]);
}

static void free_vocab(void)
{
    constraint_cache_free(cache);
    vocab_free(tokens);
}

/* A schema if it starts with a brace, else GBNF. */
static buf compiled(const char *source)
{
    buf grammar = {0};
    json_t *schema = NULL;
    if (*source == '{') {
        assert_ok(json_parse(span_of(source), 0, &schema, &err));
        assert_ok(compile_schema(schema, &grammar, &err));
    } else {
        assert_ok(compile_gbnf(span_of(source), &grammar, &err));
    }
    json_decref(schema);
    return grammar;
}

static constraint *start(constraint_cache *in, const char *source)
{
    buf grammar = compiled(source);
    constraint *c;
    assert_ok(constraint_new(in, buf_span(&grammar), &c, &err));
    buf_free(&grammar);
    return c;
}

static bool allows(const uint32_t *mask, int32_t token)
{
    return mask[token / 32] >> token % 32 & 1;
}

/* Checks the mask of `c` against `judge` token by token, and returns an allowed token or -1. */
static int32_t compare_and_pick(constraint *c, constraint *judge, rng *r)
{
    uint32_t mask[WORDS];
    memset(mask, 0xff, sizeof mask);
    assert_ok(constraint_mask(c, mask, &err));
    int32_t picked = -1, allowed = 0;
    size_t position = constraint_position(judge);
    for (int32_t t = 0; t < WORDS * 32; t++) {
        if (constraint_advance(judge, t) != allows(mask, t))
            ck_abort_msg("token %d after %zu tokens: the mask says %d", t, position,
                         allows(mask, t));
        constraint_rewind(judge, position);
        if (allows(mask, t) && rng_between(r, 0, allowed++) == 0)
            picked = t;
    }
    ck_assert(constraint_can_continue(c) == (allowed > 0));
    ck_assert_msg(allowed || constraint_is_complete(c), "a dead end after %zu tokens", position);
    return picked;
}

static const char *const sources[] = {
    "{}",
    "{\"type\":\"string\"}",
    "{\"type\":\"string\",\"minLength\":3,\"maxLength\":9}",
    "{\"type\":\"string\",\"maxLength\":170}",
    "{\"type\":\"string\",\"pattern\":\"abc\",\"maxLength\":12}",
    "{\"type\":\"string\",\"pattern\":\"abc\",\"maxLength\":175}",
    "{\"type\":\"string\",\"pattern\":\"^.{2,20}$\"}",
    "{\"type\":\"string\",\"pattern\":\"^[^日]*$\"}",
    "{\"type\":\"string\",\"pattern\":\"^(aa|b)*$\",\"minLength\":5,\"maxLength\":7}",
    "{\"type\":\"string\",\"anyOf\":[{\"maxLength\":4},{\"minLength\":7,\"maxLength\":9}]}",
    "{\"type\":\"array\",\"maxItems\":3,\"items\":{\"type\":\"string\",\"maxLength\":3}}",
    "{\"type\":\"object\",\"properties\":{\"a\":false,\"é日\":{\"enum\":[\"😀\",1]}}}",
    "root ::= root (\"(\" root \")\" | [ab] | \"a\" \"b\"?) | \"\"",
    "root ::= (\"a\"? \"b\"?){0,200} [^a]{0,3} \"é\"",
    "root ::= [^\"]* \"\\\"\" [a-c]{2,150}",
};

START_TEST(a_mask_equals_a_check_of_each_token_whatever_is_cached)
{
    constraint_cache *other = constraint_cache_new(tokens);
    constraint *c = start(cache, sources[_i]), *judge = start(other, sources[_i]);
    rng r = {(uint64_t)_i};
    for (int step = 0; step < (soaking() ? 3000 : 80); step++) {
        int32_t token = compare_and_pick(c, judge, &r);
        if (token < 0 || constraint_position(c) == 30) {
            size_t position = (size_t)rng_between(&r, 0, 2);
            constraint_rewind(c, position);
            constraint_rewind(judge, position);
        } else {
            ck_assert(constraint_advance(c, token) && constraint_advance(judge, token));
        }
        if (step % 29 == 28)
            constraint_cache_forget(cache);
    }
    constraint_free(c);
    constraint_free(judge);
    constraint_cache_free(other);
}
END_TEST

START_TEST(special_and_empty_tokens_are_never_allowed_and_twins_both_are)
{
    constraint *c = start(cache, "root ::= .*");
    uint32_t mask[WORDS];
    assert_ok(constraint_mask(c, mask, &err));
    ck_assert(!allows(mask, SPECIAL) && !allows(mask, EMPTY));
    ck_assert(allows(mask, 'a') && allows(mask, TWIN) && allows(mask, LONG));
    ck_assert(!constraint_advance(c, SPECIAL) && !constraint_advance(c, EMPTY));
    ck_assert(!constraint_advance(c, -1) && !constraint_advance(c, TOKENS));
    ck_assert_uint_eq(constraint_position(c), 0);
    constraint_free(c);
}
END_TEST

START_TEST(only_well_formed_utf8_goes_on)
{
    static const char *const good[] = {"\xc2\x80", "\xe0\xa0\x80", "\xed\x9f\xbf",
                                       "\xf4\x8f\xbf\xbf"};
    static const char *const bad[] = {"\x80",     "\xc1",     "\xe0\x9f", "\xed\xa0",
                                      "\xf0\x8f", "\xf4\x90", "\xf5",     "\xc2!"};
    constraint *c = start(cache, "root ::= .*");
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        ck_assert(!constraint_advance_bytes(c, span_of(bad[i])));
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        for (const char *byte = good[i]; *byte; byte++) {
            ck_assert(constraint_advance(c, (uint8_t)*byte));
            ck_assert(constraint_is_complete(c) == !byte[1] && constraint_can_continue(c));
        }
    }
    constraint_free(c);
}
END_TEST

START_TEST(forced_bytes_are_proposed_in_long_tokens)
{
    constraint *c = start(cache, "root ::= \"{\\\"name\\\":\" [01] \"}\" \"!\"?");
    int32_t proposed[8];
    ck_assert_uint_eq(constraint_propose(c, proposed, 1), 1);
    ck_assert_uint_eq(constraint_propose(c, proposed, 8), 3);
    ck_assert(proposed[0] == '{' && proposed[1] == '"' && proposed[2] == NAME);
    ck_assert(constraint_advance_bytes(c, span_of("{\"name\":")));
    ck_assert_uint_eq(constraint_propose(c, proposed, 8), 0);
    ck_assert(constraint_advance(c, '1'));
    ck_assert_uint_eq(constraint_propose(c, proposed, 8), 1); /* the output may end before "!" */
    constraint_free(c);
}
END_TEST

/* Written from the format in form.h: "(" then up to two of ("a" or "b" or rule 0), then ")". */
static const char version_1[] = "VBG\1"
                                "\3"
                                "\1(\0"
                                "\1a\1"
                                "\1)\0"
                                "\1"
                                "\3\3"
                                "\2\2\1"
                                "\6\13\1\5\1\22\2"
                                "\1";

START_TEST(version_1_keeps_its_meaning)
{
    static const struct {
        const char *text;
        bool prefix, whole;
    } cases[] = {{"()", true, true},   {"(ab)", true, true},   {"((a(b))b)", true, true},
                 {"(ab", true, false}, {"(aba", false, false}, {"(()()(", false, false},
                 {"(c", false, false}, {"())", false, false}};
    constraint *c;
    assert_ok(constraint_new(cache, (span){version_1, sizeof version_1 - 1}, &c, &err));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        constraint_rewind(c, 0);
        ck_assert(constraint_advance_bytes(c, span_of(cases[i].text)) == cases[i].prefix);
        ck_assert(constraint_is_complete(c) == cases[i].whole);
    }
    constraint_free(c);
}
END_TEST

static status load(const char *bytes, size_t n)
{
    return constraint_cache_load(cache, (span){bytes, n}, &err);
}

START_TEST(a_stored_grammar_is_checked)
{
    for (size_t n = 0; n <= sizeof version_1; n++)
        ck_assert((load(version_1, n) == OK) == (n == sizeof version_1 - 1));
    assert_fails(load("VBG\2", 4), ERR_UNAVAILABLE, "use a later release");
    /* A rule that only calls itself, and one whose only path passes its limit. */
    assert_fails(load("VBG\1\0\1\0\2\2\4\1\1", 12), ERR_BAD_INPUT, "dead end");
    assert_fails(load("VBG\1\0\1\1\2\2\1\1\1", 12), ERR_BAD_INPUT, "nothing");
}
END_TEST

START_TEST(a_damaged_grammar_is_refused_or_still_exact)
{
    buf whole = compiled("root ::= \"(\" (root | [a-c]{1,4} | \"é\"){0,3} \")\" [^a]?");
    rng r = {7};
    int survivors = 0;
    for (int round = 0; round < (soaking() ? 100000 : 1500); round++) {
        char *bytes = mem_copy(whole.at, whole.n);
        for (int n = rng_between(&r, 1, 2); n > 0; n--)
            bytes[rng_between(&r, 4, (int32_t)whole.n - 1)] ^= (char)(1 << rng_between(&r, 0, 7));
        constraint *c = NULL;
        if (constraint_new(cache, (span){bytes, whole.n}, &c, &err) == OK) {
            survivors++;
            for (int step = 0; step < 3; step++)
                constraint_advance(c, compare_and_pick(c, c, &r));
        }
        constraint_free(c);
        free(bytes);
    }
    ck_assert_int_gt(survivors, 100);
    buf_free(&whole);
}
END_TEST

/* No compiler gets this far, but a stored job may. One state has every edge, and each is empty. */
START_TEST(a_stored_grammar_has_room_for_so_many_edges)
{
    size_t edges = FORM_MAX_EDGES + (size_t)_i, head = 2 * edges + 1;
    buf bytes = {0};
    form f = {0};
    buf_add(&bytes, "VBG\1\0\1\0\1", 8);
    for (; head; head >>= 7)
        buf_add_char(&bytes, (char)((head & 0x7f) | (head >> 7 ? 0x80 : 0)));
    memset(buf_extend(&bytes, 2 * edges), 0, 2 * edges);
    ck_assert_int_eq(form_decode(buf_span(&bytes), &f, &err), _i ? ERR_BAD_INPUT : OK);
    form_free(&f);
    buf_free(&bytes);
}
END_TEST

/* The number of tokens after which the mask fails. */
static size_t follow_until_too_ambiguous(void)
{
    constraint *c = start(cache, "root ::= root root root | root root | \"x\"");
    uint32_t mask[WORDS];
    while (constraint_mask(c, mask, &err) == OK && constraint_position(c) < 5000)
        ck_assert(constraint_advance(c, 'x'));
    ck_assert_ptr_nonnull(strstr(err.message, "too ambiguous"));
    size_t position = constraint_position(c);
    constraint_free(c);
    return position;
}

START_TEST(too_much_ambiguity_fails_at_the_same_token_cold_or_warm)
{
    size_t cold = follow_until_too_ambiguous();
    ck_assert_uint_gt(cold, 100);
    ck_assert_uint_eq(follow_until_too_ambiguous(), cold);
}
END_TEST

START_TEST(long_outputs_of_recursive_rules_and_counts_go_on)
{
    static const char *const endless[] = {
        "root ::= root \"x\" | \"x\"", "root ::= \"x\" root | \"x\"", "root ::= \"x\"{0,1000000}"};
    constraint *c = start(cache, endless[_i]);
    uint32_t mask[WORDS];
    for (int i = 0; i < 300000; i++) /* the last fills the parser, which is trimmed and renewed */
        if (!constraint_advance(c, 'x') || (i % 5000 == 0 && constraint_mask(c, mask, &err) != OK))
            ck_abort_msg("stopped after %d tokens", i);
    ck_assert(constraint_is_complete(c) && allows(mask, 'x'));
    constraint_free(c);
}
END_TEST

/* Each count is a new place, so the parser closes its places several times, some of them between
 * the bytes of a character. */
START_TEST(a_character_goes_on_after_the_parser_has_been_trimmed_inside_it)
{
    constraint *c = start(cache, "root ::= [日x]{0,1000000}");
    rng r = {1};
    for (int i = 0; i < 40000; i++)
        if (!constraint_advance_bytes(c, span_of(rng_between(&r, 0, 3) ? "日" : "x")))
            ck_abort_msg("stopped after %d characters", i);
    ck_assert(constraint_is_complete(c));
    constraint_free(c);
}
END_TEST

/* A repeated choice between "!" and 30,000 copies of `other`. */
static constraint *start_wide(const char *other, const char *repetition)
{
    buf source = {0};
    buf_add_text(&source, "root ::= ([!]");
    for (int i = 0; i < 30000; i++)
        buf_printf(&source, "|%s", other);
    buf_printf(&source, ")%s", repetition);
    constraint *c = start(cache, source.at);
    buf_free(&source);
    return c;
}

/* Takes "!" until the mask fails or `most` are taken. Only every 64th mask is asked for. */
static size_t follow_marks(constraint *c, size_t most)
{
    uint32_t mask[WORDS];
    while (constraint_position(c) < most &&
           (constraint_position(c) % 64 || constraint_mask(c, mask, &err) == OK))
        ck_assert(constraint_advance(c, '!'));
    return constraint_position(c);
}

START_TEST(an_output_may_not_fill_memory_with_ever_new_places)
{
    constraint *c = start_wide("[?]", "{0,1000000}");
    size_t cold = follow_marks(c, 1000);
    ck_assert(cold > 500 && cold < 1000 && strstr(err.message, "too ambiguous"));
    constraint_rewind(c, cold - 128);
    ck_assert_uint_eq(follow_marks(c, 1000), cold);
    constraint_rewind(c, cold - 128);
    constraint_cache_forget(cache);
    ck_assert_uint_eq(follow_marks(c, 1000), cold);
    constraint_free(c);
}
END_TEST

START_TEST(a_wide_grammar_whose_places_repeat_goes_on)
{
    constraint *c = start_wide("[?]", "*");
    ck_assert_uint_eq(follow_marks(c, 5000), 5000);
    constraint_free(c);
}
END_TEST

START_TEST(proposals_stop_where_they_would_take_long)
{
    constraint *c = start_wide("[!]", "{200}");
    int32_t proposed[200];
    size_t n = constraint_propose(c, proposed, COUNT_OF(proposed));
    ck_assert(n > 0 && n < 10);
    constraint_free(c);
}
END_TEST

static void *prepare(void *shared)
{
    constraint_cache_prepare(shared);
    return NULL;
}

START_TEST(another_thread_may_build_the_trie)
{
    pthread_t thread;
    constraint *c = start(cache, sources[0]);
    ck_assert_int_eq(pthread_create(&thread, NULL, prepare, cache), 0);
    ck_assert_int_ge(compare_and_pick(c, c, &(rng){1}), 0);
    pthread_join(thread, NULL);
    constraint_free(c);
}
END_TEST

enum { MANY_GRAMMARS = 200 }; /* more than a cache keeps */

static void *load_many(void *shared)
{
    for (int i = 0; i < MANY_GRAMMARS; i++) {
        buf grammar = {0};
        diag own;
        char *choice = str_format("%d", i);
        compile_choices((span[]){span_of(choice)}, 1, &grammar, &own);
        constraint_cache_load(shared, buf_span(&grammar), &own);
        buf_free(&grammar);
        free(choice);
    }
    return NULL;
}

START_TEST(a_loaded_grammar_is_not_decoded_again_while_other_threads_load_theirs)
{
    pthread_t thread;
    constraint *c;
    span stored = {version_1, sizeof version_1 - 1};
    assert_ok(load(stored.at, stored.n));
    assert_ok(constraint_new(cache, stored, &c, &err));
    ck_assert_int_eq(pthread_create(&thread, NULL, load_many, cache), 0);
    for (int i = 0; i < MANY_GRAMMARS; i++) {
        constraint *another;
        assert_ok(constraint_new(cache, stored, &another, &err));
        ck_assert(constraint_advance_bytes(another, span_of("(ab)")));
        constraint_free(another);
    }
    pthread_join(thread, NULL);
    ck_assert_uint_eq(constraint_cache_decodings(cache), 1 + MANY_GRAMMARS);
    constraint_free(c);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, make_vocab, free_vocab);
    tcase_add_loop_test(tests, a_mask_equals_a_check_of_each_token_whatever_is_cached, 0,
                        COUNT_OF(sources));
    tcase_add_test(tests, special_and_empty_tokens_are_never_allowed_and_twins_both_are);
    tcase_add_test(tests, only_well_formed_utf8_goes_on);
    tcase_add_test(tests, forced_bytes_are_proposed_in_long_tokens);
    tcase_add_test(tests, version_1_keeps_its_meaning);
    tcase_add_test(tests, a_stored_grammar_is_checked);
    tcase_add_test(tests, a_damaged_grammar_is_refused_or_still_exact);
    tcase_add_loop_test(tests, a_stored_grammar_has_room_for_so_many_edges, 0, 2);
    tcase_add_test(tests, too_much_ambiguity_fails_at_the_same_token_cold_or_warm);
    tcase_add_loop_test(tests, long_outputs_of_recursive_rules_and_counts_go_on, 0, 3);
    tcase_add_test(tests, a_character_goes_on_after_the_parser_has_been_trimmed_inside_it);
    tcase_add_test(tests, an_output_may_not_fill_memory_with_ever_new_places);
    tcase_add_test(tests, a_wide_grammar_whose_places_repeat_goes_on);
    tcase_add_test(tests, proposals_stop_where_they_would_take_long);
    tcase_add_test(tests, another_thread_may_build_the_trie);
    tcase_add_test(tests, a_loaded_grammar_is_not_decoded_again_while_other_threads_load_theirs);
}
