// Workspace memory.
#pragma once

#include <cstdint>

namespace metalqr::cpu {

inline constexpr int kCacheLine = 64;

// Asks the system to back a large buffer with huge pages. The first write to fresh small pages
// costs more than factoring the small matrices in them.
void prefer_huge_pages(void* data, int64_t bytes);

// Uninitialised memory that starts on a cache line. Throws std::bad_alloc.
class Allocation {
 public:
  Allocation(int64_t count, int64_t item_bytes);
  ~Allocation();
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  void* data() const { return data_; }

 private:
  void* heap_ = nullptr;
  void* data_;
  alignas(kCacheLine) char local_[4096];  // spares a small factorization the time of malloc
};

}  // namespace metalqr::cpu
