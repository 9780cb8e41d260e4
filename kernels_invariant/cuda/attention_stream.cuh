/* How pages of keys and values reach a thread block's shared memory. */
#pragma once

#include "kernels_invariant/cuda/attention_page.cuh"

constexpr int ATTENTION_WARPS = 4, ATTENTION_THREADS = ATTENTION_WARPS * WARP;

/* The keys from `begin` up to `end` of one head of one sequence, with their values from dimension
 * `first_d` on. */
struct key_range {
    const int32_t *pages;
    int kv_head, begin, end, first_d;
};

/* Starts the copies of BYTES from `offset` in the head's part of a page; none past the end. Slots
 * outside the range may hold anything, and 0 x NaN is NaN, so they are loaded as zeros. */
template <int DIM, int BYTES>
DEVICE void load_tiles(uint32_t to, const attention_job &job, const key_range &keys, int page,
                       int offset)
{
    if (page * PAGE_TOKENS >= keys.end)
        return;
    const char *from = (char *)job.a.cache.base + keys.pages[page] * job.a.cache.stride +
                       keys.kv_head * 2 * VALUES_OFFSET<DIM> + offset;
    UNROLL
    for (int first = 0; first < TILE_BYTES; first += ATTENTION_THREADS * 16) {
        int at = first + (int)threadIdx.x * 16, key = page * PAGE_TOKENS + at / LINE_BYTES;
        UNROLL
        for (int tile = 0; tile < BYTES; tile += TILE_BYTES)
            copy_async_or_zero(to + tile + at, from + tile + at,
                               key >= keys.begin && key < keys.end);
    }
}

/* A stage has a page's keys, and then WIDTH dimensions of its values. Heads of 256 leave room for
 * only one stage, in which the keys arrive while the values are used, and the reverse. */
template <int DIM, int WIDTH, int WANTED_STAGES> struct page_stream {
    static constexpr int STAGES = DIM > 128 ? 1 : WANTED_STAGES;
    static constexpr int STAGE_BYTES = VALUES_OFFSET<DIM> + WIDTH / TILE * TILE_BYTES;
    static constexpr int BYTES = STAGES * STAGE_BYTES;
    static_assert(STAGES == 1 || WIDTH == DIM);

    DEVICE uint32_t stage_of(unsigned turn)
    {
        return shared_address(shared_memory()) + turn % STAGES * STAGE_BYTES;
    }

    DEVICE void load(int turn, const attention_job &job, const key_range &keys, int page)
    {
        constexpr int AHEAD_BYTES = STAGES == 1 ? VALUES_OFFSET<DIM> : STAGE_BYTES;
        load_tiles<DIM, AHEAD_BYTES>(stage_of(turn), job, keys, page, 0);
        copy_commit();
    }

    /* Goes from `page` by next(page) to the keys' end. It calls begin() once the first copies have
     * started, and then add(stage, page, await_values) for each page. That must call await_values()
     * after its last use of the keys, and before its first of the values. */
    template <class Next, class Begin, class Add>
    DEVICE void walk(const attention_job &job, const key_range &keys, int page, Next next,
                     Begin begin, Add add)
    {
        int ahead = page;
        for (int turn = 0; turn < MAX(STAGES - 1, 1); turn++, ahead = next(ahead))
            load(turn, job, keys, ahead);
        begin();
        int turn = 0;
        do {
            copy_wait<MAX(STAGES - 2, 0)>();
            __syncthreads(); /* these keys have arrived, and every warp has left the page before */
            if constexpr (STAGES > 1) {
                load(turn + STAGES - 1, job, keys, ahead);
                add(stage_of(turn), page, [] {});
            } else {
                load_tiles<DIM, STAGE_BYTES - VALUES_OFFSET<DIM>>(
                    stage_of(0) + VALUES_OFFSET<DIM>, job, keys, page,
                    VALUES_OFFSET<DIM> + keys.first_d / TILE * TILE_BYTES);
                copy_commit();
                add(stage_of(0), page, [&] {
                    copy_wait<0>();
                    __syncthreads(); /* the values have arrived, and every warp has left the keys */
                    load(0, job, keys, ahead);
                });
            }
            turn++, page = next(page), ahead = next(ahead);
        } while (page * PAGE_TOKENS < keys.end);
    }

    /* The same, through every page. */
    template <class Begin, class Add>
    DEVICE void walk(const attention_job &job, const key_range &keys, Begin begin, Add add)
    {
        walk(job, keys, keys.begin / PAGE_TOKENS, [](int page) { return page + 1; }, begin, add);
    }
};
