#include "engine/decode/emit.h"

#include "base/random.h"
#include "tests/support/support.h"

static const char *const words[] = {"<eos>", "<pad>", "a", "b", "ab", "bca", "c", "", "cab"};
enum { EOS, PAD, A, B, AB, BCA, C, PADDED, CAB, WORDS };

static job stop_job(const char *const *strings, size_t n)
{
    job j = job_defaults(&(arch){.vocab = WORDS});
    vec_push(&j.prompts, (token_list){0});
    vec_push(&j.stop.tokens, EOS);
    for (size_t i = 0; i < n; i++) {
        vec_push(&j.stop.strings, (buf){0});
        buf_add_text(&j.stop.strings.at[i], strings[i]);
    }
    return j;
}

/* Also checks that a stream, which sends the settled bytes, never has to take any back. */
static outcome emit_all(const job *j, const int32_t *tokens, size_t n)
{
    span bytes[WORDS];
    for (int i = 0; i < WORDS; i++)
        bytes[i] = span_of(words[i]);
    vocab *v = vocab_from_list(bytes, (bool[WORDS]){true, true}, WORDS);
    stop_matcher *stops = stop_matcher_new(j->stop.strings.at, j->stop.strings.n);
    outcome o = outcome_for(j);
    choice *c = &o.choices.at[0];
    emitter e = {j, v, stops, c, 0};
    buf sent = {0};
    for (size_t i = 0; i < n && c->finish == FINISH_NONE; i++) {
        emit_token(&e, &(draw_result){.token = tokens[i]}, false);
        if (c->settled < sent.n)
            ck_abort_msg("token %zu took back text that was sent", i);
        buf_add(&sent, buf_span(&c->text).at + sent.n, c->settled - sent.n);
    }
    if (c->finish != FINISH_NONE && !span_equal(buf_span(&sent), buf_span(&c->text)))
        ck_abort_msg("sent \"%s\", but the text is \"%s\"", sent.at, c->text.at);
    buf_free(&sent);
    stop_matcher_free(stops);
    vocab_free(v);
    return o;
}

static void expect(const job *j, const int32_t *tokens, size_t n, const char *text,
                   finish_reason finish, size_t used)
{
    outcome o = emit_all(j, tokens, n);
    ck_assert_str_eq(buf_span(&o.choices.at[0].text).at, text);
    ck_assert(o.choices.at[0].finish == finish && o.choices.at[0].rows.tokens.n == used);
    outcome_free(&o);
}

START_TEST(a_choice_ends_by_string_token_or_length)
{
    job j = stop_job((const char *[]){"abbcac"}, 1);
    const int32_t across[] = {C, A, B, PAD, BCA, CAB, PADDED, EOS};
    expect(&j, across, 8, "c", FINISH_STOP, 6);
    j.stop.keep_string = true;
    expect(&j, across, 8, "cabbcac", FINISH_STOP, 6);
    j.stop.min_tokens = 6;
    expect(&j, across, 8, "cabbcacab", FINISH_STOP, 8);
    j.keep_special = true;
    j.stop.max_tokens = 4;
    expect(&j, across, 8, "cab<pad>", FINISH_LENGTH, 4);
    job_free(&j);
}
END_TEST

START_TEST(the_earliest_end_wins_and_then_the_longest)
{
    for (uint64_t seed = 0; seed < 3000; seed++) {
        rng r = {seed};
        char strings[4][8] = {{0}};
        for (int i = 0; i < 4; i++)
            for (int k = rng_between(&r, 1, 6); k >= 0; k--)
                strings[i][k] = (char)rng_between(&r, 'a', 'c');
        job j = stop_job((const char *[]){strings[0], strings[1], strings[2], strings[3]}, 4);
        int32_t tokens[16];
        buf all = {0};
        for (int i = 0; i < 16; i++)
            buf_add_text(&all, words[tokens[i] = rng_between(&r, A, CAB)]);

        size_t end = SIZE_MAX, cut = all.n;
        for (int i = 0; i < 4; i++) {
            const char *found = strstr(all.at, strings[i]);
            size_t start = found ? (size_t)(found - all.at) : 0, stop = start + strlen(strings[i]);
            if (found && (stop < end || (stop == end && start < cut)))
                end = stop, cut = start;
        }
        outcome o = emit_all(&j, tokens, 16);
        if (!span_equal(buf_span(&o.choices.at[0].text), (span){all.at, cut}))
            ck_abort_msg("seed %llu", (unsigned long long)seed);
        outcome_free(&o);
        buf_free(&all);
        job_free(&j);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_choice_ends_by_string_token_or_length);
    tcase_add_test(tests, the_earliest_end_wins_and_then_the_longest);
}
