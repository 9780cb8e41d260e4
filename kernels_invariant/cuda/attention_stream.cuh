/* How pages of keys and values reach a thread block's shared memory. */
#pragma once

#include <type_traits>

#include "kernels_invariant/cuda/attention_page.cuh"

/* The keys from `begin` up to `end` of one head of one sequence, with their values from dimension
 * `first_d` on. */
struct key_range {
    const int32_t *pages;
    int kv_head, begin, end, first_d;
};

/* The head's part of a page, as one thread copies it: 16 bytes of every sixteenth line. */
struct page_source {
    const char *first; /* NULL past the keys' end */
    int begin, end;    /* of the range, in lines from this thread's first */
};

template <int DIM>
DEVICE page_source source_of(const attention_job &job, const key_range &keys, int page)
{
    if (page * PAGE_TOKENS >= keys.end)
        return {};
    int at = (int)threadIdx.x * 16, key = page * PAGE_TOKENS + at / LINE_BYTES;
    return {(char *)job.a.cache.base + keys.pages[page] * job.a.cache.stride +
                (keys.kv_head * 2 * VALUES_OFFSET<DIM> + at),
            keys.begin - key, keys.end - key};
}

/* Starts the copies of TILES tiles from `first_tile`: of each, KEYS lines from `first_line`. Slots
 * outside the range may hold anything, and 0 x NaN is NaN, so they are loaded as zeros. */
template <int TILES, int KEYS = PAGE_TOKENS>
DEVICE void load_tiles(uint32_t to, const page_source &from, int first_tile, int first_line = 0)
{
    if (!from.first)
        return;
    UNROLL
    for (int i = 0; i < KEYS; i += ATTENTION_THREADS * 16 / LINE_BYTES) {
        int line = first_line + i;
        UNROLL
        for (int tile = 0; tile < TILES; tile++)
            copy_async_or_zero(to + threadIdx.x * 16 + (tile * KEYS + i) * LINE_BYTES,
                               from.first + first_tile * TILE_BYTES +
                                   (tile * TILE + line) * LINE_BYTES,
                               line >= from.begin && line < from.end);
    }
}

/* Each kind of stream has BYTES of shared memory, and a `walk`. That goes from `page` by next(page)
 * to the keys' end. It calls begin() once the first copies have started, and then add(piece, page,
 * await_piece) for each page, with the address of its first piece. await_piece() ends the use of
 * one piece and gives the next, and must be called for all of them. */

/* A stage has a page's keys, and then WIDTH dimensions of its values. Heads of 256 leave room for
 * only one stage, in which the keys arrive while the values are used, and the reverse. */
template <int DIM, int WIDTH, int WANTED_STAGES> struct stage_stream {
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
        load_tiles<(STAGES == 1 ? DIM : DIM + WIDTH) / TILE>(stage_of(turn),
                                                             source_of<DIM>(job, keys, page), 0);
        copy_commit();
    }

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
            uint32_t values = stage_of(turn) + VALUES_OFFSET<DIM>;
            if constexpr (STAGES > 1) {
                load(turn + STAGES - 1, job, keys, ahead);
                add(stage_of(turn), page, [&] { return values; });
            } else {
                load_tiles<WIDTH / TILE>(values, source_of<DIM>(job, keys, page),
                                         (DIM + keys.first_d) / TILE);
                copy_commit();
                add(stage_of(0), page, [&] {
                    copy_wait<0>();
                    __syncthreads(); /* the values have arrived, and every warp has left the keys */
                    load(0, job, keys, ahead);
                    return values;
                });
            }
            turn++, page = next(page), ahead = next(ahead);
        } while (page * PAGE_TOKENS < keys.end);
    }
};

/* A ring of PLACES for pieces, after the queries. While one is used, the others are on their way.
 */
template <int DIM, int WIDTH, int PLACES> struct piece_stream {
    static constexpr int OF_KEYS = DIM / PIECE_DIMS<DIM>, KEYS = PIECE_KEYS<DIM, WIDTH>;
    static constexpr int PIECES = OF_KEYS + PAGE_TOKENS / KEYS,
                         PIECE_BYTES = PIECE_TILES * TILE_BYTES;
    static constexpr int BYTES = queries<DIM>::SHARED_BYTES + PLACES * PIECE_BYTES;
    static_assert(PLACES <= PIECES && KEYS % 16 == 0);

    DEVICE uint32_t place_of(unsigned turn)
    {
        return shared_address(shared_memory()) + queries<DIM>::SHARED_BYTES +
               turn % PLACES * PIECE_BYTES;
    }

    DEVICE void load(int turn, const page_source &from, int first_d, int piece)
    {
        if (piece < OF_KEYS)
            load_tiles<PIECE_TILES>(place_of(turn), from, piece * PIECE_TILES);
        else
            load_tiles<WIDTH / TILE, KEYS>(place_of(turn), from, (DIM + first_d) / TILE,
                                           (piece - OF_KEYS) * KEYS);
        copy_commit();
    }

    template <class Next, class Begin, class Add>
    DEVICE void walk(const attention_job &job, const key_range &keys, int page, Next next,
                     Begin begin, Add add)
    {
        page_source from = source_of<DIM>(job, keys, page);
        UNROLL
        for (int piece = 0; piece < PLACES - 1; piece++)
            load(piece, from, keys.first_d, piece);
        begin();
        int turn = 0;
        do {
            int ahead = PLACES - 1;
            auto await_piece = [&] {
                if (ahead == PIECES)
                    from = source_of<DIM>(job, keys, next(page));
                copy_wait<PLACES - 2>();
                __syncthreads(); /* this piece has arrived, and every warp has left the last */
                load(turn + PLACES - 1, from, keys.first_d, ahead++ % PIECES);
                return place_of(turn++);
            };
            add(await_piece(), page, await_piece);
            page = next(page);
        } while (page * PAGE_TOKENS < keys.end);
    }
};

/* STAGES is 2 or 3, for at most 64 or 96 KiB. */
template <int DIM, int WIDTH, int STAGES>
using page_stream = std::conditional_t<IN_PIECES<DIM>, piece_stream<DIM, WIDTH, 2 * STAGES - 2>,
                                       stage_stream<DIM, WIDTH, STAGES>>;

/* The stream's walk, through every page. */
template <class Stream, class Begin, class Add>
DEVICE void walk_pages(const attention_job &job, const key_range &keys, Begin begin, Add add)
{
    Stream::walk(
        job, keys, keys.begin / PAGE_TOKENS, [](int page) { return page + 1; }, begin, add);
}
