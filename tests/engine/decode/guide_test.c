#include "engine/decode/guide.h"

#include "engine/decode/drafts.h"
#include "pipeline/text/grammar/compile.h"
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
    assert_ok(guide_new(&the_job, choice, grammars, &g, &err));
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
    tcase_add_test(tests, repetition_counts_the_prompt_and_frequency_only_the_output);
    tcase_add_test(tests, the_random_word_depends_on_seed_prompt_sample_and_position);
    tcase_add_test(tests, drafts_continue_an_earlier_passage_and_pause_after_misses);
}
