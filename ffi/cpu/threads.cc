#include "ffi/cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <thread>

namespace metalqr::cpu {
namespace {

// Waking a thread takes some tens of microseconds, in which a core does about this much.
constexpr double kFlopsPerThread = 1e6;

// Outlives for_each: a worker that starts late finds no task left, and touches nothing else.
struct Loop {
  Loop(int64_t count, const Threads::Task* task) : count(count), task(task) {}

  void work(int worker) {
    for (int64_t index; (index = next++) < count; ++finished) {
      try {
        if (!failed) (*task)(index, worker);
      } catch (...) {
        if (!failed.exchange(true)) error = std::current_exception();
      }
    }
  }

  const int64_t count;
  const Threads::Task* const task;
  std::atomic<int64_t> next{0}, finished{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error;
};

}  // namespace

Threads Threads::worth(double flops) const {
  const int size = static_cast<int>(std::clamp<double>(flops / kFlopsPerThread, 1, size_));
  return size == 1 ? Threads() : Threads(size, schedule_);
}

void Threads::for_each(int64_t count, const Task& task) const {
  const int workers = static_cast<int>(std::min<int64_t>(size_, count));
  if (workers <= 1) {
    for (int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  const auto loop = std::make_shared<Loop>(count, &task);
  for (int worker = 1; worker < workers; ++worker) {
    schedule_([loop, worker] { loop->work(worker); });
  }
  loop->work(0);
  while (loop->finished < count) std::this_thread::yield();
  if (loop->error) std::rethrow_exception(loop->error);
}

}  // namespace metalqr::cpu
