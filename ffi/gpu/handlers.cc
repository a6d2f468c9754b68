// The FFI handlers of every GPU backend: CUDA's for platform "CUDA", and Metal's for "cpu".

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>

#include "ffi/call.h"
#include "ffi/cpu/cpu.h"
#include "ffi/cuda/device.h"
#include "ffi/gpu/backends.h"
#include "ffi/gpu/device.h"
#include "ffi/metal/device.h"
#include "ffi/metal/self_test.h"
#include "ffi/targets.h"
#include "ffi/warn.h"

namespace metalqr {
namespace {

namespace ffi = xla::ffi;

// What each kind of call has been turned into, so that only the first call encodes and compiles.
class Executables {
 public:
  // `make()` runs for the first call of its kind, and again after it has thrown.
  template <typename Make>
  std::shared_ptr<Executable> get(const Device& device, const Backend& backend, const Call& call,
                                  const Make& make) {
    const std::shared_ptr<Entry> entry = find(device, backend, call);
    const std::lock_guard lock(entry->mutex);
    if (!entry->executable) entry->executable = make();
    return entry->executable;
  }

 private:
  // Bounds the memory of a process that meets ever new shapes. Their kernels stay compiled.
  static constexpr size_t kCapacity = 1024;

  template <typename Text>
  using Key = std::tuple<int64_t, int64_t, const Device*, const Backend*, Dtype, Mode, bool,
                         int64_t, bool, Text>;

  struct Entry {
    std::mutex mutex;
    std::shared_ptr<Executable> executable;
    uint64_t last_use = 0;
  };

  std::shared_ptr<Entry> find(const Device& device, const Backend& backend, const Call& call) {
    const Problem& p = call.problem;
    const Key<std::string_view> key = {p.rows, p.columns,  &device,      &backend,  p.dtype,
                                       p.mode, p.positive, p.reflectors, p.adjoint, call.plan};
    const std::lock_guard lock(mutex_);
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      if (entries_.size() == kCapacity) {
        entries_.erase(std::min_element(entries_.begin(), entries_.end(), [](auto& a, auto& b) {
          return a.second->last_use < b.second->last_use;
        }));
      }
      found = entries_.emplace(Key<std::string>(key), std::make_shared<Entry>()).first;
    }
    found->second->last_use = ++clock_;
    return found->second;
  }

  std::mutex mutex_;
  std::map<Key<std::string>, std::shared_ptr<Entry>, std::less<>> entries_;
  uint64_t clock_ = 0;
};

// Never destroyed: at exit XLA may still be running, and the driver may be gone.
Executables& executables() {
  static auto* const all = new Executables;
  return *all;
}

std::shared_ptr<Executable> cuda_executable(const Backend& backend, const Call& call) {
  Device& device = cuda::current_device();
  return executables().get(device, backend, call, [&] {
    return device.load(encode(backend, call.problem, Plan(call.plan), device.info().limits));
  });
}

// Stands for a program that Metal has failed, so that no later call compiles and tests it again.
struct Refused final : Executable {
  void run(const Batch&, void*) override { std::rethrow_exception(cause); }
  const std::exception_ptr cause = std::current_exception();
};

std::shared_ptr<Executable> metal_executable(const Backend& backend, const Call& call,
                                             ffi::ThreadPool& pool) {
  Device& device = metal::system_device();
  return executables().get(device, backend, call, [&]() -> std::unique_ptr<Executable> {
    try {
      return metal::load_tested(device, backend, call.problem, Plan(call.plan), &pool);
    } catch (const std::runtime_error&) {
      return std::make_unique<Refused>();
    }
  });
}

// No kernel writes an input, so the CPU can start afresh wherever Metal has stopped.
void run_on_metal_or_cpu(const Backend& backend, const Call& call, ffi::ThreadPool& pool) {
  try {
    metal_executable(backend, call, pool)->run(call.batch, nullptr);
  } catch (const std::exception& cause) {
    if (Plan(call.plan).get("named")) throw;
    warn_once(std::string("using the CPU, because ") + cause.what());
    cpu::run(call.problem, call.batch, &pool);
  }
}

// Completes a binding with a handler that calls `work(call, context...)` unless the batch is empty.
template <typename... Context, typename Binding, typename Work>
ffi::Ffi* bind(Binding binding, const Backend& backend, Work work,
               std::initializer_list<ffi::Traits> traits = {}) {
  const auto handler = [&backend, work](Context... context, ffi::RemainingArgs operands,
                                        ffi::RemainingRets results, ffi::Dictionary attributes) {
    return guarded([&] {
      const Call call = read_call(backend.operation, operands, results, attributes);
      if (call.batch.count > 0) work(call, context...);
    });
  };
  return std::move(binding).RemainingArgs().RemainingRets().Attrs().To(handler, traits).release();
}

// XLA initializes before it captures a CUDA graph, so this is the place to compile.
ffi::Ffi* cuda_initialize(const Backend& backend) {
  return bind(ffi::Ffi::Bind<ffi::ExecutionStage::kInitialize>(), backend,
              [&backend](const Call& call) { cuda_executable(backend, call); });
}

ffi::Ffi* cuda_execute(const Backend& backend) {
  return bind<void*>(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>(), backend,
                     [&backend](const Call& call, void* stream) {
                       cuda_executable(backend, call)->run(call.batch, stream);
                     },
                     {ffi::Traits::kCmdBufferCompatible});
}

ffi::Ffi* metal_execute(const Backend& backend) {
  return bind<ffi::ThreadPool>(ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(), backend,
                               [&backend](const Call& call, ffi::ThreadPool& pool) {
                                 run_on_metal_or_cpu(backend, call, pool);
                               });
}

// XLA takes plain function pointers, so each backend needs a function of its own.
using MakeHandler = ffi::Ffi* (*)(const Backend&);
constexpr size_t kMostBackends = 12;

template <MakeHandler make, size_t index>
XLA_FFI_Error* entry_point(XLA_FFI_CallFrame* frame) {
  static const ffi::Ffi* const handler = make(gpu_backends()[index]);
  return handler->Call(frame);
}

template <MakeHandler make, size_t... indices>
XLA_FFI_Handler* entry_point_of(size_t index, std::index_sequence<indices...>) {
  return std::array{&entry_point<make, indices>...}.at(index);
}

}  // namespace

std::vector<Target> gpu_targets() {
  constexpr std::make_index_sequence<kMostBackends> kIndices;
  std::vector<Target> targets;
  for (size_t i = 0; i < gpu_backends().size(); ++i) {
    const std::string name = "metalqr_" + std::string(gpu_backends()[i].name);
    targets.push_back({name,
                       "CUDA",
                       {{"initialize", entry_point_of<cuda_initialize>(i, kIndices)},
                        {"execute", entry_point_of<cuda_execute>(i, kIndices)}}});
    targets.push_back({name, "cpu", {{"execute", entry_point_of<metal_execute>(i, kIndices)}}});
  }
  return targets;
}

}  // namespace metalqr
