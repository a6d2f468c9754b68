// The simulator's C interface: runs Metal Shading Language on the CPU. Safe from many threads.
// `simulator.library()` in Python builds the library and gives its path.
#pragma once

#include <stdint.h>

extern "C" {

struct SimKernel;

struct SimBuffer {
  void* data;
  int64_t bytes;
};

struct SimDispatch {
  const SimBuffer* buffers;  // by their index in [[buffer(index)]]
  int64_t buffer_count;
  int64_t groups;
  int64_t threads;  // of a threadgroup
  int64_t scratch_bytes;
  int64_t seed;  // orders threadgroups, SIMD-groups and lanes
  int64_t flush_subnormals;
};

// Compiles the first kernel function of `source`, or finds it in the cache. It lives as long as
// the process. Unless `checked`, it runs faster and its memory accesses go unseen. Null on failure.
const SimKernel* sim_compile(const char* source, int checked);

// Runs a dispatch up to its first fault, and returns whether there was none. Buffers that the
// kernel declares `const` or `constant` are read-only. Where buffers overlap, an address belongs
// to the one that starts nearest below it.
int sim_dispatch(const SimKernel* kernel, const SimDispatch* dispatch);

// Why this thread's last call failed.
const char* sim_error();
}
