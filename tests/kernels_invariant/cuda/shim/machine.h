/* The shim's inside: threads as fibres, and what the instructions' twins need to know of them. */
#pragma once

#include <vector>

#include "cuda_runtime.h"
#include "shim.h"

/* Every byte of memory that nothing has written: a NaN in each format. */
constexpr int POISON = 0xff;

/* Work that has been started, in groups that are waited for oldest first. */
template <class Item> struct work_queue {
    std::vector<Item> items;
    std::vector<size_t> group_sizes;
    size_t uncommitted = 0;

    void add(const Item &item)
    {
        items.push_back(item);
        uncommitted++;
    }
    void commit()
    {
        group_sizes.push_back(uncommitted);
        uncommitted = 0;
    }
    /* Closes all but the last `pending` groups. Returns how many items they held, for `remove`. */
    size_t close_groups(size_t pending)
    {
        size_t count = 0;
        for (; group_sizes.size() > pending; group_sizes.erase(group_sizes.begin()))
            count += group_sizes.front();
        return count;
    }
    void remove(size_t count)
    {
        items.erase(items.begin(), items.begin() + (ptrdiff_t)count);
    }
    void clear()
    {
        items.clear();
        group_sizes.clear();
        uncommitted = 0;
    }
};

struct async_copy {
    char *to;
    const void *from; /* NULL for zeros */
    size_t bytes;
    uint32_t barrier; /* bulk copies only */
};

struct async_product {
    float (*d)[4];
    int fragments;
    uint64_t a, b;
};

struct thread_block {
    dim3 index;
    char *shared;
    size_t shared_bytes;
    int threads_left, threads_waiting;
    std::vector<async_copy> bulk_copies; /* on their way into this block */
};

struct fibre;
using warp_operation = void (*)(fibre *lanes);

struct fibre {
    enum { READY, AT_WARP, AT_BLOCK, AT_CLUSTER, POLLING, DONE } state;
    void *stack_pointer;
    char *stack;
    thread_block *block;
    unsigned index; /* in the block */
    warp_operation operation;
    void *operands;
    bool may_read; /* it has waited for the kernel before */
    bool fenced;   /* for wgmma */
    int n_products;
    work_queue<async_copy> copies;
    work_queue<async_product> products;
};

struct kernel_launch {
    dim3 grid;
    unsigned threads, cluster;
    size_t shared_bytes;
    std::function<void()> body;
};

extern fibre *running;

/* False if the kernel crashed, by calling `crash`. */
bool run_kernel(const kernel_launch &kernel);
void crash();

/* Returns once all 32 lanes have come to the same operation, and it has run, once. */
void warp_wide(warp_operation operation, void *operands);

/* Lets other threads run, until one of them has called note_progress or the clock has jumped. */
void poll();
void note_progress();

/* Block `rank` of the running cluster, which must not have ended. */
thread_block *cluster_block(int rank);

/* Checks bounds and alignment. */
char *shared_bytes_at(const thread_block *block, uint32_t address, size_t bytes, size_t alignment);
void check_device_bytes(const void *from, size_t bytes);

/* Notes the wait in shim_seen, and says whether to leave it out. */
bool is_dropped(source_line where, int arrivals = 0);
bool has_fault(const char *name);

/* Ends the process unless `rule` holds. */
[[noreturn]] void broken(const char *what);
inline void require(bool rule, const char *otherwise)
{
    if (!rule)
        broken(otherwise);
}
