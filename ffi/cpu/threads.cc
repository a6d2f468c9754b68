#include "ffi/cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "ffi/cpu/memory.h"
#include "ffi/cpu/tuning.h"

namespace metalqr::cpu {
namespace {

#if defined(__x86_64__)
using FloatControl = uint32_t;
constexpr FloatControl kFlushBits = 0x8040;  // MXCSR's FTZ and DAZ
FloatControl float_control() { return __builtin_ia32_stmxcsr(); }
void set_float_control(FloatControl bits) { __builtin_ia32_ldmxcsr(bits); }
void relax() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
using FloatControl = uint64_t;
constexpr FloatControl kFlushBits = 1 << 24;  // FPCR's FZ
FloatControl float_control() {
  FloatControl bits;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void set_float_control(FloatControl bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
void relax() { asm volatile("yield"); }
#else
#error "jax_metalqr supports x86-64 and arm64"
#endif

// XLA's threads flush already. Any other must too, or bits would depend on who took a task.
class FlushSubnormals {
 public:
  FlushSubnormals() {
    if (changes()) set_float_control(saved_ | kFlushBits);
  }
  ~FlushSubnormals() {
    if (changes()) set_float_control(saved_);
  }

 private:
  bool changes() const { return (saved_ & kFlushBits) != kFlushBits; }

  const FloatControl saved_ = float_control();
};

// Most waits are short, and spin. In a long one, the task may have been preempted, so the thread
// sleeps to free its core. Yielding would lose a whole time slice to any other busy thread.
template <typename Condition>
void wait_until(Condition holds) {
  using Clock = std::chrono::steady_clock;
  const auto patience = Clock::now() + tuning::kSpin;
  while (!holds()) Clock::now() < patience ? relax() : std::this_thread::sleep_for(tuning::kNap);
}

}  // namespace

// Outlives for_each: a worker that starts late finds no task left, and touches nothing else.
struct Threads::Loop {
  Loop(int64_t count, const void* task, Invoke invoke) : count(count), task(task), invoke(invoke) {}

  void work(int worker) {
    const FlushSubnormals flush;
    for (int64_t index; (index = next++) < count; ++finished) {
      try {
        if (!failed) invoke(task, index, worker);
      } catch (...) {
        if (!failed.exchange(true)) error = std::current_exception();
      }
    }
  }

  const int64_t count;
  const void* const task;
  const Invoke invoke;
  std::atomic<int64_t> next{0}, finished{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error;
};

Threads::Threads(const Pool& pool) : pool_(&pool), size_(std::max(1, pool.size())) {}

Threads Threads::worth(double flops, int64_t most) const {
  if (flops < 2 * tuning::kFlopsPerThread) return {};
  Threads fewer = *this;
  fewer.size_ =
      std::clamp<double>(std::min<double>(flops / tuning::kFlopsPerThread, most), 1, size_);
  return fewer;
}

void Threads::run(int64_t count, const void* task, Invoke invoke) const {
  const int workers = static_cast<int>(std::min<int64_t>(size_, count));
  if (workers <= 1) {
    const FlushSubnormals flush;
    for (int64_t index = 0; index < count; ++index) invoke(task, index, 0);
    return;
  }
  const auto loop = std::make_shared<Loop>(count, task, invoke);
  try {
    for (int worker = 1; worker < workers; ++worker) {
      pool_->schedule([loop, worker] { loop->work(worker); });
    }
  } catch (const std::bad_alloc&) {
    // The workers already queued use `task`, so the loop must go on, without the others.
  }
  loop->work(0);
  wait_until([&] { return loop->finished == count; });
  if (loop->error) std::rethrow_exception(loop->error);
}

void Threads::run_apart(int64_t count, const void* task, Invoke invoke) const {
  if (count <= size_) return run(count, task, invoke);
  struct alignas(kCacheLine) Cursor {
    std::atomic<int64_t> taken{0};
  };
  std::vector<Cursor> cursors(size_);
  for_each(size_, [&](int64_t own, int worker) {
    for (int64_t turn = 0; turn < size_; ++turn) {
      const int64_t range = (own + turn) % size_;
      const int64_t first = count * range / size_, size = count * (range + 1) / size_ - first;
      std::atomic<int64_t>& taken = cursors[range].taken;
      for (int64_t i; taken < size && (i = taken++) < size;) invoke(task, first + i, worker);
    }
  });
}

void Signal::wait() const {
  wait_until([&] { return raised(); });
}

}  // namespace metalqr::cpu
