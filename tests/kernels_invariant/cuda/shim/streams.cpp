/* The stand-in runtime's streams, events and graphs.
 *
 * Work runs only while the host waits, and no longer. A stream is then picked at random, and runs
 * until it must wait for another. So one may be far ahead of the others, or far behind, unless an
 * event says otherwise. */
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>

#include "streams.h"

namespace
{

/* A queue of work: a stream's own, or a further branch of a graph that it launched. */
struct lane {
    int gpu = 0;
    std::deque<attempt> queue;
    uint64_t finished = 0;
    std::shared_ptr<cudaError_t> error; /* of a kernel: it stays */

    uint64_t end() const
    {
        return finished + queue.size();
    }
};
using lane_ptr = std::shared_ptr<lane>;

/* Work, or else a wait until that many nodes of that branch have run. */
struct node {
    attempt work;
    size_t branch = 0, count = 0;
};

/* How many nodes of each branch are known to have run. */
using knowledge = std::map<size_t, size_t>;

} // namespace

struct shim_graph {
    std::vector<std::vector<node>> branches;
    bool collective = false;
};

struct shim_stream {
    lane_ptr own;
    shim_graph *recording = nullptr;
    size_t branch = 0;
    knowledge known;
};

struct shim_event {
    int gpu = current_gpu;
    lane_ptr on; /* or else it was recorded in `graph`, or never */
    uint64_t after = 0;
    shim_graph *graph = nullptr;
    size_t branch = 0;
    knowledge known;
    bool asked = false;
};

namespace
{

constexpr size_t MOST_QUEUED = 1024;
constexpr int LATE_GRAPH = 3;

struct all_streams {
    std::vector<lane_ptr> lanes;
    std::vector<shim_stream *> streams;
    std::condition_variable_any launched;
    int graphs[MAX_GPUS] = {}, collective_graphs[MAX_GPUS] = {};
    uint64_t random = 1;
};

all_streams &all()
{
    static auto *one = new all_streams;
    return *one;
}

lane_ptr add_lane(int gpu, const std::shared_ptr<cudaError_t> &error)
{
    all().lanes.push_back(std::make_shared<lane>());
    all().lanes.back()->gpu = gpu;
    all().lanes.back()->error = error;
    return all().lanes.back();
}

attempt wait_for(const lane_ptr &other, uint64_t count)
{
    return [=](cudaError_t &) { return other->finished >= count; };
}

/* Returns whether anything ran. */
bool run_lane(lane &l, uint64_t count)
{
    uint64_t before = l.finished;
    for (; l.finished < count; l.finished++, l.queue.pop_front()) {
        open_memory(current_gpu = l.gpu);
        if (*l.error == cudaSuccess && !l.queue.front()(*l.error))
            break;
    }
    return l.finished > before;
}

/* Returns whether `goal` came that far. */
bool run_until(lane &goal, uint64_t count)
{
    std::vector<lane_ptr> &lanes = all().lanes;
    int callers_gpu = current_gpu;
    fenv_t host;
    fegetenv(&host);
    fesetenv(FE_DFL_ENV);
    for (bool ran = true; ran && goal.finished < count;) {
        all().random = all().random * 6364136223846793005u + 1442695040888963407u;
        size_t first = all().random >> 33;
        ran = false;
        for (size_t i = 0; !ran && i < lanes.size(); i++) {
            lane &l = *lanes[(first + i) % lanes.size()];
            ran = run_lane(l, &l == &goal ? count : l.end());
        }
    }
    fesetenv(&host);
    open_memory(-1);
    current_gpu = callers_gpu;
    auto unused = [](const lane_ptr &l) { return l.use_count() == 1 && l->queue.empty(); };
    lanes.erase(std::remove_if(lanes.begin(), lanes.end(), unused), lanes.end());
    return goal.finished >= count;
}

cudaError_t block_until(lane &goal, uint64_t count)
{
    require(run_until(goal, count), "the host waits for work that can never end");
    return *goal.error;
}

/* A real launch blocks while the stream's queue is full. */
cudaError_t push(const lane_ptr &l, const attempt &work)
{
    if (shim.gpus > 1 && l->queue.size() >= MOST_QUEUED)
        block_until(*l, l->finished + 1);
    l->queue.push_back(work);
    return *l->error;
}

/* One node stands for the whole graph in the launching stream's queue. */
void queue_graph(const shim_graph &graph, const lane_ptr &stream, const attempt &half_way)
{
    std::vector<lane_ptr> lanes(graph.branches.size());
    for (lane_ptr &l : lanes)
        l = add_lane(stream->gpu, stream->error);
    for (size_t i = 0; i < lanes.size(); i++) {
        lanes[i]->queue.push_back(wait_for(stream, stream->end()));
        for (const node &n : graph.branches[i])
            lanes[i]->queue.push_back(n.work ? n.work : wait_for(lanes[n.branch], 1 + n.count));
    }
    if (half_way)
        lanes[0]->queue[lanes[0]->queue.size() / 2] = half_way;
    stream->queue.push_back(wait_for(lanes[0], lanes[0]->end()));
}

attempt fault_in_graph(int number)
{
    if (has_fault("graph") || (number == LATE_GRAPH && has_fault("late-crash")))
        return [](cudaError_t &error) { return (error = cudaErrorIllegalAddress) != cudaSuccess; };
    if (number == LATE_GRAPH && has_fault("late-hang"))
        return [](cudaError_t &) { return false; };
    return {};
}

/* As NCCL's manual says may happen. */
void await_another_launch(int gpu)
{
    int mine = ++all().collective_graphs[gpu];
    all().launched.notify_all();
    auto joined = [=] {
        for (int other = 0; other < shim.gpus; other++)
            if (other != gpu && all().collective_graphs[other] >= mine)
                return true;
        return false;
    };
    require(
        all().launched.wait_for(shim_lock(), std::chrono::seconds(20), joined),
        "a graph with NCCL's work blocks in its launch, and no other thread launches the others");
}

} // namespace

int gpu_of(cudaStream_t stream)
{
    return stream->own->gpu;
}

bool is_recording(cudaStream_t stream)
{
    return stream->recording;
}

int graphs_launched_on(int gpu)
{
    return all().graphs[gpu];
}

cudaError_t enqueue(cudaStream_t stream, const attempt &work, bool collective)
{
    locked one_at_a_time;
    if (!stream->recording)
        return push(stream->own, work);
    stream->recording->branches[stream->branch].push_back({work});
    stream->recording->collective |= collective;
    stream->known[stream->branch] = stream->recording->branches[stream->branch].size();
    return *stream->own->error;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned /* flags */)
{
    locked one_at_a_time;
    *out = new shim_stream;
    (*out)->own = add_lane(current_gpu, std::make_shared<cudaError_t>(cudaSuccess));
    all().streams.push_back(*out);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    locked one_at_a_time;
    return stream->recording ? cudaErrorStreamCaptureUnsupported
                             : block_until(*stream->own, stream->own->end());
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    locked one_at_a_time;
    if (stream->recording)
        return cudaErrorStreamCaptureUnsupported;
    return run_until(*stream->own, stream->own->end()) ? *stream->own->error : cudaErrorNotReady;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    locked one_at_a_time;
    if (!stream->own->queue.empty()) /* its memory may be gone */
        *stream->own->error = cudaErrorInvalidResourceHandle;
    all().streams.erase(std::find(all().streams.begin(), all().streams.end(), stream));
    delete stream;
    return cudaSuccess;
}

/* Waiting for an event of a graph that is being recorded makes the stream a branch of it. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /* flags */)
{
    locked one_at_a_time;
    if (event->graph && !stream->recording) {
        stream->recording = event->graph;
        stream->branch = event->graph->branches.size();
        stream->known = {};
        event->graph->branches.emplace_back();
    }
    if (event->graph != stream->recording)
        return cudaErrorStreamCaptureIsolation;
    if (!event->graph)
        return event->on ? push(stream->own, wait_for(event->on, event->after)) : cudaSuccess;
    event->graph->branches[stream->branch].push_back({{}, event->branch, event->after});
    for (auto [branch, count] : event->known)
        stream->known[branch] = max(stream->known[branch], count);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned /* flags */)
{
    *out = new shim_event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    locked one_at_a_time;
    shim_graph *graph = stream->recording;
    if (event->gpu != gpu_of(stream))
        return cudaErrorInvalidResourceHandle;
    if (graph)
        *event = {event->gpu, nullptr,        graph->branches[stream->branch].size(),
                  graph,      stream->branch, stream->known};
    else
        *event = {event->gpu, stream->own, stream->own->end(), nullptr, 0, {}};
    return *stream->own->error;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    locked one_at_a_time;
    if (event->graph)
        return cudaErrorStreamCaptureUnsupported;
    return event->on ? block_until(*event->on, event->after) : cudaSuccess;
}

/* The first time of asking is always too soon. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    locked one_at_a_time;
    if (!event->on)
        return event->graph ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
    bool came = event->asked && run_until(*event->on, event->after);
    event->asked = true;
    return came ? *event->on->error : cudaErrorNotReady;
}

/* The shim has no speed. */
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    locked one_at_a_time;
    *milliseconds = 0;
    return start->on && end->on && end->after <= end->on->finished ? cudaSuccess
                                                                   : cudaErrorInvalidValue;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    locked one_at_a_time;
    delete event;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int /* mode */)
{
    locked one_at_a_time;
    if (stream->recording)
        return cudaErrorStreamCaptureUnsupported;
    stream->recording = new shim_graph;
    stream->recording->branches.emplace_back();
    stream->branch = 0;
    stream->known = {};
    return cudaSuccess;
}

/* The first branch must have waited for all the work of the others. */
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out)
{
    locked one_at_a_time;
    shim_graph *graph = stream->recording;
    *out = nullptr;
    if (!graph || stream->branch)
        return cudaErrorInvalidValue;
    bool joined = true;
    for (shim_stream *s : all().streams)
        if (s->recording == graph) {
            joined &= stream->known[s->branch] >= s->known[s->branch];
            s->recording = nullptr;
        }
    if (joined)
        *out = graph;
    else
        delete graph;
    return joined ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *out, cudaGraph_t graph,
                                 unsigned long long /* flags */)
{
    locked one_at_a_time;
    *out = new shim_graph(*graph);
    shim_seen.graphs_recorded++;
    shim_seen.graphs_alive++;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t program, cudaStream_t stream)
{
    locked one_at_a_time;
    if (gpu_of(stream) != current_gpu)
        return cudaErrorInvalidResourceHandle;
    if (program->collective)
        await_another_launch(current_gpu);
    shim_seen.graphs_launched++;
    queue_graph(*program, stream->own, fault_in_graph(++all().graphs[current_gpu]));
    return *stream->own->error;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    locked one_at_a_time;
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t program)
{
    locked one_at_a_time;
    shim_seen.graphs_alive--;
    return cudaGraphDestroy(program);
}
