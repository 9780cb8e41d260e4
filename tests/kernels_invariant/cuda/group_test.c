/* Groups of devices: on the CPU, on one GPU of the shim several times, and on several. */
#include <pthread.h>
#include <unistd.h>

#include "engine/forward/backend.h"
#include "engine/forward/selftest_gather.h"
#include "tests/kernels_invariant/cuda/shim_table.h"
#include "tests/support/support.h"

static const char *const lists[] = {"cpu,cpu",
                                    "cpu,cpu,cpu",
                                    "cuda:0,cuda:0",
                                    "cuda:1,cuda:1,cuda:1,cuda:1",
                                    "cuda:0,cuda:3",
                                    "cuda:2,cuda:0,cuda:3",
                                    "cuda:0,cuda:1,cuda:2,cuda:3"};
enum { FIRST_ON_GPU = 2, FIRST_WITH_NCCL = 4 };

static backend open_list(const char *list)
{
    diag err;
    backend b;
    shim.gpus = 4;
    shim.memory = 16 << 20; /* so that a slot has 4 KB at most */
    assert_ok(backend_open(&(backend_options){.device = list}, DTYPE_BF16, &b, &err));
    return b;
}

static void assert_gathers(const backend *b, gather_case c)
{
    diag err;
    kernel_finding f = {0};
    assert_ok(gather_compare(b->group, c, &f, &err));
    ck_assert_msg(f.values > 0 && !f.differences, "%s: %08x, not %08x", f.place, f.got, f.want);
}

START_TEST(every_share_gets_every_piece_in_every_layout)
{
    static const gather_case cases[] = {
        {.rows = 1, .columns = 64},
        {.rows = 1, .columns = 64, .only_first = true},
        {.rows = 1, .columns = 1500}, /* several rounds, as the next three */
        {.rows = 67, .columns = 24, .step = 8, .operands = true},
        {.rows = 40, .columns = 31, .step = -9},
        {.rows = 30, .columns = 40, .parts = 2},
        {.rows = 1, .columns = 65, .step = 1, .operands = true, .second_is_empty = true},
        {.rows = 1, .columns = 15, .parts = 3, .only_first = true},
    };
    backend b = open_list(lists[_i]);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gather_case c = cases[i];
        c.as_graph = true;
        assert_gathers(&b, c);
    }
    ck_assert_int_eq(b.device->graph_launches, _i >= FIRST_ON_GPU ? 2 * COUNT_OF(cases) : 0);
    ck_assert(_i >= FIRST_WITH_NCCL ? shim_seen.all_gathers > (long)b.group->gathers
                                    : !shim_seen.all_gathers && !shim_seen.comms_alive);
    backend_close(&b);
    ck_assert_int_eq(shim_seen.graphs_alive + shim_seen.comms_alive, 0);
}
END_TEST

START_TEST(one_row_of_equal_pieces_takes_no_kernel_and_one_of_an_operand_two)
{
    backend b = open_list("cuda:0,cuda:1");
    assert_gathers(&b, (gather_case){.rows = 1, .columns = 256});
    ck_assert_int_eq(shim_seen.kernels, 0);
    uint64_t before = b.group->gathers;
    assert_gathers(&b, (gather_case){.rows = 1, .columns = 256, .operands = true});
    ck_assert_int_eq(shim_seen.kernels, (long)(b.group->gathers - before) * b.group->n * 2);
    backend_close(&b);
}
END_TEST

/* A step of gathers of one word a share. Word 0 of each share's memory is its piece. */
typedef struct {
    backend b;
    int gathers;
    uint32_t *memory[MAX_SHARES];
} relay;

static relay open_relay(const char *list, int gathers)
{
    diag err;
    relay r = {open_list(list), gathers, {0}};
    for (int i = 0; i < r.b.group->n; i++) {
        device *d = r.b.group->at[i];
        assert_ok(d->ops->alloc(d, 64, "a relay", (void **)&r.memory[i], &err));
    }
    return r;
}

static void close_relay(relay *r)
{
    for (int i = 0; i < r->b.group->n; i++)
        r->b.group->at[i]->ops->release(r->b.group->at[i], r->memory[i], 64);
    backend_close(&r->b);
}

static void launch_relay(void *context)
{
    relay *r = context;
    gather_args a = {.rows = 1};
    for (int i = 0; i < r->b.group->n; i++)
        a.at[i] = (gather_share){.piece = r->memory[i], .columns = 1, .whole = r->memory[i] + 1};
    for (int i = 0; i < r->gathers; i++)
        group_gather(r->b.group, &a);
}

static status run_relay(relay *r, uint64_t key, diag *err)
{
    r->b.group->ops->run(r->b.group, key, launch_relay, r);
    return group_finish(r->b.group, err);
}

START_TEST(an_upload_from_ordinary_memory_waits_for_the_gathers_before_it)
{
    diag err;
    relay r = open_relay(lists[_i], 2);
    device *last = r.b.group->at[r.b.group->n - 1];
    uint32_t word = 7, got = 0;
    r.b.group->ops->run(r.b.group, 1, launch_relay, &r);
    last->ops->upload(last, r.memory[r.b.group->n - 1], &word, sizeof word);
    word = 8;
    r.b.group->ops->run(r.b.group, 1, launch_relay, &r);
    r.b.device->ops->download(r.b.device, &got, r.memory[0] + r.b.group->n, sizeof got);
    assert_ok(group_finish(r.b.group, &err));
    ck_assert_uint_eq(got, 7);
    close_relay(&r);
}
END_TEST

START_TEST(a_group_closes_only_once_its_gathers_have_ended)
{
    relay r = open_relay("cuda:0,cuda:1", 2);
    long before = shim_seen.all_gathers;
    r.b.group->ops->run(r.b.group, 0, launch_relay, &r);
    backend_close(&r.b);
    ck_assert_int_eq(shim_seen.all_gathers - before, 2);
}
END_TEST

static const struct {
    const char *fault, *words;
} failures[] = {
    {"late-crash", "GPU 3 failed in its queued work: an illegal memory access"},
    {"late-hang", "GPU 3 hangs: its work had not ended after 1 s"},
    {"nccl-lost", "GPU 3: NCCL failed in a gather: remote process exited"},
    {"nccl-stuck", "a gather between GPU 0 and the others had not ended after 1 s"},
};

/* The step after the failure is longer than a stream's queue. */
START_TEST(a_failure_in_mid_step_is_named_and_blocks_nothing)
{
    diag err;
    setenv("VERBATIM_CUDA_PATIENCE", "1", 1);
    shim.fault = failures[_i].fault;
    relay r = open_relay("cuda:0,cuda:3,cuda:1", 4);
    assert_ok(run_relay(&r, 1, &err));
    assert_ok(run_relay(&r, 1, &err));
    r.b.group->ops->run(r.b.group, 1, launch_relay, &r);
    r.gathers = 1100;
    for (uint64_t key = 0; key < 3; key++)
        assert_fails(run_relay(&r, key, &err), ERR_UNAVAILABLE, failures[_i].words);
    close_relay(&r);
    ck_assert_int_eq(shim_seen.comms_alive, 0);
}
END_TEST

static void *run_other_relay(void *other)
{
    diag err;
    return run_relay(other, 0, &err) == OK ? other : NULL;
}

/* The first always has a step under way, as with look-ahead, and must still let the other in. */
START_TEST(two_groups_take_turns)
{
    diag err;
    relay first = open_relay("cuda:0,cuda:1", 2), second = open_relay("cuda:1,cuda:0", 2);
    device_group *g = first.b.group;
    pthread_t other;
    void *result = NULL;
    g->ops->run(g, 0, launch_relay, &first);
    ck_assert_int_eq(pthread_create(&other, NULL, run_other_relay, &second), 0);
    do {
        g->ops->mark(g, 0);
        g->ops->run(g, 0, launch_relay, &first);
        assert_ok(g->ops->wait(g, 0, &err));
        usleep(1000);
    } while (pthread_tryjoin_np(other, &result) != 0);
    ck_assert_ptr_nonnull(result);
    close_relay(&first);
    close_relay(&second);
}
END_TEST

START_TEST(the_shim_catches_a_kernel_that_uses_the_memory_of_another_gpu)
{
    diag err;
    kernel_table *t;
    relay r = open_relay("cuda:0,cuda:1", 0);
    assert_ok(backend_open_table(&r.b, &small_limits, &t, &err));
    t->scale(t, &(scale_args){1, 4, (float *)r.memory[1], (float *)r.memory[0], .gain = 1});
    group_finish(r.b.group, &err);
}
END_TEST

static const struct {
    const char *device;
    int shares;
    const char *fault;
    status code;
    const char *words;
} refusals[] = {
    {"cpu,cuda:0", 0, "", ERR_BAD_INPUT, "both the CPU and a GPU"},
    {"cuda:0,", 0, "", ERR_BAD_INPUT, "unknown device \"\""},
    {"auto,auto", 0, "", ERR_BAD_INPUT, "unknown device \"auto\""},
    {"cuda:0,cuda:4294967296", 0, "", ERR_BAD_INPUT, "unknown device"},
    {"cuda:0,cuda:1,cuda:0", 0, "", ERR_BAD_INPUT, "repeats a GPU among others"},
    {"cuda:0,cuda:0,cuda:1", 0, "", ERR_BAD_INPUT, "repeats a GPU among others"},
    {"cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu", 0, "", ERR_BAD_INPUT, "more than 8 devices"},
    {"cuda:0,cuda:1", 4, "", ERR_BAD_INPUT, "is 4, but --device cuda:0,cuda:1 names 2"},
    {"cuda:0,cuda:4", 0, "", ERR_UNAVAILABLE, "the last GPU is cuda:3"},
    {"auto", 5, "", ERR_UNAVAILABLE, "size 5 needs as many GPUs: the last GPU is cuda:3"},
    {"auto", 2, "no-gpu", ERR_UNAVAILABLE, "size 2 needs as many GPUs: the NVIDIA driver sees no"},
    {"cuda:0,cuda:3", 0, "", ERR_UNAVAILABLE, "but cuda:3 (SIMT shim as sm_80) is sm_80"},
    {"cuda", 2, "no-nccl", ERR_UNAVAILABLE, "several GPUs need NCCL"},
    {"cuda", 2, "old-nccl", ERR_UNAVAILABLE, "libnccl.so.2 is NCCL 2.12.12"},
    {"cuda", 2, "nccl-init", ERR_UNAVAILABLE, "unhandled system error; no room in /dev/shm"},
};

START_TEST(devices_that_cannot_work_together_are_refused)
{
    diag err;
    backend b;
    shim.gpus = 4;
    shim.last_capability = 80;
    shim.fault = refusals[_i].fault;
    backend_options asked = {.device = refusals[_i].device, .shares = refusals[_i].shares};
    assert_fails(backend_open(&asked, DTYPE_BF16, &b, &err), refusals[_i].code, refusals[_i].words);
}
END_TEST

START_TEST(one_gpu_needs_no_nccl_however_often_it_is_named)
{
    diag err;
    shim.fault = "no-nccl";
    backend b = open_list("cuda:2,cuda:2,cuda:2,cuda:2,cuda:2,cuda:2,cuda:2,cuda:2");
    assert_ok(selftest_gather(b.group, &(examiner){0}, &err));
    backend_close(&b);
}
END_TEST

START_TEST(the_self_test_names_the_gpu_that_gets_a_wrong_bit)
{
    diag err;
    shim.fault = "nccl-flip";
    backend b = open_list("cuda:0,cuda:3");
    assert_fails(selftest_gather(b.group, &(examiner){0}, &err), ERR_CHECK_FAILED,
                 "row 0, column 0 of 128, on cuda:3");
    backend_close(&b);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_share_gets_every_piece_in_every_layout, 0, COUNT_OF(lists));
    tcase_add_test(tests, one_row_of_equal_pieces_takes_no_kernel_and_one_of_an_operand_two);
    tcase_add_loop_test(tests, an_upload_from_ordinary_memory_waits_for_the_gathers_before_it,
                        FIRST_ON_GPU, COUNT_OF(lists));
    tcase_add_loop_test(tests, a_failure_in_mid_step_is_named_and_blocks_nothing, 0,
                        COUNT_OF(failures));
    tcase_add_test(tests, a_group_closes_only_once_its_gathers_have_ended);
    tcase_add_test(tests, two_groups_take_turns);
    tcase_add_exit_test(tests, the_shim_catches_a_kernel_that_uses_the_memory_of_another_gpu,
                        SHIM_EXIT);
    tcase_add_loop_test(tests, devices_that_cannot_work_together_are_refused, 0,
                        COUNT_OF(refusals));
    tcase_add_test(tests, one_gpu_needs_no_nccl_however_often_it_is_named);
    tcase_add_test(tests, the_self_test_names_the_gpu_that_gets_a_wrong_bit);
}
