// What a compiled kernel and the simulator know of each other.
#pragma once

// A collective is known by the address of its call, so a compiler must not copy or merge one.
#ifdef __clang__
#define SIM_COLLECTIVE __attribute__((convergent, nomerge))
#else
#define SIM_COLLECTIVE  // compile.cc turns those passes off
#endif

namespace sim {

using Bits = unsigned long long;

enum { kMostBuffers = 31 };

enum Space { kDevice, kScratch, kSpaces };  // bit `space` of a barrier's flags orders that space

// A lane holds two neighbours in a row of an 8 x 8 matrix, where MLX expects them on Apple GPUs.
constexpr int tile_row(int lane) { return (lane / 4 & 4) + lane / 2 % 4; }
constexpr int tile_column(int lane) { return (lane / 4 & 2) * 2 + lane % 2 * 2; }

// A lane's share of d = a b + c.
template <typename T>
struct TileProduct {
  T a[2], b[2], c[2], d[2];
};

// What the attributes of a kernel's arguments stand for.
struct Arguments {
  void* buffer[kMostBuffers];
  void* scratch[1];
  unsigned threadgroup_position_in_grid, threads_per_threadgroup;
  unsigned thread_index_in_threadgroup, simdgroup_index_in_threadgroup, thread_index_in_simdgroup;
};

// Converts to whichever pointer or reference a kernel takes.
struct Binding {
  void* data;
  template <typename T>
  operator T*() const {
    return static_cast<T*>(data);
  }
  template <typename T>
  operator const T&() const {
    return *static_cast<const T*>(data);
  }
};

int lane();
SIM_COLLECTIVE Bits shuffle(Bits value, int source);
SIM_COLLECTIVE Bits ballot(bool value);
SIM_COLLECTIVE Bits uniform(Bits value);  // every lane must pass the same
SIM_COLLECTIVE Bits multiply(TileProduct<float>* product);
#ifndef __OPENCL_CPP_VERSION__
SIM_COLLECTIVE Bits multiply(TileProduct<double>* product);
#endif
SIM_COLLECTIVE Bits simdgroup_barrier(int flags);
SIM_COLLECTIVE Bits threadgroup_barrier(int flags);

}  // namespace sim
