// The part of the CUDA 12.0 driver API that we call, declared here so that the build needs no
// toolkit. tests/cuda/driver.cc implements it against NVIDIA's own header.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ffi/cuda/library.h"

namespace metalqr::cuda {

using Context = struct ContextTag*;
using Function = struct FunctionTag*;
using Graph = struct GraphTag*;
using GraphExec = struct GraphExecTag*;
using GraphNode = struct GraphNodeTag*;
using Module = struct ModuleTag*;
using UserObject = struct UserObjectTag*;
using Stream = void*;

enum DeviceAttribute : int {
  kMaxThreadsPerBlock = 1,
  kMultiprocessorCount = 16,
  kComputeCapabilityMajor = 75,
  kComputeCapabilityMinor = 76,
  kMaxSharedMemoryPerBlockOptIn = 97,
};
enum FunctionAttribute : int { kMaxDynamicSharedSizeBytes = 8 };
enum CaptureStatus : int { kNotCapturing = 0 };
enum CaptureMode : int { kRelaxedCapture = 2 };
inline constexpr unsigned kNoDestructorSync = 1, kMoveUserObject = 1, kNonBlockingStream = 1;

// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNode {
  Function function;
  unsigned grid[3], block[3], shared_bytes;
  void** arguments;
  void** extra = nullptr;
  void* kernel = nullptr;
  Context context = nullptr;
};

// CUgraphExecUpdateResultInfo
struct UpdateResult {
  int result;
  GraphNode nodes[2];
};

// Throws std::runtime_error, with the driver's words for `status`.
[[noreturn]] void throw_driver_error(const char* function, int status);

// A function of the driver. Calling it throws if it fails.
template <typename... Arguments>
struct Checked {
  Checked(const Library& library, const char* name) : name(name), unchecked(library[name]) {}

  void operator()(Arguments... arguments) const {
    if (const int status = unchecked(arguments...)) throw_driver_error(name, status);
  }

  const char* name;
  int (*unchecked)(Arguments...);
};

struct Driver {
  Library library{"libcuda.so.1"};

  Checked<unsigned> init{library, "cuInit"};
  Checked<int*> version{library, "cuDriverGetVersion"};
  Checked<int*, int> device{library, "cuDeviceGet"};
  Checked<char*, int, int> device_name{library, "cuDeviceGetName"};
  Checked<int*, DeviceAttribute, int> device_attribute{library, "cuDeviceGetAttribute"};
  Checked<Context*> current_context{library, "cuCtxGetCurrent"};
  Checked<Context> set_current_context{library, "cuCtxSetCurrent"};
  Checked<int*> current_device{library, "cuCtxGetDevice"};

  Checked<Module*, const void*> load_module{library, "cuModuleLoadData"};
  Checked<Function*, Module, const char*> module_function{library, "cuModuleGetFunction"};
  Checked<Function, FunctionAttribute, int> set_attribute{library, "cuFuncSetAttribute"};
  Checked<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
          void**, void**>
      launch{library, "cuLaunchKernel"};

  Checked<Graph*, unsigned> create_graph{library, "cuGraphCreate"};
  Checked<Graph> destroy_graph{library, "cuGraphDestroy"};
  Checked<GraphNode*, Graph, const GraphNode*, size_t, const KernelNode*> add_node{
      library, "cuGraphAddKernelNode_v2"};
  Checked<GraphExec*, Graph, unsigned long long> instantiate{library,
                                                             "cuGraphInstantiateWithFlags"};
  Checked<GraphExec, GraphNode, const KernelNode*> update_node{library,
                                                               "cuGraphExecKernelNodeSetParams_v2"};
  Checked<GraphExec, Graph, UpdateResult*> update_exec{library, "cuGraphExecUpdate_v2"};
  Checked<GraphExec, Stream> launch_graph{library, "cuGraphLaunch"};
  Checked<GraphExec> destroy_exec{library, "cuGraphExecDestroy"};

  Checked<Stream*, unsigned> create_stream{library, "cuStreamCreate"};
  Checked<Stream, CaptureMode> begin_capture{library, "cuStreamBeginCapture_v2"};
  Checked<Stream, Graph*> end_capture{library, "cuStreamEndCapture"};
  Checked<Stream, CaptureStatus*> capture_status{library, "cuStreamIsCapturing"};
  Checked<Stream, CaptureStatus*, uint64_t*, Graph*, const GraphNode**, size_t*> capture_info{
      library, "cuStreamGetCaptureInfo_v2"};
  Checked<CaptureMode*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  Checked<UserObject*, void*, void (*)(void*), unsigned, unsigned> create_user_object{
      library, "cuUserObjectCreate"};
  Checked<Graph, UserObject, unsigned, unsigned> retain_user_object{library,
                                                                    "cuGraphRetainUserObject"};

  Checked<char**, size_t> allocate{library, "cuMemAlloc_v2"};
  Checked<char**, size_t, Stream> allocate_async{library, "cuMemAllocAsync"};
  Checked<char*, Stream> free_async{library, "cuMemFreeAsync"};

  Checked<int, const char**> error_text{library, "cuGetErrorString"};
};

// Loads the driver on first use. Throws std::runtime_error if the machine has none.
const Driver& driver();

bool is_capturing(Stream stream);

// While it lives, this thread may make the calls that a capture otherwise forbids.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver().exchange_capture_mode.unchecked(&mode_); }

 private:
  CaptureMode mode_ = kRelaxedCapture;
};

}  // namespace metalqr::cuda
