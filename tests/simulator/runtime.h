// What the parts of the simulator share. One dispatch runs at a time, on one host thread.
#pragma once

#include <string>
#include <vector>

#include "include/intrinsics.h"
#include "simulator.h"

struct SimKernel {
  std::string stem;  // the path of its files, less ".cc" or ".so"
  const char* base;  // where its library is loaded
  void (*entry)(const sim::Arguments*);
  int most_threads;
  struct Buffer {
    std::string name;
    int index;
    bool writable;
  };
  std::vector<Buffer> buffers;
};

#define CALLER __builtin_return_address(0)

namespace sim {

constexpr int kLanes = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = (256 << 10) + 448;  // uneven, so that stacks share no cache sets

inline thread_local std::string last_error;

// The running thread.
struct Running {
  const SimKernel* kernel;
  int thread;
  const char* stack;  // its lowest address
};
inline Running running;

// threads.cc: abandons the dispatch. `site` and `earlier` are return addresses in the kernel.
[[noreturn]] void fault(const std::string& what, const void* site, const void* earlier = nullptr);

// compile.cc: the lines of source, innermost first, that a return address stands for.
std::string source_lines(const SimKernel& kernel, const void* site);

// memory.cc: follows which accesses are ordered.
namespace memory {
void* begin_dispatch(const SimKernel& kernel, const SimDispatch& dispatch);  // gives the scratch
void begin_group();
void order_simdgroup(int flags);  // the running thread's
void order_threadgroup(int flags);
}  // namespace memory

}  // namespace sim
