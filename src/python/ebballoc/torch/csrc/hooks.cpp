#include "hooks.h"

#include "device.h"

#include <ebballoc/torch.h>

#include <cstring>
#include <dlfcn.h>

namespace ebballoc
{
namespace
{

constexpr const char *kTorchCuda = "libtorch_cuda.so";

Device *(*find_device)(c10::DeviceIndex index) = nullptr;

// These calls come from destructors too, so they must not throw.
void warn_unless_followed(ebb_status status)
{
    if (status == EBB_OK)
        return;
    TORCH_WARN_ONCE("ebballoc: a stream could not be followed: ", ebb_last_error());
}

// PyTorch's own streams, which it makes all at once and never destroys.
cudaError_t create_stream(cudaStream_t *stream, unsigned flags, int priority)
{
    int device = 0;
    cudaError_t error = cudaStreamCreateWithPriority(stream, flags, priority);

    if (error == cudaSuccess && cudaGetDevice(&device) == cudaSuccess)
        warn_unless_followed(ebb_watch_stream(device, *stream));
    return error;
}

// The external streams that are current on one thread. Only so long are they known to exist.
class ExternalStreams
{
public:
    ~ExternalStreams()
    {
        for (cudaStream_t stream : entered_)
            if (stream)
                ebb_abandon_stream(stream);
    }

    void switch_to(c10::cuda::CUDAStream next)
    {
        c10::DeviceIndex device = next.device_index();
        Stream stream = Stream::of(next);
        cudaStream_t &entered = entered_.at(device);

        if (entered == (stream.lasting ? nullptr : stream.handle))
            return;
        // A library that is not hooked may have switched away, and destroyed it.
        if (entered && entered == c10::cuda::getCurrentCUDAStream(device).stream())
            warn_unless_followed(ebb_leave_stream(entered));
        else if (entered)
            ebb_abandon_stream(entered);
        entered = stream.lasting ? nullptr : stream.handle;
        if (entered)
            warn_unless_followed(ebb_enter_stream(device, entered));
    }

private:
    std::array<cudaStream_t, C10_COMPILE_TIME_MAX_GPUS> entered_{};
};

void set_current_stream(c10::cuda::CUDAStream stream)
{
    thread_local ExternalStreams external;

    external.switch_to(stream);
    c10::cuda::setCurrentCUDAStream(stream);
}

template <typename Visit>
void each_open_device(Visit visit)
{
    try {
        for (c10::DeviceIndex index = 0; index < C10_COMPILE_TIME_MAX_GPUS; index++)
            if (Device *device = in_forked_child ? nullptr : find_device(index))
                visit(*device);
    } catch (const std::exception &error) {
        TORCH_WARN("ebballoc: a graph could not be followed: ", error.what());
    }
}

// A capture that outlasts the failed call can still be ended.
void note_failure(cudaStream_t stream)
{
    if (!Stream{stream}.capturing())
        each_open_device([&](Device &device) { device.abandon_route(stream); });
}

cudaError_t begin_capture(cudaStream_t stream, cudaStreamCaptureMode mode)
{
    cudaError_t error = cudaStreamBeginCapture(stream, mode);

    if (error == cudaSuccess)
        each_open_device([&](Device &device) { device.meet_graph(stream); });
    else
        note_failure(stream);
    return error;
}

cudaError_t end_capture(cudaStream_t stream, cudaGraph_t *graph)
{
    Device *home = nullptr;
    Graph met{};

    each_open_device([&](Device &device) {
        if (std::optional<Graph> found = device.meet_graph(stream)) {
            home = &device;
            met = *found;
        }
    });
    cudaError_t error = cudaStreamEndCapture(stream, graph);
    if (error != cudaSuccess)
        note_failure(stream);
    else if (home)
        home->note_graph(*graph, met);
    return error;
}

cudaError_t destroy_graph(cudaGraph_t graph)
{
    each_open_device([&](Device &device) { device.note_graph(graph, std::nullopt); });
    return cudaGraphDestroy(graph);
}

template <typename Function>
void redirect(const char *library, const char *symbol, Function *replacement)
{
    check(ebb_redirect_import(library, symbol, reinterpret_cast<void (*)()>(replacement)));
}

} // namespace

void hook_extensions()
{
    redirect(nullptr, "_ZN3c104cuda20setCurrentCUDAStreamENS0_10CUDAStreamE", set_current_stream);
    redirect(nullptr, "cudaStreamBeginCapture", begin_capture);
    redirect(nullptr, "cudaStreamEndCapture", end_capture);
}

bool is_in_torch_cuda(const void *code)
{
    Dl_info info{};

    return dladdr(code, &info) && std::strstr(info.dli_fname, kTorchCuda);
}

void install_hooks(Device *(*find)(c10::DeviceIndex index))
{
    find_device = find;
    hook_extensions();
    redirect("libc10_cuda.so", "cudaStreamCreateWithPriority", create_stream);
    redirect(kTorchCuda, "cudaGraphDestroy", destroy_graph);
}

} // namespace ebballoc
