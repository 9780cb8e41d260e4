/* Adapters in a GPU's engine, whose decoding steps are recorded. */
#include "tests/engine/schedule/tiny.h"

enum { JOBS = 1 + TINY_ADAPTERS };

/* Every round has the same counts of rows, so a graph that one records would serve the next. */
START_TEST(recorded_steps_give_the_bits_of_a_cpu_for_any_mix_of_adapters)
{
    static const int rounds[][JOBS] = {{0, 0, 0, 0}, {0, 1, 2, 3}, {3, 3, 0, 1}};
    setenv("VERBATIM_TEST_DEVICE", "cuda", 1);
    tiny *m = tiny_new(2);
    adapter all[TINY_ADAPTERS];
    tiny_adapters(m, all);
    engine_config config = {.backend.arithmetic = tiny_profile(_i)->name,
                            .adapters = {all, TINY_ADAPTERS},
                            .max_batch = JOBS,
                            .prefill_chunk = 32,
                            .kv_tokens = 1024,
                            .no_prefix_cache = true};
    engine *gpu = tiny_engine(m, config);
    config.backend.device = "cpu";
    engine *cpu = tiny_engine(m, config);
    rng r = {1};
    for (size_t round = 0; round < COUNT_OF(rounds); round++) {
        job jobs[JOBS];
        submission batch[JOBS];
        outcome got[JOBS];
        for (size_t i = 0; i < JOBS; i++) {
            jobs[i] = tiny_job(m, &r, 3, 3);
            jobs[i].adapter = rounds[round][i] ? all[rounds[round][i] - 1].digest : (digest){0};
            batch[i] = (submission){.job = &jobs[i]};
        }
        diag err;
        uint64_t launches = engine_backend(gpu)->device->graph_launches;
        assert_ok(engine_run_batch(gpu, batch, JOBS, got, &err));
        ck_assert_uint_gt(engine_backend(gpu)->device->graph_launches, launches);
        for (size_t i = 0; i < JOBS; i++) {
            outcome alone = run_one(cpu, (submission){.job = &jobs[i]});
            expect_same_outcome(&got[i], &alone, "on the GPU");
            outcome_free(&alone);
            outcome_free(&got[i]);
            job_free(&jobs[i]);
        }
    }
    ck_assert_uint_eq(engine_get_stats(gpu).max_adapters, JOBS);
    engine_close(gpu);
    engine_close(cpu);
    tiny_adapters_free(all);
    tiny_free(m);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, recorded_steps_give_the_bits_of_a_cpu_for_any_mix_of_adapters,
                        soaking() ? 0 : 1, 2);
}
