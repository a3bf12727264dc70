// Allocates in the body of a conditional node: a capture of its own, inside another.
#include "check.h"

#include <ebballoc/inspect.h>
#include <ebballoc/scope.h>

#include <unistd.h>

namespace
{

constexpr size_t BYTES = 16 << 20;

ebb_pool *pool;

char *take(cudaStream_t stream, ebb_scope *scope)
{
    ebb_request request{sizeof request, BYTES, stream};
    void *block;

    request.scope = scope;
    CHECK(ebb_alloc_with(pool, &request, &block) == EBB_OK);
    return static_cast<char *>(block);
}

// A graph's end reaches the pool on the driver's thread, a moment later.
size_t held_after_trim()
{
    ebb_stats stats{sizeof stats};

    usleep(300000);
    CHECK(ebb_pool_trim(pool) == EBB_OK);
    CHECK(ebb_pool_stats(pool, &stats) == EBB_OK);
    return stats.held_bytes;
}

// Adds a node whose condition always holds, and returns its body.
cudaGraph_t add_if_node(cudaStream_t stream)
{
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    const cudaGraphNode_t *last;
    size_t count;
    cudaGraphNodeParams params{cudaGraphNodeTypeConditional};
    cudaGraphNode_t node;

    CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &last, nullptr, &count) ==
          cudaSuccess);
    CHECK(cudaGraphConditionalHandleCreate(&params.conditional.handle, graph, 1,
                                           cudaGraphCondAssignDefault) == cudaSuccess);
    params.conditional.type = cudaGraphCondTypeIf;
    params.conditional.size = 1;
    CHECK(cudaGraphAddNode(&node, graph, last, nullptr, count, &params) == cudaSuccess);
    CHECK(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1,
                                              cudaStreamSetCaptureDependencies) == cudaSuccess);
    return params.conditional.phGraph_out[0];
}

// The outer graph leaves a 1 in `results`, and the body a 2.
cudaGraphExec_t capture(cudaStream_t outer, cudaStream_t inner, ebb_scope *scope, char *results)
{
    cudaGraph_t graph;
    cudaGraphExec_t exec;

    CHECK(cudaStreamBeginCapture(outer, cudaStreamCaptureModeGlobal) == cudaSuccess);
    char *outside = take(outer, scope);
    CHECK(cudaMemsetAsync(outside, 1, BYTES, outer) == cudaSuccess);

    CHECK(cudaStreamBeginCaptureToGraph(inner, add_if_node(outer), nullptr, nullptr, 0,
                                        cudaStreamCaptureModeGlobal) == cudaSuccess);
    char *inside = take(inner, scope);
    CHECK(cudaMemsetAsync(inside, 2, BYTES, inner) == cudaSuccess);
    CHECK(cudaMemcpyAsync(results + 1, inside, 1, cudaMemcpyDefault, inner) == cudaSuccess);
    CHECK(ebb_free(pool, inside, inner) == EBB_OK);
    CHECK(cudaStreamEndCapture(inner, &graph) == cudaSuccess);

    CHECK(cudaMemcpyAsync(results, outside, 1, cudaMemcpyDefault, outer) == cudaSuccess);
    CHECK(ebb_free(pool, outside, outer) == EBB_OK);
    CHECK(cudaStreamEndCapture(outer, &graph) == cudaSuccess);
    CHECK(cudaGraphInstantiate(&exec, graph) == cudaSuccess);
    CHECK(cudaGraphDestroy(graph) == cudaSuccess);
    return exec;
}

void run(bool shares_a_scope)
{
    ebb_pool_options options{sizeof options, "cuda"};
    ebb_scope_options shared{sizeof shared, EBB_SCOPE_SHARED_BY_GRAPHS};
    ebb_scope *scope = nullptr;
    cudaStream_t streams[2];
    char *results;
    char seen[2];

    CHECK(ebb_pool_create(0, &options, &pool) == EBB_OK);
    CHECK(!shares_a_scope || ebb_scope_create(pool, &shared, &scope) == EBB_OK);
    for (cudaStream_t &stream : streams)
        CHECK(cudaStreamCreate(&stream) == cudaSuccess);
    CHECK(cudaMalloc(&results, sizeof seen) == cudaSuccess);
    CHECK(cudaMemset(results, 0, sizeof seen) == cudaSuccess);

    cudaGraphExec_t exec = capture(streams[0], streams[1], scope, results);
    CHECK(held_after_trim() == 2 * BYTES);
    CHECK(cudaGraphLaunch(exec, streams[0]) == cudaSuccess);
    CHECK(cudaMemcpy(seen, results, sizeof seen, cudaMemcpyDeviceToHost) == cudaSuccess);
    CHECK(seen[0] == 1 && seen[1] == 2);
    CHECK(cudaGraphExecDestroy(exec) == cudaSuccess);
    CHECK(held_after_trim() == 0);
    CHECK(ebb_pool_destroy(pool) == EBB_OK);
}

} // namespace

int main()
{
    run(true);
    run(false);
    return 0;
}
