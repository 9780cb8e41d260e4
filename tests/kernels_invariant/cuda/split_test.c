/* Whole models on several of the shim's GPUs, and on one that is named several times. */
#include <stdio.h>

#include "engine/forward/forward.h"
#include "tests/engine/schedule/split.h"
#include "tests/kernels_invariant/cuda/shim/shim.h"

/* CI takes the first, which has every kind of block. */
static const int variants[TINY_VARIANTS] = {
    TINY_EXPERTS, TINY_RERANKER, TINY_GEMMA_EXPERTS, TINY_GPT_OSS, TINY_HYBRID, 1,
    TINY_GEMMA,   TINY_ENCODER,  TINY_LAST,          TINY_MEAN,    0,           2};

START_TEST(several_gpus_give_the_bits_of_the_reference)
{
    static const char *const distinct[] = {"cuda:0,cuda:1", "cuda:0,cuda:1,cuda:2",
                                           "cuda:0,cuda:1,cuda:2,cuda:3"};
    int turn = _i + _i / TINY_VARIANTS, n = 2 + turn % 3, format = (turn + 1) % SPLIT_FORMATS;
    bool apart = turn % 2 == 0, portable = turn % 4 == 1 || _i % 5 == 2;
    char label[64];
    snprintf(label, sizeof label, "case %d, in format %d, on %d", _i, format, n);
    shim.gpus = apart ? n : 1;
    tiny *m = awkward_model(variants[_i % TINY_VARIANTS], format, portable ? 10 : 64, n);
    backend_options devices = {apart ? distinct[n - 2] : "cuda",
                               portable ? "portable-1" : "hopper-1", .shares = n};
    expect_bits_of_one(m, devices, _i % 3 != 1, label);
    ck_assert_int_eq(shim_seen.all_gathers > 0, apart);
    ck_assert(arch_pools(&m->arch) || shim_seen.graphs_launched > 0);
    tiny_free(m);
}
END_TEST

/* One of two shares has two KV heads, and the other has one. */
START_TEST(the_cache_is_as_large_as_the_fullest_gpu_allows)
{
    shim.gpus = 2;
    shim.memory = 256 << 20;
    tiny *m = awkward_model(0, 0, 64, 2);
    diag err;
    backend b;
    forward *f;
    backend_options devices = {.device = _i ? "cuda:0,cuda:1" : "cuda:0,cuda:0"};
    step_limits limits = {.rows = 4, .sequences = 1, .positions = 64, .spans = 1};
    assert_ok(backend_open(&devices, DTYPE_BF16, &b, &err));
    assert_ok(forward_open(&m->arch, &b, &m->weights, (adapter_list){0}, &limits, &f, &err));
    assert_ok(forward_load(f, &m->weights, &err));
    size_t pages = forward_free_bytes(f) / forward_state_bytes(f, STATE_PAGE);
    assert_ok(forward_reserve_state(f, STATE_PAGE, pages * 99 / 100, &err));
    ck_assert_uint_eq(forward_share_bytes(f, 1).states, 2 * forward_share_bytes(f, 0).states);
    assert_fails(forward_reserve_state(f, STATE_PAGE, pages * 11 / 10, &err), ERR_UNAVAILABLE,
                 "the KV cache");
    forward_close(f);
    backend_close(&b);
    tiny_free(m);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, several_gpus_give_the_bits_of_the_reference, 0,
                        soaking() ? 2 * TINY_VARIANTS : 1);
    tcase_add_loop_test(tests, the_cache_is_as_large_as_the_fullest_gpu_allows, 0, 2);
}
