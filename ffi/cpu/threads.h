// Shares work between the calling thread and a pool's.
#pragma once

#include <cstdint>
#include <functional>

namespace metalqr::cpu {

class Threads {
 public:
  // Queues a function on a pool. It may start at any later time.
  using Schedule = std::function<void(std::function<void()>)>;
  // `worker` is below size(), and no two tasks that run at once have the same.
  using Task = std::function<void(int64_t index, int worker)>;

  Threads() = default;  // the calling thread alone
  Threads(int size, Schedule schedule) : size_(size), schedule_(std::move(schedule)) {}

  int size() const { return size_; }

  // As many of these threads as `flops` of work repay waking.
  Threads worth(double flops) const;

  // Runs tasks 0 to count - 1, which start in that order. The caller takes tasks too, and waits
  // only for those that have started, so a busy pool cannot block it. The first exception of a
  // task cancels the tasks not yet started, and is thrown here.
  void for_each(int64_t count, const Task& task) const;

 private:
  int size_ = 1;
  Schedule schedule_;
};

}  // namespace metalqr::cpu
