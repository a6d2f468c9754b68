// The only file that calls Metal.

#include "ffi/metal/device.h"

#define METALCPP_SYMBOL_VISIBILITY_HIDDEN  // MLX, in the same process, has its own metal-cpp
#define MTL_PRIVATE_IMPLEMENTATION
#define NS_PRIVATE_IMPLEMENTATION
#include <unistd.h>

#include <Metal/Metal.hpp>
#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "ffi/gpu/kernel_cache.h"
#include "ffi/gpu/shader_source.h"
#include "ffi/metal/schedule.h"

namespace metalqr::metal {
namespace {

// Kernels count on this alignment of a buffer, and Metal on it for the length of scratch memory.
constexpr size_t kAlignment = 16;

// A larger workspace goes back to the system after its call.
constexpr size_t kLargestKeptWorkspace = 256 << 20;

// For what a method gives whose name starts with alloc, new or copy. All else is autoreleased.
struct Release {
  void operator()(NS::Object* object) const { object->release(); }
};
template <typename T>
using Owned = std::unique_ptr<T, Release>;

Owned<NS::AutoreleasePool> autorelease_pool() {
  return Owned<NS::AutoreleasePool>(NS::AutoreleasePool::alloc()->init());
}

NS::String* ns_string(const char* text) { return NS::String::string(text, NS::UTF8StringEncoding); }

std::string reason(const NS::Error* error) {
  return error ? error->localizedDescription()->utf8String() : "Metal gave no reason";
}

template <typename T>
T* present(T* object, const char* what) {
  if (!object) throw std::runtime_error(std::string("Metal could not make ") + what);
  return object;
}

using Pipeline = MTL::ComputePipelineState*;  // never released

// Where kernels find the memory of a slot.
struct Binding {
  Owned<MTL::Buffer> buffer;  // null for an unused slot
  size_t offset = 0;
  bool is_copy = false;
};
using Bindings = std::array<Binding, kSlots>;

class MetalDevice final : public Device {
 public:
  explicit MetalDevice(MTL::Device* device)
      : device_(device->retain()),
        queue_(present(device->newCommandQueue(), "a command queue")),
        placeholder_(allocate(kAlignment, MTL::ResourceStorageModePrivate)) {
    const std::string name = device->name()->utf8String();
    info_ = {name, cores_by_name(name), kLimits};
    info_.limits.scratch_bytes =
        std::min<NS::UInteger>(kLimits.scratch_bytes, device->maxThreadgroupMemoryLength());
  }

  const DeviceInfo& info() const override { return info_; }

  std::unique_ptr<Executable> load(Program program) override {
    fit(program, info_.limits);
    auto pipelines = kernels_.get(program, [&](const Kernel& kernel) { return compile(kernel); });
    return std::make_unique<Loaded>(*this, std::move(program), std::move(pipelines));
  }

 private:
  struct Loaded final : Executable {
    Loaded(MetalDevice& device, Program program, std::vector<Pipeline> pipelines)
        : device(device), program(std::move(program)), pipelines(std::move(pipelines)) {}

    void run(const Batch& batch, void*) override { device.run(*this, batch); }

    MetalDevice& device;
    const Program program;
    const std::vector<Pipeline> pipelines;  // of each dispatch
  };

  Pipeline compile(const Kernel& kernel) const {
    const auto pool = autorelease_pool();
    const auto failure = [&](const std::string& text) {
      return std::runtime_error("the Metal kernel " + kernel.function + " " + text);
    };
    const Owned<MTL::CompileOptions> options(MTL::CompileOptions::alloc()->init());
    options->setLanguageVersion(MTL::LanguageVersion3_1);  // that of macOS 14
    options->setFastMathEnabled(false);  // from macOS 15 on: safe math, and precise functions

    NS::Error* error = nullptr;
    NS::String* source = ns_string(shader_source(kernel, "metal").c_str());
    const Owned<MTL::Library> library(device_->newLibrary(source, options.get(), &error));
    if (!library) throw failure("did not compile: " + reason(error));
    const Owned<MTL::Function> function(library->newFunction(ns_string(kEntryPoint)));
    if (!function) throw failure("has no entry point");
    error = nullptr;  // it may hold the compiler's warnings
    Owned<MTL::ComputePipelineState> pipeline(
        device_->newComputePipelineState(function.get(), &error));
    if (!pipeline) throw failure("gave no pipeline: " + reason(error));

    // Metal drops a dispatch with too many threads, and reports nothing.
    if (const int most = pipeline->maxTotalThreadsPerThreadgroup(); most < kernel.threads) {
      throw failure("needs " + std::to_string(kernel.threads) + " threads, and may have " +
                    std::to_string(most));
    }
    if (pipeline->threadExecutionWidth() != 32) throw failure("needs SIMD-groups of 32 threads");
    return pipeline.release();
  }

  void run(const Loaded& loaded, const Batch& batch) {
    const auto pool = autorelease_pool();
    const int64_t longest = device_->maxBufferLength() - 2 * page_;  // once wrapped in whole pages
    const int64_t length = slice_length(loaded.program, batch, longest);
    Bindings bindings;
    bindings[kWorkspace].buffer = take_workspace(length * loaded.program.workspace_bytes);
    for (int64_t first = 0; first < batch.count; first += length) {
      const int64_t count = std::min(length, batch.count - first);
      const auto data = [&](int slot) {
        return batch.buffers[slot].data + first * batch.buffers[slot].bytes_per_matrix;
      };
      const auto bytes = [&](int slot) { return count * batch.buffers[slot].bytes_per_matrix; };

      for (int slot = 0; slot < kWorkspace; ++slot) bindings[slot] = bind(data(slot), bytes(slot));
      for (int slot = 0; slot < kOutput0; ++slot) {
        const Binding& input = bindings[slot];
        if (input.is_copy) std::memcpy(input.buffer->contents(), data(slot), bytes(slot));
      }
      submit_and_wait(loaded, bindings, count);
      for (const Slot slot : {kOutput0, kOutput1}) {
        const Binding& output = bindings[slot];
        if (output.is_copy) std::memcpy(data(slot), output.buffer->contents(), bytes(slot));
      }
    }
    keep_workspace(std::move(bindings[kWorkspace].buffer));
  }

  // The pages around the memory if Metal takes them, or else a buffer to copy through.
  Binding bind(char* data, size_t bytes) const {
    if (bytes == 0) return {};
    const size_t offset = reinterpret_cast<uintptr_t>(data) % page_;
    if (offset % kAlignment == 0) {
      const size_t length = (offset + bytes + page_ - 1) / page_ * page_;
      Owned<MTL::Buffer> pages(
          device_->newBuffer(data - offset, length, MTL::ResourceStorageModeShared, nullptr));
      if (pages) return {std::move(pages), offset};
    }
    return {allocate(bytes, MTL::ResourceStorageModeShared), 0, true};
  }

  // Command buffers that use the same buffers run in the order of their queue. Even on failure this
  // returns only when the GPU has let go of the memory, since the CPU or XLA will use it next.
  void submit_and_wait(const Loaded& loaded, const Bindings& bindings, int64_t count) const {
    const auto pool = autorelease_pool();
    const auto parts = schedule(loaded.program, count, info_.cores);
    std::vector<MTL::CommandBuffer*> committed;
    committed.reserve(parts.size());
    for (const std::vector<Piece>& pieces : parts) {
      MTL::CommandBuffer* commands = queue_->commandBuffer();
      // In a serial encoder, each dispatch waits for the one before, whatever their buffers.
      MTL::ComputeCommandEncoder* encoder =
          commands ? commands->computeCommandEncoder(MTL::DispatchTypeSerial) : nullptr;
      if (!encoder) break;
      encode(*encoder, loaded, pieces, bindings, count);
      commands->commit();
      committed.push_back(commands);
    }
    for (MTL::CommandBuffer* commands : committed) commands->waitUntilCompleted();
    for (MTL::CommandBuffer* commands : committed) {
      if (commands->status() != MTL::CommandBufferStatusCompleted) {
        throw std::runtime_error("a Metal command buffer failed: " + reason(commands->error()));
      }
    }
    if (committed.size() < parts.size()) {
      throw std::runtime_error("Metal could not make a command buffer");
    }
  }

  // The indices are those of shaders/dialect/metal_entry.h.
  void encode(MTL::ComputeCommandEncoder& encoder, const Loaded& loaded,
              const std::vector<Piece>& pieces, const Bindings& bindings, int64_t count) const {
    for (int slot = 0; slot < kSlots; ++slot) {
      const Binding& binding = bindings[slot];
      const Owned<MTL::Buffer>& buffer = binding.buffer ? binding.buffer : placeholder_;
      encoder.setBuffer(buffer.get(), binding.offset, 1 + slot);
    }
    for (const Piece& piece : pieces) {
      const Dispatch& dispatch = loaded.program.dispatches[piece.dispatch];
      Params params = dispatch.params;
      params.batch = count;
      params.first_group = piece.first_group;
      encoder.setComputePipelineState(loaded.pipelines[piece.dispatch]);
      encoder.setBytes(&params, sizeof params, 0);
      encoder.setThreadgroupMemoryLength(
          std::max<size_t>(dispatch.kernel.scratch_bytes, kAlignment), 0);
      encoder.dispatchThreadgroups(MTL::Size(piece.groups, 1, 1),
                                   MTL::Size(dispatch.kernel.threads, 1, 1));
    }
    encoder.endEncoding();
  }

  Owned<MTL::Buffer> allocate(size_t bytes, MTL::ResourceOptions options) const {
    return Owned<MTL::Buffer>(present(device_->newBuffer(bytes, options), "a buffer"));
  }

  // The GPU's first use of memory is slow, so one workspace is kept between calls.
  Owned<MTL::Buffer> take_workspace(size_t bytes) {
    if (bytes == 0) return nullptr;
    if (const std::lock_guard lock(mutex_); workspace_ && workspace_->length() >= bytes) {
      return std::move(workspace_);
    }
    return allocate(bytes, MTL::ResourceStorageModePrivate);
  }

  void keep_workspace(Owned<MTL::Buffer> buffer) {
    if (!buffer || buffer->length() > kLargestKeptWorkspace) return;
    const std::lock_guard lock(mutex_);
    if (!workspace_ || workspace_->length() < buffer->length()) workspace_ = std::move(buffer);
  }

  const size_t page_ = getpagesize();
  const Owned<MTL::Device> device_;
  const Owned<MTL::CommandQueue> queue_;
  const Owned<MTL::Buffer> placeholder_;  // Metal wants every argument of a kernel bound
  DeviceInfo info_;
  KernelCache<Pipeline> kernels_;
  std::mutex mutex_;  // guards the workspace
  Owned<MTL::Buffer> workspace_;
};

}  // namespace

const bool kBuilt = true;

Device& system_device() {
  static Device* const device = [] {
    const auto pool = autorelease_pool();
    // The system's default device would need CoreGraphics and a login session.
    const Owned<NS::Array> all(MTLCopyAllDevices());
    if (!all || all->count() == 0) throw std::runtime_error("this machine has no Metal device");
    return new MetalDevice(all->object<MTL::Device>(0));
  }();
  return *device;
}

}  // namespace metalqr::metal
