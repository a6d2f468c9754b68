// Runs a dispatch, one threadgroup after another. Each thread is a fiber. The lanes of a
// SIMD-group take turns, each running up to the next collective, which the last one completes.
// A SIMD-group runs until it reaches a threadgroup barrier or ends.

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>
#include <random>

#include "machine.h"
#include "runtime.h"

namespace sim {
namespace {

struct Lane {
  void* fiber;
  Lane* next;        // whose turn follows
  const void* site;  // of the collective that it waits at; null once it has ended
  Bits value, result;
  int source, thread;
};

alignas(64) char stacks[kMostThreads][kStackBytes];
Lane lanes[kMostThreads];
Lane* current;
int arrived;  // lanes of the running SIMD-group that wait
void* scheduler;
Arguments group_arguments;

struct Fault {
  std::string what;
  const void* sites[2];
} found;

Lane* simdgroup() { return lanes + running.thread / kLanes * kLanes; }

inline Bits resume(void** from, Lane* lane) {
  current = lane;
  running.thread = lane->thread;
  running.stack = stacks[lane->thread];
  return sim_switch(from, lane->fiber, lane->result);
}

[[noreturn]] void diverged(const Lane& a, const Lane& b) {
  const auto state = [](const Lane& lane) {
    return "thread " + std::to_string(lane.thread) + (lane.site ? " waits" : " has ended");
  };
  fault("divergent barrier or collective: " + state(a) + " and " + state(b), a.site, b.site);
}

// Completes a collective, and returns whether the SIMD-group may go on.
using Completion = bool (*)(Lane* group);

__attribute__((noinline)) Bits complete(Completion completion) {
  Lane* group = simdgroup();
  for (int i = 1; i < kLanes; ++i) {
    if (group[i].site != group->site) diverged(*group, group[i]);
  }
  arrived = 0;
  if (completion(group)) return resume(&current->fiber, current->next);
  return sim_switch(&current->fiber, scheduler, 0);
}

inline Bits arrive(const void* site, Bits value, Completion completion) {
  current->site = site;
  current->value = value;
  return ++arrived < kLanes ? resume(&current->fiber, current->next) : complete(completion);
}

__attribute__((noinline)) void require_uniform(Lane* group) {
  for (int i = 0; i < kLanes; ++i) {
    if (group[i].value != group->value) fault("an argument differs among lanes", group->site);
  }
}

bool complete_shuffle(Lane* group) {
  for (int i = 0; i < kLanes; ++i) {
    if (group[i].source >= kLanes) fault("shuffle from a lane that does not exist", group->site);
    group[i].result = group[group[i].source].value;
  }
  return true;
}

template <typename T>
bool complete_product(Lane* group) {
  const auto share = [&](int lane) { return reinterpret_cast<TileProduct<T>*>(group[lane].value); };
  T a[8][8], b[8][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    std::copy_n(share(lane)->a, 2, &a[tile_row(lane)][tile_column(lane)]);
    std::copy_n(share(lane)->b, 2, &b[tile_row(lane)][tile_column(lane)]);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 2; ++i) {
      T sum = share(lane)->c[i];
      for (int k = 0; k < 8; ++k) {
        sum = std::fma(a[tile_row(lane)][k], b[k][tile_column(lane) + i], sum);
      }
      share(lane)->d[i] = sum;
    }
  }
  return true;
}

void run_thread() {
  Arguments arguments = group_arguments;
  arguments.thread_index_in_threadgroup = running.thread;
  arguments.simdgroup_index_in_threadgroup = running.thread / kLanes;
  arguments.thread_index_in_simdgroup = lane();
  running.kernel->entry(&arguments);
  arrive(nullptr, 0, [](Lane*) { return false; });
}

std::vector<int> shuffled(int count, std::mt19937& random) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

void run_group(int threads, std::mt19937& random) {
  memory::begin_group();
  const std::vector<int> turns = shuffled(kLanes, random);
  for (int first = 0; first < threads; first += kLanes) {
    for (int i = 0; i < kLanes; ++i) {
      const int thread = first + turns[i];
      lanes[thread] = {new_fiber(stacks[thread] + kStackBytes, run_thread),
                       &lanes[first + turns[(i + 1) % kLanes]]};
      lanes[thread].thread = thread;
    }
  }
  arrived = 0;
  do {
    for (int index : shuffled(threads / kLanes, random)) {
      resume(&scheduler, &lanes[index * kLanes + random() % kLanes]);
      if (!found.what.empty()) throw found;
    }
    current = nullptr;
    for (int first = kLanes; first < threads; first += kLanes) {
      if (lanes[first].site != lanes->site) diverged(*lanes, lanes[first]);
    }
    memory::order_threadgroup(lanes->value);
  } while (lanes->site);
}

void run_dispatch(const SimKernel& kernel, const SimDispatch& dispatch) {
  if (dispatch.threads <= 0 || dispatch.threads % kLanes ||
      dispatch.threads > kernel.most_threads) {
    fault("the kernel cannot take " + std::to_string(dispatch.threads) + " threads", nullptr);
  }
  group_arguments.scratch[0] = memory::begin_dispatch(kernel, dispatch);
  group_arguments.threads_per_threadgroup = dispatch.threads;
  for (const auto& buffer : kernel.buffers) {
    group_arguments.buffer[buffer.index] = dispatch.buffers[buffer.index].data;
  }
  std::mt19937 random(dispatch.seed);
  for (int group : shuffled(dispatch.groups, random)) {
    group_arguments.threadgroup_position_in_grid = group;
    run_group(dispatch.threads, random);
  }
}

}  // namespace

void fault(const std::string& what, const void* site, const void* earlier) {
  found = {what, {site, earlier}};
  if (current) {  // an exception cannot leave a fiber, so the scheduler throws it
    found.what += " (thread " + std::to_string(running.thread) + " of threadgroup " +
                  std::to_string(group_arguments.threadgroup_position_in_grid) + ")";
    sim_switch(&current->fiber, scheduler, 0);
  }
  throw found;
}

int lane() { return running.thread % kLanes; }

Bits shuffle(Bits value, int source) {
  current->source = source;
  return arrive(CALLER, value, complete_shuffle);
}

Bits ballot(bool value) {
  return arrive(CALLER, value, [](Lane* group) {
    Bits votes = 0;
    for (int i = 0; i < kLanes; ++i) votes |= group[i].value << i;
    for (int i = 0; i < kLanes; ++i) group[i].result = votes;
    return true;
  });
}

Bits uniform(Bits value) {
  current->result = value;
  return arrive(CALLER, value, [](Lane* group) { return require_uniform(group), true; });
}

Bits multiply(TileProduct<float>* product) {
  return arrive(CALLER, reinterpret_cast<Bits>(product), complete_product<float>);
}

Bits multiply(TileProduct<double>* product) {
  return arrive(CALLER, reinterpret_cast<Bits>(product), complete_product<double>);
}

Bits simdgroup_barrier(int flags) {
  return arrive(CALLER, flags,
                [](Lane* group) { return memory::order_simdgroup(group->value), true; });
}

Bits threadgroup_barrier(int flags) {
  return arrive(CALLER, flags, [](Lane*) { return false; });
}

}  // namespace sim

int sim_dispatch(const SimKernel* kernel, const SimDispatch* dispatch) {
  using namespace sim;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  running.kernel = kernel;
  current = nullptr;
  found = {};
  const uint64_t mode = float_mode();
  set_float_mode(dispatch->flush_subnormals ? mode | kFlushSubnormals : mode & ~kFlushSubnormals);
  try {
    run_dispatch(*kernel, *dispatch);
  } catch (const Fault& fault) {
    last_error = fault.what;
    if (fault.sites[0]) last_error += "\nat\n" + source_lines(*kernel, fault.sites[0]);
    if (fault.sites[1]) last_error += "\nand at\n" + source_lines(*kernel, fault.sites[1]);
  }
  set_float_mode(mode);
  return found.what.empty();
}

const char* sim_error() { return sim::last_error.c_str(); }
