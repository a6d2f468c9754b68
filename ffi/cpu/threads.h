// Shares work between the calling thread and a pool's.
#pragma once

#include <cstdint>
#include <functional>

namespace metalqr::cpu {

class Pool {
 public:
  virtual int size() const = 0;
  // Queues `work`, which may start at any later time.
  virtual void schedule(std::function<void()> work) const = 0;

 protected:
  ~Pool() = default;
};

class Threads {
 public:
  Threads() = default;  // the calling thread alone
  explicit Threads(const Pool& pool);

  int size() const { return size_; }

  // As many of these threads as `flops` of work repay waking, and no more than `most`.
  Threads worth(double flops, int64_t most = INT64_MAX) const;

  // Calls task(index, worker) for each index below `count`, with subnormal numbers flushed.
  // `worker` is below size(), and differs between tasks that run at once.
  //
  // Tasks start in order, so one may wait for an earlier one that does not throw. The caller takes
  // tasks too, and waits only for those that have started, so a busy pool cannot block it. The
  // first exception cancels the tasks that have not started, and is thrown here.
  template <typename Task>
  void for_each(int64_t count, const Task& task) const {
    run(count, &task, call<Task>);
  }

  // The same for tasks that do not wait. Each thread works through a range of its own before it
  // helps with the others. Threads that wrote side by side would both clear each fresh huge page.
  template <typename Task>
  void for_each_apart(int64_t count, const Task& task) const {
    run_apart(count, &task, call<Task>);
  }

 private:
  using Invoke = void (*)(const void* task, int64_t index, int worker);
  struct Loop;

  template <typename Task>
  static void call(const void* task, int64_t index, int worker) {
    (*static_cast<const Task*>(task))(index, worker);
  }

  void run(int64_t count, const void* task, Invoke invoke) const;
  void run_apart(int64_t count, const void* task, Invoke invoke) const;

  const Pool* pool_ = nullptr;
  int size_ = 1;
};

// Tells later tasks that some data is complete.
class Signal {
 public:
  void clear() { raised_ = false; }
  void raise() { __atomic_store_n(&raised_, true, __ATOMIC_RELEASE); }
  bool raised() const { return __atomic_load_n(&raised_, __ATOMIC_ACQUIRE); }
  void wait() const;

 private:
  bool raised_;
};

}  // namespace metalqr::cpu
