/* Runs a kernel: one cluster of blocks at a time, one fibre a thread. */
#include <cstdio>
#include <cstdlib>
#include <sys/mman.h>

#include "machine.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;
fibre *running;

/* Saves the registers that the x86-64 ABI preserves, and resumes the stack at `to`. */
extern "C" void shim_switch_stacks(void **from, void *to);
asm(".text\n"
    "shim_switch_stacks:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "ret\n");

/* AddressSanitizer has to be told of each switch. These are null without it. */
extern "C" __attribute__((weak)) void __sanitizer_start_switch_fiber(void **, const void *, size_t);
extern "C" __attribute__((weak)) void __sanitizer_finish_switch_fiber(void *, const void **,
                                                                      size_t *);

namespace
{

constexpr unsigned MAX_FIBRES = 2048, MAX_CLUSTER = 4, SAVED_REGISTERS = 6;
constexpr size_t STACK_BYTES = (96 << 10) + 320; /* odd, to spread the stacks over the cache */
constexpr uint64_t LONG_WAIT = 60'000'000'000;

fibre fibres[MAX_FIBRES];
thread_block blocks[MAX_CLUSTER];
const kernel_launch *launch;
int cluster_waiting;
uint64_t progress, clock_now;
bool backwards, crashed;

struct {
    void *pointer;
    const void *base;
    size_t bytes;
} scheduler_stack;

/* Hands the processor to `next`, or to the scheduler if that is null. */
void switch_to(fibre *next)
{
    fibre *self = running;
    void *sanitizer_state = nullptr;
    running = next;
    if (next)
        threadIdx.x = next->index;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&sanitizer_state, next ? next->stack : scheduler_stack.base,
                                       next ? STACK_BYTES : scheduler_stack.bytes);
    shim_switch_stacks(self ? &self->stack_pointer : &scheduler_stack.pointer,
                       next ? next->stack_pointer : scheduler_stack.pointer);
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(sanitizer_state, nullptr, nullptr);
}

/* Goes straight to the warp's next lane where it can: that halves the switches. */
void block_as(decltype(fibre::state) state)
{
    running->state = state;
    bool last = running->index % 32 == (backwards ? 0 : 31);
    fibre *next = last ? nullptr : running + (backwards ? -1 : 1);
    switch_to(next && next->state == fibre::READY ? next : nullptr);
}

void wake(fibre *first, unsigned count, decltype(fibre::state) state)
{
    for (fibre *f = first; f < first + count; f++)
        if (f->state == state)
            f->state = fibre::READY;
}

[[noreturn]] void fibre_main()
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
    for (;;) {
        launch->body();
        require(running->may_read, "a thread ended without waiting for the kernel before");
        require(running->products.items.empty(), "a thread ended with a wgmma under way");
        running->block->threads_left--;
        note_progress();
        block_as(fibre::DONE);
    }
}

void give_stack(fibre *f)
{
    f->stack = (char *)mmap(nullptr, STACK_BYTES + 4096, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(f->stack != MAP_FAILED, "no memory for a stack");
    f->stack += (f - fibres) * 320 % 4096;
    void **top = (void **)(f->stack + STACK_BYTES);
    top[-2] = (void *)fibre_main;
    f->stack_pointer = top - 2 - SAVED_REGISTERS;
}

/* Runs the operation that the whole warp has come to, if it has. */
bool run_warp_operation(fibre *lanes)
{
    int arrived = 0, polling = 0;
    for (int i = 0; i < 32; i++) {
        arrived += lanes[i].state == fibre::AT_WARP;
        polling += lanes[i].state == fibre::POLLING;
    }
    if (!arrived || polling)
        return false;
    for (int i = 0; i < 32; i++)
        require(arrived == 32 && lanes[i].operation == lanes[0].operation,
                "the lanes of a warp diverged at an operation that needs them all");
    lanes[0].operation(lanes);
    wake(lanes, 32, fibre::AT_WARP);
    note_progress();
    return true;
}

void run_warp(fibre *lanes)
{
    blockIdx = lanes->block->index;
    wake(lanes, 32, fibre::POLLING);
    do {
        for (int i = 0; i < 32; i++) {
            fibre *f = lanes + (backwards ? 31 - i : i);
            if (f->state == fibre::READY)
                switch_to(f);
        }
    } while (run_warp_operation(lanes));
}

/* Opens the barriers that every remaining thread has come to. Returns how many threads remain. */
int open_barriers()
{
    int left = 0;
    for (unsigned b = 0; b < launch->cluster; b++) {
        left += blocks[b].threads_left;
        if (blocks[b].threads_waiting && blocks[b].threads_waiting == blocks[b].threads_left) {
            blocks[b].threads_waiting = 0;
            wake(fibres + b * launch->threads, launch->threads, fibre::AT_BLOCK);
        }
    }
    if (cluster_waiting && cluster_waiting == left) {
        cluster_waiting = 0;
        wake(fibres, launch->cluster * launch->threads, fibre::AT_CLUSTER);
    }
    return left;
}

void start_block(unsigned rank, dim3 index)
{
    thread_block *block = &blocks[rank];
    block->index = index;
    block->threads_left = (int)launch->threads;
    block->bulk_copies.clear();
    memset(block->shared, POISON, block->shared_bytes);
    for (unsigned i = 0; i < launch->threads; i++) {
        fibre *f = &fibres[rank * launch->threads + i];
        if (!f->stack)
            give_stack(f);
        f->state = fibre::READY;
        f->block = block;
        f->index = i;
        f->may_read = f->fenced = false;
        f->n_products = 0;
        f->copies.clear();
        f->products.clear();
    }
}

void run_cluster()
{
    unsigned warps = launch->cluster * launch->threads / 32;
    for (int idle_rounds = 0; open_barriers() > 0;) {
        uint64_t before = progress;
        for (unsigned w = 0; w < warps; w++)
            run_warp(fibres + 32 * (backwards ? warps - 1 - w : w));
        idle_rounds = progress == before ? idle_rounds + 1 : 0;
        if (idle_rounds)
            clock_now += LONG_WAIT;
        require(idle_rounds < 3, "every thread is waiting: the kernel would hang");
    }
}

/* The host thread may differ from one kernel to the next, and only a switch reveals its stack. */
void find_scheduler_stack()
{
    void *state = nullptr;
    if (!__sanitizer_start_switch_fiber)
        return;
    __sanitizer_start_switch_fiber(&state, nullptr, 0);
    __sanitizer_finish_switch_fiber(state, &scheduler_stack.base, &scheduler_stack.bytes);
    __sanitizer_start_switch_fiber(&state, scheduler_stack.base, scheduler_stack.bytes);
    __sanitizer_finish_switch_fiber(state, nullptr, nullptr);
}

} // namespace

void crash()
{
    crashed = true;
}

bool run_kernel(const kernel_launch &kernel)
{
    require(kernel.cluster <= MAX_CLUSTER && kernel.cluster * kernel.threads <= MAX_FIBRES &&
                kernel.threads % 32 == 0,
            "the shim has no room for a block or cluster of this shape");
    launch = &kernel;
    crashed = false;
    gridDim = kernel.grid;
    blockDim = dim3(kernel.threads);
    threadIdx = dim3(0, 0, 0);
    find_scheduler_stack();
    for (unsigned b = 0; b < kernel.cluster; b++) {
        blocks[b].shared_bytes = kernel.shared_bytes;
        require(posix_memalign((void **)&blocks[b].shared, 1024, kernel.shared_bytes + 1) == 0,
                "no memory for a block");
    }
    unsigned clusters = gridDim.x / kernel.cluster * gridDim.y * gridDim.z;
    bool last_first = (shim_seen.kernels++ % 2 == 1) != shim.reversed;
    for (unsigned i = 0; i < clusters; i++) {
        unsigned first = (last_first ? clusters - 1 - i : i) * kernel.cluster;
        backwards = last_first != (i % 2 == 1);
        for (unsigned b = 0; b < kernel.cluster; b++)
            start_block(b, dim3(first % gridDim.x + b, first / gridDim.x % gridDim.y,
                                first / gridDim.x / gridDim.y));
        run_cluster();
    }
    for (unsigned b = 0; b < kernel.cluster; b++)
        free(blocks[b].shared);
    return !crashed;
}

void warp_wide(warp_operation operation, void *operands)
{
    running->operation = operation;
    running->operands = operands;
    block_as(fibre::AT_WARP);
}

void poll()
{
    block_as(fibre::POLLING);
}

void note_progress()
{
    progress++;
}

uint64_t nanoseconds()
{
    return clock_now;
}

void __syncthreads(source_line where)
{
    if (is_dropped(where))
        return;
    running->block->threads_waiting++;
    note_progress();
    block_as(fibre::AT_BLOCK);
}

void cluster_sync(source_line where)
{
    if (is_dropped(where))
        return;
    cluster_waiting++;
    note_progress();
    block_as(fibre::AT_CLUSTER);
}

thread_block *cluster_block(int rank)
{
    require(rank >= 0 && (unsigned)rank < launch->cluster, "the cluster has no block of that rank");
    require(blocks[rank].threads_left > 0, "a block that has ended was reached from its cluster");
    return &blocks[rank];
}

bool is_dropped(source_line where, int arrivals)
{
    int i = 0;
    for (; i < shim_seen.n_waits; i++)
        if (shim_seen.waits[i].line == where.line && shim_seen.waits[i].arrivals == arrivals &&
            (shim_seen.waits[i].file == where.file || !strcmp(shim_seen.waits[i].file, where.file)))
            return i == shim.dropped_wait;
    require(i < SHIM_MAX_WAITS, "too many waits to keep track of");
    shim_seen.waits[shim_seen.n_waits++] = {where.file, where.line, arrivals};
    return false;
}

void broken(const char *what)
{
    fprintf(stderr, "SIMT shim: %s (block %u,%u,%u, thread %u)\n", what, blockIdx.x, blockIdx.y,
            blockIdx.z, threadIdx.x);
    _Exit(SHIM_EXIT);
}
