// A device's compiled kernels, in memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "ffi/gpu/program.h"

namespace metalqr {

// Equal for kernels that compile to the same code.
using KernelKey = std::tuple<std::string, std::string, Dtype, int, int>;

inline KernelKey key_of(const Kernel& kernel) {
  return {kernel.file, kernel.function, kernel.dtype, kernel.threads, kernel.registers};
}

template <typename Compiled>
class KernelCache {
 public:
  // The compiled kernel of each dispatch. `compile(kernel)` runs on other threads, for several
  // kernels at once. If it throws, so does this, and a later call tries that kernel again. A call
  // waits only for the kernels that it needs.
  template <typename Compile>
  std::vector<Compiled> get(const Program& program, const Compile& compile) {
    std::vector<Entry*> entries;
    std::map<Entry*, const Kernel*> missing;
    std::unique_lock lock(mutex_);
    for (const Dispatch& dispatch : program.dispatches) {
      Entry* entry = &entries_[key_of(dispatch.kernel)];
      if (!entry->ready) missing.emplace(entry, &dispatch.kernel);
      entries.push_back(entry);
    }
    lock.unlock();

    const std::vector<std::pair<Entry*, const Kernel*>> jobs(missing.begin(), missing.end());
    std::atomic<size_t> next = 0;
    const auto work = [&] {
      for (size_t i; (i = next++) < jobs.size();) {
        Entry& entry = *jobs[i].first;
        const std::lock_guard compiling(entry.mutex);
        if (entry.ready) continue;
        entry.compiled = compile(*jobs[i].second);
        entry.ready = true;
      }
    };
    std::vector<std::future<void>> workers(
        std::min<size_t>(jobs.size(), std::max(1u, std::thread::hardware_concurrency())));
    for (auto& worker : workers) worker = std::async(std::launch::async, work);
    for (auto& worker : workers) worker.get();

    std::vector<Compiled> all;
    for (const Entry* entry : entries) all.push_back(entry->compiled);
    return all;
  }

 private:
  struct Entry {
    std::mutex mutex;  // held while it compiles
    std::atomic<bool> ready = false;
    Compiled compiled;
  };

  std::mutex mutex_;
  std::map<KernelKey, Entry> entries_;
};

}  // namespace metalqr
