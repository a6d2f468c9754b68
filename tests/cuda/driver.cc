// A stand-in for libcuda.so.1, typed by NVIDIA's own header. It runs nothing: it refuses what the
// real driver refuses, and logs each launch as a line of JSON. Pointers need not be real.

#include <cuda.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "shaders/params.h"

struct CUctx_st {
  int capability, shared_bytes;
};
struct CUmod_st {
  CUcontext context;
  size_t image;  // a hash of its first kilobyte, which holds the sizes of all its parts
};
struct CUfunc_st {
  CUmod_st module;
  unsigned shared_bytes = 48 << 10;
};
struct CUgraphNode_st {
  size_t index;
};
struct CUuserObject_st {
  void* pointer;
  CUhostFn destroy;
};
struct CUgraph_st {
  std::vector<std::string> launches;
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
  std::vector<CUuserObject> owned;
};
struct CUgraphExec_st {
  std::vector<std::string> launches;
};
struct CUstream_st {
  CUgraph capture = nullptr;
  bool created = false;  // by the package, and not by XLA
};

namespace {

std::recursive_mutex mutex;
std::string log_text, failing;
CUctx_st first_gpu = {90, 227 << 10};
CUdeviceptr next_address = 1ull << 60;
thread_local CUcontext current = nullptr;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local CUstream_st stream_of_thread;

void log(const std::string& name, const std::string& fields = "") {
  log_text += "{\"call\": \"" + name + "\"" + fields + "}\n";
}

// Runs the body of a driver function, which says whether its arguments were valid.
CUresult call(const char* name, const std::function<bool()>& body) {
  const std::lock_guard lock(mutex);
  if (failing == name) return CUDA_ERROR_OUT_OF_MEMORY;
  return body() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// The fields that describe a launch; empty if it is invalid.
std::string describe(const CUDA_KERNEL_NODE_PARAMS& k) {
  if (k.func->module.context != current || k.gridDimX == 0 || k.gridDimX > INT32_MAX ||
      k.gridDimY * k.gridDimZ * k.blockDimY * k.blockDimZ != 1 || k.blockDimX > 1024 ||
      k.sharedMemBytes > k.func->shared_bytes || k.extra || k.kern || k.ctx) {
    return "";
  }
  const auto& params = *static_cast<const Params*>(k.kernelParams[0]);
  std::ostringstream out;
  out << ", \"image\": " << k.func->module.image << ", \"groups\": " << k.gridDimX
      << ", \"threads\": " << k.blockDimX << ", \"scratch\": " << k.sharedMemBytes
      << ", \"batch\": " << params.batch << ", \"first_group\": " << params.first_group
      << ", \"allowed_scratch\": " << k.func->shared_bytes << ", \"buffers\": [";
  for (int i = 1; i <= kSlots; ++i) {
    out << *static_cast<CUdeviceptr*>(k.kernelParams[i]) << (i < kSlots ? ", " : "]");
  }
  return out.str();
}

bool allocate(const char* name, CUdeviceptr* address, size_t bytes) {
  *address = next_address += 1ull << 40;
  log(name, ", \"bytes\": " + std::to_string(bytes) + ", \"address\": " + std::to_string(*address));
  return current != nullptr;
}

// What a stream of the package captures is logged when its graph is launched.
bool enqueue(CUstream stream, const std::string& launch) {
  if (launch.empty() ||
      (stream != &stream_of_thread && !(stream && stream->created && stream->capture)))
    return false;
  if (stream->created) return stream->capture->launches.push_back(launch), true;
  return log("launch", launch), true;
}

}  // namespace

// What the tests control. Each thread has a stream.
extern "C" {

void standin_new_gpu(int capability, int shared_bytes) {
  current = new CUctx_st{capability, shared_bytes};
}
void standin_fail(const char* function) { failing = function; }
CUcontext standin_gpu() { return current; }
CUstream standin_stream() { return &stream_of_thread; }
void standin_begin_capture() { stream_of_thread.capture = new CUgraph_st; }
CUgraph standin_end_capture() { return std::exchange(stream_of_thread.capture, nullptr); }

// For the stand-in cuBLAS. Without `launch`, the call allocates, which no capture allows.
CUresult standin_library_call(const char* name, CUstream stream, const char* launch) {
  return call(name, [&] {
    if (launch) return enqueue(stream, launch);
    return log(name), current && !stream_of_thread.capture;
  });
}

const char* standin_take_log() {
  static std::string taken;
  return (taken = std::exchange(log_text, "")).c_str();
}

CUresult cuInit(unsigned flags) {
  return call(__func__, [&] { return flags == 0; });
}
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "refused", CUDA_SUCCESS; }

CUresult cuCtxGetDevice(CUdevice* device) {
  return *device = 0, current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  return std::strncpy(name, "Stand-in", length), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const CUctx_st& gpu = current ? *current : first_gpu;
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 114},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.capability / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.capability % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu.shared_bytes}};
  return *value = values.at(attribute), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call(__func__, [&] {
    log("cuModuleLoadData");
    const std::string_view head(static_cast<const char*>(image), 1024);
    *module = new CUmod_st{current, std::hash<std::string_view>()(head)};
    return current && head.substr(1, 3) == "ELF";
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = new CUfunc_st{*module};
  return std::strcmp(name, "metalqr_kernel") ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call(__func__, [&] {
    function->shared_bytes = value;
    return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
           value <= current->shared_bytes;
  });
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void** arguments, void** extra) {
  return call(__func__, [&] {
    return enqueue(stream, describe({f, gx, gy, gz, bx, by, bz, shared, arguments, extra}));
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) { return *graph = new CUgraph_st, CUDA_SUCCESS; }

CUresult cuGraphDestroy(CUgraph graph) {
  for (CUuserObject object : graph->owned) object->destroy(object->pointer);
  return delete graph, CUDA_SUCCESS;
}

// Only a chain is valid, since each dispatch must see what all earlier ones wrote.
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return call(__func__, [&] {
    auto& nodes = graph->nodes;
    if (nodes.empty() ? count != 0 : count != 1 || *after != nodes.back().get()) return false;
    *node = nodes.emplace_back(new CUgraphNode_st{nodes.size()}).get();
    return !graph->launches.emplace_back(describe(*kernel)).empty();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph graph, unsigned long long flags) {
  return call(__func__, [&] {
    log("cuGraphInstantiate");
    *exec = new CUgraphExec_st{graph->launches};
    return flags == 0;
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return call(__func__,
              [&] { return !(exec->launches.at(node->index) = describe(*kernel)).empty(); });
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  return call(__func__, [&] {
    log("cuGraphLaunch");
    for (const std::string& launch : exec->launches) log("launch", launch);
    return stream == &stream_of_thread && !stream->capture;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  return call(__func__, [&] { return log("cuGraphExecDestroy"), delete exec, true; });
}

CUresult cuGraphExecUpdate(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo* result) {
  return call(__func__, [&] {
    *result = {};
    if (exec->launches.size() != graph->launches.size()) return false;
    return exec->launches = graph->launches, true;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  *stream = new CUstream_st{nullptr, true};
  return call(__func__, [&] { return current && flags == CU_STREAM_NON_BLOCKING; });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    if (!stream->created || stream->capture || mode != CU_STREAM_CAPTURE_MODE_RELAXED) return false;
    return stream->capture = new CUgraph_st, true;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = std::exchange(stream->capture, nullptr);
  return call(__func__, [&] { return *graph != nullptr; });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

// The header of CUDA 13 declares this version only for the driver's own build.
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t*,
                                   CUgraph* graph, const CUgraphNode**, size_t*) {
  return *graph = stream->capture, cuStreamIsCapturing(stream, status);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  *object = new CUuserObject_st{pointer, destroy};
  return call(__func__, [&] { return count == 1 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC; });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
  graph->owned.push_back(object);
  return call(__func__, [&] {
    return count == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE &&
           capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;  // has been restored
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call(__func__, [&] {
    return allocate("cuMemAlloc", address, bytes) &&
           (!stream_of_thread.capture || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED);
  });
}

// A graph that allocates cannot be nested in XLA's.
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return call(__func__,
              [&] { return allocate("cuMemAllocAsync", address, bytes) && !stream->capture; });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) {
  return call(__func__, [&] {
    return log("cuMemFreeAsync", ", \"address\": " + std::to_string(address)), true;
  });
}

}  // extern "C"
