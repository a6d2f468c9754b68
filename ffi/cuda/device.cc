#include "ffi/cuda/device.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "ffi/cuda/blas.h"
#include "ffi/cuda/compiler.h"
#include "ffi/cuda/driver.h"
#include "ffi/cuda/executable.h"
#include "ffi/cuda/settings.h"
#include "ffi/gpu/kernel_cache.h"
#include "ffi/gpu/shader_source.h"
#include "ffi/warn.h"

namespace metalqr::cuda {
namespace {

constexpr int kMostRegisters = 255;

int attribute(int gpu, DeviceAttribute which) {
  int value;
  driver().device_attribute(&value, which, gpu);
  return value;
}

DeviceInfo describe(int gpu) {
  char name[256];
  driver().device_name(name, sizeof name, gpu);
  Limits limits = {attribute(gpu, kMaxSharedMemoryPerBlockOptIn),
                   attribute(gpu, kMaxThreadsPerBlock), kMostRegisters};
  if (const std::optional<Limits>& ceiling = settings().ceiling) {
    limits = {std::min(limits.scratch_bytes, ceiling->scratch_bytes),
              std::min(limits.threads, ceiling->threads),
              std::min(limits.registers, ceiling->registers)};
  }
  return {name, attribute(gpu, kMultiprocessorCount), limits};
}

int capability_of(int gpu) {
  return 10 * attribute(gpu, kComputeCapabilityMajor) + attribute(gpu, kComputeCapabilityMinor);
}

int first_gpu() {
  driver().init(0);
  int gpu;
  driver().device(&gpu, 0);
  return gpu;
}

int newest_cuda_major() {
  int version;  // 1000 * major + 10 * minor
  driver().version(&version);
  return version / 1000;
}

const Compiler& compiler() {
  static const auto* const loaded = new Compiler(newest_cuda_major());
  return *loaded;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(Context context, int gpu)
      : context_(context),
        info_(describe(gpu)),
        capability_(capability_of(gpu)),
        most_scratch_(attribute(gpu, kMaxSharedMemoryPerBlockOptIn)) {}

  const DeviceInfo& info() const override { return info_; }

  std::unique_ptr<Executable> load(Program program) override {
    fit(program, info_.limits);
    Blas* blas = nullptr;
    Program own;  // the dispatches that run their kernels
    for (Dispatch& dispatch : program.dispatches) {
      dispatch.suits_library =
          dispatch.suits_library && Blas::takes(dispatch.params) && (blas = load_blas());
      if (!dispatch.suits_library) own.dispatches.push_back(dispatch);
    }
    auto functions = kernels_.get(own, [&](const Kernel& kernel) { return compile(kernel); });
    return make_executable(std::move(program), std::move(functions), blas, workspaces_);
  }

 private:
  // Null if the machine has no cuBLAS.
  Blas* load_blas() {
    const std::lock_guard lock(blas_mutex_);
    if (!std::exchange(sought_cublas_, true)) {
      try {
        cublas_ = load_first("cuBLAS", settings().cublas, newest_cuda_major());
      } catch (const std::runtime_error& cause) {
        warn_once(std::string("large products will be slower: ") + cause.what());
      }
    }
    if (cublas_ && !blas_) blas_.emplace(*cublas_);
    return blas_ ? &*blas_ : nullptr;
  }

  Function compile(const Kernel& kernel) const {
    const std::string cubin = compiler().cached_cubin(kernel, capability_);
    driver().set_current_context(context_);  // this thread is the kernel cache's own
    Module module;
    driver().load_module(&module, cubin.data());
    Function function;
    driver().module_function(&function, module, kEntryPoint);
    // Only a permission, needed above 48 KB. A launch takes what it asks for.
    driver().set_attribute(function, kMaxDynamicSharedSizeBytes, most_scratch_);
    return function;
  }

  const Context context_;
  const DeviceInfo info_;
  const int capability_, most_scratch_;
  KernelCache<Function> kernels_;
  Workspaces workspaces_;
  std::mutex blas_mutex_;
  bool sought_cublas_ = false;
  std::optional<Library> cublas_;
  std::optional<Blas> blas_;
};

}  // namespace

Device& current_device() {
  // XLA keeps a GPU's context for the life of the process, and so do we.
  static auto* const mutex = new std::mutex;
  static auto* const devices = new std::map<Context, CudaDevice>;
  Context context;
  driver().current_context(&context);
  const std::lock_guard lock(*mutex);
  auto found = devices->find(context);
  if (found == devices->end()) {
    int gpu;
    driver().current_device(&gpu);
    found = devices->try_emplace(context, context, gpu).first;
  }
  return found->second;
}

DeviceInfo describe_first_gpu() { return describe(first_gpu()); }

void compile_ahead(const Program& program) {
  static auto* const done = new KernelCache<bool>;
  const int capability = capability_of(first_gpu());
  Program own;
  std::copy_if(program.dispatches.begin(), program.dispatches.end(),
               std::back_inserter(own.dispatches), [](auto& d) { return !d.suits_library; });
  done->get(own, [&](const Kernel& kernel) {
    return !compiler().cached_cubin(kernel, capability).empty();
  });
}

}  // namespace metalqr::cuda
