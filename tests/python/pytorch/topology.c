/* The runtime's calls that read a graph during its capture. A node's handle is its index plus 1. */
#include "emulator/state.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

#if CUDART_VERSION < 13000
#define cudaStreamGetCaptureInfo_with_edges cudaStreamGetCaptureInfo_v3
#define cudaGraphNodeGetDependencies_with_edges cudaGraphNodeGetDependencies_v2
#else
#define cudaStreamGetCaptureInfo_with_edges cudaStreamGetCaptureInfo
#define cudaGraphNodeGetDependencies_with_edges cudaGraphNodeGetDependencies
#endif

static _Thread_local const struct graph *graph_last_asked_for;

static cudaGraphNode_t last_on_branch(size_t branch, size_t end)
{
    while (end && graph_last_asked_for->nodes[end - 1].branch != branch)
        end--;
    return (cudaGraphNode_t)end;
}

cudaError_t cudaStreamGetCaptureInfo_with_edges(cudaStream_t handle,
                                                enum cudaStreamCaptureStatus *status,
                                                unsigned long long *id, cudaGraph_t *graph,
                                                const cudaGraphNode_t **nodes,
                                                const cudaGraphEdgeData **edges, size_t *count)
{
    static const cudaGraphEdgeData ordinary;
    static _Thread_local cudaGraphNode_t last;
    struct stream *stream;

    cudaError_t error = cudaStreamIsCapturing(handle, status);
    if (error || *status != cudaStreamCaptureStatusActive)
        return error;
    ebb_emu_capture_info(handle, (int *)status, (uint64_t *)id, graph, NULL, NULL);
    ebb_emu_lock();
    ebb_emu_stream_find(handle, &stream);
    graph_last_asked_for = stream->capture->graph;
    last = last_on_branch(stream->branch, graph_last_asked_for->node_count);
    ebb_emu_unlock();
    if (nodes)
        *nodes = &last;
    if (edges)
        *edges = &ordinary;
    if (count)
        *count = last != NULL;
    return cudaSuccess;
}

cudaError_t cudaGraphNodeGetDependencies_with_edges(cudaGraphNode_t handle, cudaGraphNode_t *nodes,
                                                    cudaGraphEdgeData *edges, size_t *count)
{
    size_t index = (size_t)handle - 1;
    const struct node *node = &graph_last_asked_for->nodes[index];
    cudaGraphNode_t found[] = {last_on_branch(node->branch, index),
                               node->work.kind == WORK_WAIT ? (cudaGraphNode_t)(node->awaited + 1)
                                                            : NULL};
    bool at_launch = getenv("EBB_TEST_WAITS_END_AT_LAUNCH");
    unsigned char ports[] = {0, at_launch ? cudaGraphKernelNodePortLaunchCompletion : 0};

    *count = 0;
    for (size_t i = 0; i < COUNT_OF(found); i++) {
        if (found[i] && nodes)
            nodes[*count] = found[i];
        if (found[i] && edges)
            edges[*count] = (cudaGraphEdgeData){.from_port = ports[i]};
        *count += found[i] != NULL;
    }
    return cudaSuccess;
}
