// A device's compiled kernels, in memory.
#pragma once

#include <algorithm>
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
  // kernels at once. If it throws, so does this, and a later call tries that kernel again.
  template <typename Compile>
  std::vector<Compiled> get(const Program& program, const Compile& compile) {
    const std::lock_guard lock(mutex_);
    std::map<KernelKey, const Kernel*> missing;
    for (const Dispatch& dispatch : program.dispatches) {
      KernelKey key = key_of(dispatch.kernel);
      if (!kernels_.count(key)) missing.emplace(std::move(key), &dispatch.kernel);
    }

    std::mutex queue_mutex;  // guards `missing` and `kernels_` among the workers
    const auto work = [&] {
      for (std::unique_lock queue(queue_mutex); !missing.empty();) {
        const auto job = missing.extract(missing.begin());
        queue.unlock();
        Compiled compiled = compile(*job.mapped());
        queue.lock();
        kernels_.emplace(job.key(), std::move(compiled));
      }
    };
    std::vector<std::future<void>> workers(
        std::min<size_t>(missing.size(), std::max(1u, std::thread::hardware_concurrency())));
    for (auto& worker : workers) worker = std::async(std::launch::async, work);
    for (auto& worker : workers) worker.get();

    std::vector<Compiled> all;
    for (const Dispatch& dispatch : program.dispatches) {
      all.push_back(kernels_.at(key_of(dispatch.kernel)));
    }
    return all;
  }

 private:
  std::mutex mutex_;
  std::map<KernelKey, Compiled> kernels_;
};

}  // namespace metalqr
