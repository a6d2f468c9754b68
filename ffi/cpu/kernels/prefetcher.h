// Overlaps memory traffic with arithmetic.
#pragma once

#include "ffi/cpu/kernels/matrix.h"

namespace metalqr::cpu::VARIANT {

// Brings the data of a thread's next item into cache, a few lines at each step of the present one.
// The processor's own prefetcher rests while a kernel computes in its workspace.
class Prefetcher {
 public:
  // About `steps` calls of step() will fetch everything.
  explicit Prefetcher(int64_t steps = 1) : steps_(steps) {}

  // Fetches the buffers of up to `count` matrices, from `first`.
  Prefetcher(int64_t steps, const Batch& batch, int64_t first, int64_t count) : steps_(steps) {
    count = min(count, batch.count - first);
    for (int slot = 0; slot < kWorkspace && count > 0; ++slot) {
      const Batch::Buffer& buffer = batch.buffers[slot];
      add(buffer.data + first * buffer.bytes_per_matrix, count * buffer.bytes_per_matrix);
    }
  }

  void add(const void* data, int64_t bytes) {
    if (bytes == 0 || bytes > tuning::kPrefetchBytes) return;
    const char* const start = static_cast<const char*>(data);
    spans_[count_++] = {start, 0, bytes};
    bytes_per_step_ += bytes / steps_;
  }

  INLINE void step() {
    if (count_ == 0) return;
    Span& span = spans_[count_ - 1];
    int64_t done = span.done;
    const char* const data = span.data;
    for (const int64_t end = min(span.bytes, done + bytes_per_step_ + 1); done < end;
         done += kCacheLine) {
      __builtin_prefetch(data + done, 0, 2);
    }
    span.done = done;
    count_ -= done >= span.bytes;
  }

 private:
  struct Span {
    const char* data;
    int64_t done, bytes;
  };

  Span spans_[kWorkspace];
  int count_ = 0;
  int64_t steps_, bytes_per_step_ = 0;
};

}  // namespace metalqr::cpu::VARIANT
