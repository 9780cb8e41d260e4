/* The stand-in for NCCL. It ends the process where a rule of the manual is broken:
 *
 * - One thread makes the calls of all ranks in one group, with one count, and all or none recorded.
 * - Buffers and streams belong to the rank's GPU, and overlap only as an in-place gather's do.
 * - Ranks meet in the same order, and launch the graphs of the same recording.
 * - Two communicators never have work under way at once.
 * - A communicator is not used once it is aborted or destroyed. It is destroyed only when it is
 *   idle, no graph holds it, and it has no error. */
#include <memory>

#include "streams.h"

extern "C" {
#include "base/device/nccl_library.h"
}

namespace
{

enum : nccl_result { SYSTEM_ERROR = 2, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
constexpr int VERSION = 22809, OLD_VERSION = 21212, LATE_GRAPH = 3;

struct call {
    const char *from;
    char *to;
    size_t bytes;
    nccl_comm comm;
    cudaStream_t stream;
    uint64_t serial;
};

struct clique;

} // namespace

struct ncclComm {
    clique *all = nullptr;
    int rank = 0, gpu = 0;
    enum { AWAY, ARRIVED, SERVED } state = AWAY;
    call waiting = {};
    bool ended = false;
    nccl_result error = NCCL_OK;
    std::shared_ptr<int> holders = std::make_shared<int>(); /* work, queued or in a graph */
};

namespace
{

struct clique {
    std::vector<ncclComm> ranks;
    uint64_t serials = 0;
    int under_way = 0; /* of the work that is not in graphs */
};

std::vector<std::unique_ptr<clique>> &cliques()
{
    static auto *all = new std::vector<std::unique_ptr<clique>>;
    return *all;
}

thread_local int depth;
thread_local std::vector<call> grouped;

void serve(clique &all)
{
    std::vector<char> whole;
    for (const ncclComm &c : all.ranks) {
        require(c.waiting.serial == all.ranks[0].waiting.serial, "ranks met in different gathers");
        open_memory(c.gpu);
        whole.insert(whole.end(), c.waiting.from, c.waiting.from + c.waiting.bytes);
    }
    for (ncclComm &c : all.ranks) {
        if (c.gpu == shim.gpus - 1 && machine_has("nccl-flip"))
            whole[0] ^= 1;
        open_memory(c.gpu);
        memcpy(c.waiting.to, whole.data(), whole.size());
        c.state = ncclComm::SERVED;
    }
    shim_seen.all_gathers++;
}

bool meet(const call &mine)
{
    ncclComm &c = *mine.comm;
    if (c.ended)
        return true;
    bool late = graphs_launched_on(c.gpu) >= LATE_GRAPH;
    if (late && has_fault("nccl-lost"))
        c.error = REMOTE_ERROR;
    if (c.error || (late && has_fault("nccl-stuck")))
        return false;
    if (c.state == ncclComm::AWAY) {
        c.state = ncclComm::ARRIVED;
        c.waiting = mine;
        auto is_there = [](const ncclComm &other) { return other.state == ncclComm::ARRIVED; };
        if (std::all_of(c.all->ranks.begin(), c.all->ranks.end(), is_there))
            serve(*c.all);
    }
    if (c.state != ncclComm::SERVED)
        return false;
    c.state = ncclComm::AWAY;
    return true;
}

nccl_result all_gather(const void *from, void *to, size_t count, nccl_type type, nccl_comm comm,
                       cudaStream_t stream)
{
    locked one_at_a_time;
    const char *in = (const char *)from, *out = (const char *)to;
    size_t whole = count * comm->all->ranks.size();
    require(depth > 0, "one thread drives several ranks, but not in a group call");
    require(!comm->ended && type == NCCL_BYTES,
            "a gather on an ended communicator, or not of bytes");
    require(gpu_of(stream) == comm->gpu && gpu_that_has(from, count) == comm->gpu &&
                gpu_that_has(to, whole) == comm->gpu,
            "a gather's stream or buffer is not its rank's");
    require(in == out + comm->rank * count || in + count <= out || in >= out + whole,
            "a gather's buffers overlap, and it is not in place");
    grouped.push_back({in, (char *)to, count, comm, stream, 0});
    return NCCL_OK;
}

nccl_result group_start()
{
    depth++;
    return NCCL_OK;
}

nccl_result group_end()
{
    locked one_at_a_time;
    require(depth > 0, "a group call ends that never started");
    if (--depth || grouped.empty())
        return NCCL_OK;
    clique &all = *grouped[0].comm->all;
    for (const auto &other : cliques())
        require(other.get() == &all || !other->under_way || other->ranks[0].ended,
                "two communicators have work under way at once");
    require(grouped.size() == all.ranks.size(), "a group call lacks a rank");
    bool recorded = is_recording(grouped[0].stream);
    all.serials++;
    for (call &c : grouped) {
        require(c.comm == &all.ranks[&c - grouped.data()] && c.bytes == grouped[0].bytes &&
                    is_recording(c.stream) == recorded,
                "the ranks of a gather disagree");
        c.serial = all.serials;
        all.under_way += !recorded;
        auto work = [c, recorded, held = c.comm->holders](cudaError_t &) {
            bool done = meet(c);
            c.comm->all->under_way -= done && !recorded;
            return done;
        };
        enqueue(c.stream, work, true);
    }
    grouped.clear();
    return NCCL_OK;
}

nccl_result init_all(nccl_comm *comms, int n, const int *gpus)
{
    locked one_at_a_time;
    if (machine_has("nccl-init"))
        return SYSTEM_ERROR;
    for (int i = 0; i < n; i++)
        if (std::count(gpus, gpus + n, gpus[i]) > 1)
            return INVALID_USAGE;
    cliques().push_back(std::make_unique<clique>());
    clique &all = *cliques().back();
    all.ranks.resize(n);
    for (int i = 0; i < n; i++) {
        comms[i] = &all.ranks[i];
        comms[i]->all = &all;
        comms[i]->rank = i;
        comms[i]->gpu = gpus[i];
    }
    shim_seen.comms_alive += n;
    return NCCL_OK;
}

nccl_result abort_comm(nccl_comm comm)
{
    locked one_at_a_time;
    require(!comm->ended, "a communicator is ended twice");
    comm->ended = true;
    shim_seen.comms_alive--;
    return NCCL_OK;
}

nccl_result destroy_comm(nccl_comm comm)
{
    locked one_at_a_time;
    require(comm->holders.use_count() == 1 && !comm->error,
            "destroying a communicator blocks while it has work, a graph or an error");
    return abort_comm(comm);
}

nccl_result async_error(nccl_comm comm, nccl_result *error)
{
    locked one_at_a_time;
    require(!comm->ended, "asking an ended communicator for its error");
    *error = comm->error;
    return NCCL_OK;
}

nccl_result get_version(int *version)
{
    *version = machine_has("old-nccl") ? OLD_VERSION : VERSION;
    return NCCL_OK;
}

const char *error_string(nccl_result result)
{
    return result == SYSTEM_ERROR   ? "unhandled system error"
           : result == REMOTE_ERROR ? "remote process exited or there was a network error"
                                    : "invalid usage";
}

const char *last_error(nccl_comm /* comm */)
{
    return machine_has("nccl-init") ? "no room in /dev/shm" : "";
}

nccl_library stand_in = {get_version, error_string, last_error,  init_all,  async_error,
                         abort_comm,  destroy_comm, group_start, group_end, all_gather,
                         ""};

} // namespace

/* The shim's build of nccl_library.c calls these in place of the loader's. */
extern "C" void *shim_dlopen(const char * /* path */, int /* flags */)
{
    return machine_has("no-nccl") ? nullptr : &stand_in;
}

extern "C" const char *shim_dlerror()
{
    return "libnccl.so.2: cannot open shared object file";
}

extern "C" void *shim_dlsym(void * /* library */, const char *name)
{
#define OFFER(call)                                                                                \
    if (strcmp(name, "nccl" #call) == 0)                                                           \
    return (void *)stand_in.call
    OFFER(GetVersion);
    OFFER(GetErrorString);
    OFFER(GetLastError);
    OFFER(CommInitAll);
    OFFER(CommGetAsyncError);
    OFFER(CommAbort);
    OFFER(CommDestroy);
    OFFER(GroupStart);
    OFFER(GroupEnd);
    OFFER(AllGather);
    return nullptr;
}
