// A strict stand-in for Metal. It compiles the text that it is handed, and runs it on the simulator
// no sooner than the host waits. Its constants come from Apple's documentation, not from metal-cpp.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>

#include "objects.h"
#include "shaders/params.h"
#include "tests/simulator/simulator.h"

namespace standin {
namespace {

constexpr uintptr_t kShared = 0, kPrivate = 2 << 4;
constexpr uintptr_t kCommitted = 2, kCompleted = 4, kFailed = 5;
constexpr int kArguments = 9;
constexpr uintptr_t kScratchBytes = 32 << 10;

uintptr_t longest_buffer() { return fault("short buffers") ? 64 << 10 : uintptr_t{7} << 29; }

struct Size {
  uintptr_t width, height, depth;
};

struct Options : Object {
  Options() : Object("MTLCompileOptions") {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (selector == "init") return id(this);
    if (selector == "setLanguageVersion:") return version = arguments.next(), 0;
    if (selector == "setFastMathEnabled:") return fast_math = arguments.next<int>() & 1, 0;
    return Object::receive(selector, arguments);
  }
  uintptr_t version = 0;
  bool fast_math = true;
};

struct Function : Object {
  explicit Function(const SimKernel* kernel) : Object("MTLFunction"), kernel(kernel) {}
  const SimKernel* kernel;
};

struct Library : Object {
  Library(const SimKernel* kernel, std::string source)
      : Object("MTLLibrary"), kernel(kernel), source(std::move(source)) {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (selector != "newFunctionWithName:") return Object::receive(selector, arguments);
    const std::string signature = "kernel void " + arguments.object<String>().text + "(";
    return source.find(signature) == source.npos ? 0 : id(new Function(kernel));
  }
  const SimKernel* kernel;
  std::string source;
};

struct Pipeline : Object {
  explicit Pipeline(const SimKernel* kernel) : Object("MTLComputePipelineState"), kernel(kernel) {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (selector == "maxTotalThreadsPerThreadgroup") return most_threads;
    if (selector == "threadExecutionWidth") return fault("wide SIMD-groups") ? 64 : 32;
    return Object::receive(selector, arguments);
  }
  const SimKernel* kernel;
  const uintptr_t most_threads = fault("thread limit") ? 16 : 1024;
};

struct Buffer : Object {
  // With no `memory`, it has its own, full of NaN.
  Buffer(void* memory, uintptr_t length, uintptr_t mode)
      : Object("MTLBuffer"), own(memory ? 0 : length, '\xff'), length(length), mode(mode) {
    data = memory ? static_cast<char*>(memory) : own.data();
    require(0 < length && length <= longest_buffer(), "a buffer is empty or too long");
    require(mode == kShared || (mode == kPrivate && !memory), "a buffer has the wrong mode");
    ++counts[memory ? "wrapped buffers" : mode == kShared ? "copied buffers" : "private buffers"];
  }
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (selector == "length") return length;
    if (selector != "contents") return Object::receive(selector, arguments);
    require(mode == kShared, "the CPU cannot see a private buffer");
    return id(data);
  }
  void deallocate() override { own = std::vector<char>(); }
  std::vector<char> own;
  char* data;
  uintptr_t length, mode;
};

// An encoder's state at a dispatch.
struct Dispatch {
  Pipeline* pipeline = nullptr;
  std::vector<char> bytes;  // of index 0
  std::array<SimBuffer, kArguments> buffers = {};
  int64_t scratch_bytes = 0, groups = 0, threads = 0;

  void run() {
    buffers[0] = {bytes.data(), static_cast<int64_t>(bytes.size())};
    const SimDispatch work = {buffers.data(),         kArguments, groups, threads, scratch_bytes,
                              ++counts["dispatches"], true};
    const int64_t first = reinterpret_cast<const Params*>(bytes.data())->first_group;
    require(first == 0 || first == counts["next group"], "pieces of a dispatch do not join up");
    counts["next group"] = first + groups;
    counts["later pieces"] += first > 0;
    counts["groups"] += groups;
    if (fault("dropped dispatch")) return;
    if (!sim_dispatch(pipeline->kernel, &work)) throw std::logic_error(sim_error());
    if (fault("wrong kernel")) *static_cast<float*>(buffers[7].data) *= 1.01f;
  }
};

struct CommandBuffer : Object {
  explicit CommandBuffer(std::deque<CommandBuffer*>& queue)
      : Object("MTLCommandBuffer"), queue(queue) {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override;

  void deallocate() override {
    require(status != kCommitted, "the host did not wait for a command buffer");
    for (Object* resource : resources) resource->release();
  }

  // A failed one leaves rubbish in the second output.
  void run() {
    status = fault("failed command buffer") ? kFailed : kCompleted;
    for (Dispatch& dispatch : dispatches) {
      if (status == kCompleted) {
        dispatch.run();
      } else {
        *static_cast<float*>(dispatch.buffers[7].data) = 1234;
      }
    }
  }

  std::deque<CommandBuffer*>& queue;
  std::vector<Dispatch> dispatches;
  std::vector<Object*> resources;
  uintptr_t status = 0;
  bool encoding = false;
};

struct Encoder : Object {
  explicit Encoder(CommandBuffer& commands)
      : Object("MTLComputeCommandEncoder"), commands(commands) {}

  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    require(!ended, selector + " came after endEncoding");
    if (selector == "setComputePipelineState:") {
      commands.resources.push_back((state.pipeline = &arguments.object<Pipeline>())->retain());
    } else if (selector == "setBuffer:offset:atIndex:") {
      Buffer& buffer = arguments.object<Buffer>();
      const uintptr_t offset = arguments.next();
      require(offset < buffer.length && offset % 16 == 0, "a buffer's offset is wrong");
      state.buffers.at(arguments.next()) = {buffer.data + offset, int64_t(buffer.length - offset)};
      commands.resources.push_back(buffer.retain());
    } else if (selector == "setBytes:length:atIndex:") {
      const char* bytes = arguments.next<const char*>();
      state.bytes.assign(bytes, bytes + arguments.next());
      require(state.bytes.size() <= 4096 && arguments.next() == 0, "setBytes is wrong");
    } else if (selector == "setThreadgroupMemoryLength:atIndex:") {
      const uintptr_t length = state.scratch_bytes = arguments.next();
      require(length <= kScratchBytes && length % 16 == 0 && arguments.next() == 0,
              "threadgroup memory is above 32 KB, or no multiple of 16");
    } else if (selector == "dispatchThreadgroups:threadsPerThreadgroup:") {
      const Size grid = arguments.next<Size>();
      dispatch(grid, arguments.next<Size>());
    } else if (selector == "endEncoding") {
      ended = true;
      commands.encoding = false;
    } else {
      return Object::receive(selector, arguments);
    }
    return 0;
  }

  void dispatch(Size grid, Size group) {
    require(grid.height * grid.depth * group.height * group.depth == 1 && grid.width > 0 &&
                grid.width * group.width <= UINT32_MAX,
            "a grid has the wrong shape");
    require(state.pipeline && !state.bytes.empty() && state.scratch_bytes > 0 &&
                std::all_of(state.buffers.begin() + 1, state.buffers.end(),
                            [](const SimBuffer& buffer) { return buffer.data; }),
            "an argument of the kernel is not bound");
    require(group.width <= state.pipeline->most_threads, "a threadgroup has too many threads");
    state.groups = grid.width;
    state.threads = group.width;
    commands.dispatches.push_back(state);
  }

  void deallocate() override { require(ended, "an encoder was released before endEncoding"); }

  CommandBuffer& commands;
  Dispatch state;
  bool ended = false;
};

uintptr_t CommandBuffer::receive(const std::string& selector, Arguments& arguments) {
  if (selector == "computeCommandEncoderWithDispatchType:") {
    require(arguments.next() == 0, "dispatches are not serial");
    require(status == 0 && !encoding, "a command buffer cannot take another encoder");
    if (fault("no encoder")) return 0;
    encoding = true;
    return id((new Encoder(*this))->autorelease());
  }
  if (selector == "commit") {
    require(status == 0 && !encoding, "a command buffer was committed twice, or while encoding");
    ++counts["command buffers"];
    status = kCommitted;
    queue.push_back(this);
    return 0;
  }
  if (selector == "waitUntilCompleted") {
    require(status != 0, "the host waits for a command buffer that it did not commit");
    while (status == kCommitted) {
      CommandBuffer* first = queue.front();
      queue.pop_front();
      first->run();
    }
    return 0;
  }
  if (selector == "status") return status;
  if (selector == "error") return status == kFailed ? id(new_error("injected GPU hang")) : 0;
  return Object::receive(selector, arguments);
}

struct Queue : Object {
  Queue() : Object("MTLCommandQueue") {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (selector != "commandBuffer") return Object::receive(selector, arguments);
    return fault("no command buffer") ? 0 : id((new CommandBuffer(committed))->autorelease());
  }
  std::deque<CommandBuffer*> committed;
};

struct Device : Object {
  Device() : Object("MTLDevice") {}

  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (selector == "name") return id(new_string("Apple M1 Pro (stand-in)"));
    if (selector == "maxThreadgroupMemoryLength") return kScratchBytes;
    if (selector == "maxBufferLength") return longest_buffer();
    if (selector == "newCommandQueue") return fault("no queue") ? 0 : id(new Queue);
    if (selector == "newLibraryWithSource:options:error:") return id(new_library(arguments));
    if (selector == "newComputePipelineStateWithFunction:error:") {
      const SimKernel* kernel = arguments.object<Function>().kernel;
      if (!fault("pipeline error")) return id(new Pipeline(kernel));
      return *arguments.next<Object**>() = new_error("injected pipeline error"), 0;
    }
    if (selector == "newBufferWithLength:options:") {
      const uintptr_t length = arguments.next();
      return fault("no memory") ? 0 : id(new Buffer(nullptr, length, arguments.next()));
    }
    if (selector == "newBufferWithBytesNoCopy:length:options:deallocator:") {
      void* memory = arguments.next<void*>();
      const uintptr_t length = arguments.next(), mode = arguments.next();
      require(memory && (id(memory) | length) % getpagesize() == 0 && arguments.next() == 0,
              "a no-copy buffer is not whole pages");
      return fault("no wrapping") ? 0 : id(new Buffer(memory, length, mode));
    }
    return Object::receive(selector, arguments);
  }

  // As in Metal, a library may come with warnings in the error.
  static Library* new_library(Arguments& arguments) {
    const std::string& source = arguments.object<String>().text;
    const Options& options = arguments.object<Options>();
    Object*& error = *arguments.next<Object**>();
    require(!options.fast_math, "fast math is on");
    require(options.version == (3 << 16) + 1, "the language is not that of macOS 14");
    require(source.find("#include \"") == source.npos, "the source includes a local file");
    ++counts["compilations"];
    const std::string text = fault("compile error") ? "#error injected\n" + source : source;
    const SimKernel* kernel = sim_compile(text.c_str(), true);
    error = new_error(kernel ? "a warning" : sim_error());
    return kernel ? new Library(kernel, source) : nullptr;
  }
};

}  // namespace

Object* new_compile_options() { return new Options; }
Object* new_device() { return new Device; }

}  // namespace standin
