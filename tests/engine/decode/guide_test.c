#include "engine/decode/guide.h"

#include "engine/decode/drafts.h"
#include "tests/support/grammars.h"
#include "tests/support/support.h"

enum { EOS, THINK, END_THINK, A, B, C, WORDS };
#define BIT(token) (1u << (token))
#define ALL (BIT(WORDS) - 1)

static vocab *words;
static constraint_cache *grammars;
static job the_job;

static void set_up(void)
{
    span bytes[] = {span_of("<eos>"), span_of("<think>"), span_of("</think>"),
                    span_of("a"),     span_of("b"),       span_of("c")};
    words = vocab_from_list(bytes, (bool[WORDS]){true}, WORDS);
    grammars = constraint_cache_new(words);
    the_job = job_defaults(&(arch){.vocab = WORDS});
    vec_push(&the_job.prompts, (token_list){0});
    vec_push(&the_job.prompts.at[0], A);
    vec_push(&the_job.stop.tokens, EOS);
}

static void tear_down(void)
{
    job_free(&the_job);
    constraint_cache_free(grammars);
    vocab_free(words);
}

static guide *start(size_t choice)
{
    diag err;
    guide *g;
    assert_ok(guide_new(&the_job, choice, words, grammars, &g, &err));
    return g;
}

static adjustment changes[WORDS];

static draw next_draw(guide *g, uint32_t *mask)
{
    diag err;
    draw d;
    assert_ok(guide_draw(g, guide_length(g), &d, changes, mask, &err));
    return d;
}

static uint32_t allowed(guide *g)
{
    uint32_t mask;
    return next_draw(g, &mask).mask < 0 ? ALL : mask & ALL;
}

START_TEST(a_grammar_starts_after_the_reasoning_which_a_budget_ends)
{
    diag err;
    assert_ok(compile_regex(span_of("ab?"), &the_job.grammar, &err));
    the_job.reasoning = (reasoning){.start_token = THINK, .end_token = END_THINK, .budget = 2};
    guide *g = start(0);
    const int32_t tokens[] = {THINK, C, C, END_THINK, A};
    const uint32_t masks[] = {BIT(THINK) | BIT(A), ALL & ~BIT(EOS), ALL & ~BIT(EOS),
                              BIT(END_THINK),      BIT(A),          BIT(B) | BIT(EOS)};
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        ck_assert_uint_eq(allowed(g), masks[i]);
        ck_assert(guide_push(g, tokens[i]));
    }
    ck_assert(!guide_push(g, C) && guide_push(g, B) && guide_completes_at(g, 6));
    for (size_t length = COUNT_OF(masks); length--;) {
        guide_truncate(g, length);
        ck_assert_uint_eq(allowed(g), masks[length]);
    }
    ck_assert(guide_push(g, A) && allowed(g) == (BIT(B) | BIT(EOS)));
    guide_free(g);
}
END_TEST

START_TEST(a_stop_token_that_the_grammar_could_take_cannot_cut_it_short)
{
    diag err;
    assert_ok(compile_regex(span_of("[ab]c+"), &the_job.grammar, &err));
    vec_push(&the_job.stop.tokens, A);
    guide *g = start(0);
    ck_assert_uint_eq(allowed(g), BIT(B));
    ck_assert(guide_push(g, B) && guide_push(g, C));
    ck_assert_uint_eq(allowed(g), BIT(C) | BIT(A) | BIT(EOS));
    guide_free(g);
}
END_TEST

/* Takes the tokens, and then winds back over them. `masks` has one more item. */
static void assert_masks(const int32_t *tokens, const uint32_t *masks, size_t n)
{
    guide *g = start(0);
    for (size_t i = 0; i < n; i++) {
        ck_assert_msg(allowed(g) == masks[i], "token %zu has the mask %x", i, allowed(g));
        ck_assert(guide_push(g, tokens[i]));
    }
    for (size_t length = n + 1; length--;) {
        guide_truncate(g, length);
        ck_assert_msg(allowed(g) == masks[length], "back at %zu it is %x", length, allowed(g));
    }
    guide_free(g);
}

START_TEST(a_grammar_takes_its_prefix_first_and_tokens_as_the_job_spells_them)
{
    diag err;
    assert_ok(compile_regex(span_of("xy[abc]<eos>[bc]+"), &the_job.grammar, &err));
    buf_add_text(&the_job.grammar_prefix, "xy");
    the_job.stop.tokens.at[0] = THINK;
    respell(&the_job.respellings, EOS, span_of("<eos>"), false);
    respell(&the_job.respellings, B, span_of("b"), true);
    vec_push(&the_job.sampling.banned, A);
    assert_masks((int32_t[]){C, EOS, C},
                 (uint32_t[]){BIT(C), BIT(EOS), BIT(C), BIT(C) | BIT(THINK)}, 3);
    guide *g;
    buf_add_text(&the_job.grammar_prefix, "z");
    assert_fails(guide_new(&the_job, 0, words, grammars, &g, &err), ERR_BAD_INPUT, "starts with");
}
END_TEST

START_TEST(a_text_budget_forces_its_closing_tokens)
{
    diag err;
    text_budget *b = &the_job.text_budget;
    buf_add_text(&b->start, "aa");
    buf_add_text(&b->end, "bc");
    vec_append(&b->closing, ((int32_t[]){B, C}), 2);
    b->tokens = 1;
    assert_masks((int32_t[]){A, A, C, B, C}, (uint32_t[]){ALL, ALL, ALL, BIT(B), BIT(C), ALL}, 5);
    assert_masks((int32_t[]){A, A, B, C}, (uint32_t[]){ALL, ALL, ALL, BIT(C), ALL}, 4);
    assert_masks((int32_t[]){C, A, A, A}, (uint32_t[]){ALL, ALL, ALL, ALL, ALL}, 4);

    /* It waits until the grammar allows them. */
    buf_free(&b->start);
    assert_ok(compile_regex(span_of("aa[ab]*ca+"), &the_job.grammar, &err));
    assert_masks((int32_t[]){A, A, B, C}, (uint32_t[]){BIT(A), BIT(A), BIT(B), BIT(C), BIT(A)}, 4);
}
END_TEST

START_TEST(repetition_counts_the_prompt_and_frequency_only_the_output)
{
    the_job.sampling.repetition_penalty = 2;
    the_job.stop.min_tokens = 3;
    guide *g = start(0);
    ck_assert(guide_push(g, B) && guide_push(g, B) && guide_push(g, C) && allowed(g) == ALL);
    guide_truncate(g, 2);
    ck_assert_uint_eq(allowed(g), ALL & ~BIT(EOS));
    const adjustment want[] = {{A, 0, 0, 1}, {B, 0, 2, 1}, {C, 0, 0, 0}};
    ck_assert_mem_eq(changes, want, sizeof want);
    guide_free(g);
}
END_TEST

START_TEST(the_random_word_depends_on_seed_prompt_sample_and_position)
{
    the_job.samples = 2;
    uint64_t seen[5];
    for (int i = 0; i < 5; i++) {
        the_job.sampling.seed = i == 1;
        the_job.prompts.at[0].at[0] = i == 2 ? B : A;
        guide *g = start(i == 3);
        ck_assert(i != 4 || guide_push(g, A));
        seen[i] = next_draw(g, NULL).random;
        for (int k = 0; k < i; k++)
            ck_assert(seen[k] != seen[i]);
        guide_free(g);
    }
}
END_TEST

START_TEST(drafts_continue_an_earlier_passage_and_pause_after_misses)
{
    drafter d = {0};
    token_list tokens = {0};
    const int32_t text[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 2, 3, 4};
    int32_t out[8];
    vec_append(&tokens, text, COUNT_OF(text));
    ck_assert_uint_eq(drafter_propose(&d, &tokens, false, out, 8), 3);
    ck_assert_mem_eq(out, text + 4, 3 * sizeof *out);
    ck_assert_uint_eq(drafter_propose(&d, &tokens, true, out, 8), 0);
    drafter_learn(&d, tokens.n, false);
    drafter_learn(&d, tokens.n, false);
    ck_assert_uint_eq(drafter_propose(&d, &tokens, false, out, 8), 0);
    vec_append(&tokens, text + 4, 2);
    ck_assert_uint_eq(drafter_propose(&d, &tokens, false, out, 8), 5);
    drafter_free(&d);
    vec_free(&tokens);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_grammar_starts_after_the_reasoning_which_a_budget_ends);
    tcase_add_test(tests, a_stop_token_that_the_grammar_could_take_cannot_cut_it_short);
    tcase_add_test(tests, a_grammar_takes_its_prefix_first_and_tokens_as_the_job_spells_them);
    tcase_add_test(tests, a_text_budget_forces_its_closing_tokens);
    tcase_add_test(tests, repetition_counts_the_prompt_and_frequency_only_the_output);
    tcase_add_test(tests, the_random_word_depends_on_seed_prompt_sample_and_position);
    tcase_add_test(tests, drafts_continue_an_earlier_passage_and_pause_after_misses);
}
