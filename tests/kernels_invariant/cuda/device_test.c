/* base/device's CUDA code, over the stand-in runtime. */
#include "base/device/cuda.h"
#include "base/device/cuda_graphs.h"
#include "tests/kernels_invariant/cuda/shim_table.h"
#include "tests/support/support.h"

static const struct {
    const char *fault;
    status counted;
    const char *words;
} machines[] = {
    {"no-driver", OK, "no NVIDIA driver"},
    {"no-gpu", OK, "sees no GPU"},
    {"old-driver", ERR_UNAVAILABLE, "driver version is insufficient"},
};

START_TEST(having_no_gpu_is_told_apart_from_having_a_broken_one)
{
    diag err;
    device *d;
    int count = -1;
    shim.fault = machines[_i].fault;
    ck_assert_int_eq(cuda_count(&count, &err), machines[_i].counted);
    ck_assert_int_eq(count, 0);
    assert_fails(cuda_device_open(0, &d, &err), ERR_UNAVAILABLE, machines[_i].words);
}
END_TEST

START_TEST(a_gpu_that_is_absent_or_too_old_is_refused)
{
    diag err;
    device *d;
    assert_fails(cuda_device_open(1, &d, &err), ERR_UNAVAILABLE, "no GPU 1: this machine has 1");
    shim.capability = 75;
    assert_fails(cuda_device_open(0, &d, &err), ERR_UNAVAILABLE, "need sm_80");
}
END_TEST

START_TEST(a_device_knows_what_a_receipt_says_of_it)
{
    device *d = open_shim(89);
    ck_assert_str_eq(d->name, "SIMT shim as sm_89");
    ck_assert_str_eq(d->runtime, "13.0");
    ck_assert_str_eq(d->driver, "13.0");
    ck_assert_str_eq(profile_of_gpu(d->capability)->name, "ampere-1");
    device_close(d);
}
END_TEST

START_TEST(a_shortage_of_memory_names_the_use_and_does_no_harm)
{
    diag err;
    void *memory;
    int32_t word = -1;
    shim.memory = 8 << 20;
    device *d = open_shim(90);
    assert_fails(d->ops->alloc(d, 9 << 20, "the KV cache", &memory, &err), ERR_UNAVAILABLE,
                 "for the KV cache: it needs 9 MiB, and SIMT shim as sm_90 has 8 MiB free");
    assert_ok(d->ops->alloc(d, 1 << 20, "less", &memory, &err));
    ck_assert_uint_eq(d->ops->free_bytes(d), 7 << 20);
    d->ops->download(d, &word, memory, sizeof word);
    assert_ok(device_finish(d, &err));
    ck_assert_int_eq(word, 0);
    d->ops->release(d, memory, 1 << 20);
    device_close(d);
}
END_TEST

/* A step that sends staging[0] round through the device to staging[1]. */
typedef struct {
    device *d;
    int32_t *staging, *on_device;
    int launches;
} echo;

static echo open_echo(void)
{
    diag err;
    echo e = {.d = open_shim(90)};
    assert_ok(e.d->ops->alloc_staging(e.d, 8, (void **)&e.staging, &err));
    assert_ok(e.d->ops->alloc(e.d, 8, "an echo", (void **)&e.on_device, &err));
    return e;
}

static void close_echo(echo *e)
{
    e->d->ops->release_staging(e->d, e->staging, 8);
    e->d->ops->release(e->d, e->on_device, 8);
    device_close(e->d);
}

static void launch_echo(void *context)
{
    echo *e = context;
    e->launches++;
    e->d->ops->upload(e->d, e->on_device, e->staging, 4);
    e->d->ops->copy(e->d, e->on_device + 1, e->on_device, 4);
    e->d->ops->download(e->d, e->staging + 1, e->on_device + 1, 4);
}

static int32_t run_echo(echo *e, uint64_t key, int32_t value)
{
    diag err;
    e->staging[0] = value;
    e->d->ops->run(e->d, key, launch_echo, e);
    assert_ok(device_finish(e->d, &err));
    return e->staging[1];
}

START_TEST(a_keyed_step_is_recorded_once_and_replayed_on_new_inputs)
{
    echo e = open_echo();
    for (int32_t i = 1; i <= 3; i++)
        ck_assert_int_eq(run_echo(&e, 7, i), i);
    ck_assert_int_eq(e.launches, 1);
    for (int32_t i = 4; i <= 5; i++)
        ck_assert_int_eq(run_echo(&e, 0, i), i);
    ck_assert_int_eq(e.launches, 3);
    close_echo(&e);
    ck_assert_int_eq(shim_seen.graphs_alive, 0);
}
END_TEST

START_TEST(the_graph_unused_for_longest_makes_room)
{
    echo e = open_echo();
    for (uint64_t key = 2; key < MAX_GRAPHS + 50; key++) {
        run_echo(&e, key, 0);
        run_echo(&e, 1, 0);
    }
    ck_assert_int_eq(shim_seen.graphs_alive, MAX_GRAPHS);
    ck_assert_int_eq(e.launches, MAX_GRAPHS + 49);
    ck_assert_int_eq(run_echo(&e, 2, 9), 9);
    ck_assert_int_eq(e.launches, MAX_GRAPHS + 50);
    close_echo(&e);
}
END_TEST

START_TEST(no_graph_outlives_the_memory_that_it_may_use)
{
    diag err;
    echo e = open_echo();
    run_echo(&e, 1, 1);
    e.d->ops->release(e.d, e.on_device, 8);
    assert_ok(e.d->ops->alloc(e.d, 8, "an echo", (void **)&e.on_device, &err));
    ck_assert_int_eq(run_echo(&e, 1, 2), 2);
    ck_assert_int_eq(e.launches, 2);
    close_echo(&e);
}
END_TEST

START_TEST(waiting_for_one_step_does_not_wait_for_the_next)
{
    diag err;
    echo e = open_echo();
    e.d->ops->mark(e.d, 0);
    e.staging[0] = 5;
    launch_echo(&e);
    e.d->ops->mark(e.d, 1);
    assert_ok(e.d->ops->wait(e.d, 0, &err));
    ck_assert_int_eq(e.staging[1], 0);
    assert_ok(e.d->ops->wait(e.d, 1, &err));
    ck_assert_int_eq(e.staging[1], 5);
    close_echo(&e);
}
END_TEST

START_TEST(ordinary_memory_may_be_reused_as_soon_as_it_is_uploaded)
{
    diag err;
    echo e = open_echo();
    int32_t word = 5;
    e.d->ops->upload(e.d, e.on_device, &word, sizeof word);
    word = 6;
    e.d->ops->download(e.d, &word, e.on_device, sizeof word);
    assert_ok(device_finish(e.d, &err));
    ck_assert_int_eq(word, 5);
    close_echo(&e);
}
END_TEST

START_TEST(the_first_failure_is_kept_and_nothing_runs_after_it)
{
    diag err;
    echo e = open_echo();
    e.d->ops->upload(e.d, e.on_device, e.staging, 4096);
    e.d->ops->run(e.d, 1, launch_echo, &e);
    for (int i = 0; i < 2; i++)
        assert_fails(device_finish(e.d, &err), ERR_UNAVAILABLE, "GPU 0 failed in a copy: invalid");
    ck_assert_int_eq(e.launches, 0);
    close_echo(&e);
}
END_TEST

START_TEST(a_crash_inside_a_graph_is_reported_by_the_wait)
{
    diag err;
    echo e = open_echo();
    shim.fault = "graph";
    e.d->ops->run(e.d, 1, launch_echo, &e);
    assert_fails(device_finish(e.d, &err), ERR_UNAVAILABLE, "illegal memory access");
    close_echo(&e);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, having_no_gpu_is_told_apart_from_having_a_broken_one, 0,
                        COUNT_OF(machines));
    tcase_add_test(tests, a_gpu_that_is_absent_or_too_old_is_refused);
    tcase_add_test(tests, a_device_knows_what_a_receipt_says_of_it);
    tcase_add_test(tests, a_shortage_of_memory_names_the_use_and_does_no_harm);
    tcase_add_test(tests, a_keyed_step_is_recorded_once_and_replayed_on_new_inputs);
    tcase_add_test(tests, the_graph_unused_for_longest_makes_room);
    tcase_add_test(tests, no_graph_outlives_the_memory_that_it_may_use);
    tcase_add_test(tests, waiting_for_one_step_does_not_wait_for_the_next);
    tcase_add_test(tests, ordinary_memory_may_be_reused_as_soon_as_it_is_uploaded);
    tcase_add_test(tests, the_first_failure_is_kept_and_nothing_runs_after_it);
    tcase_add_test(tests, a_crash_inside_a_graph_is_reported_by_the_wait);
}
