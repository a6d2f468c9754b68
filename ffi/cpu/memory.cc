#include "ffi/cpu/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace metalqr::cpu {
namespace {

char* align_up(void* address, uintptr_t alignment) {
  return static_cast<char*>(address) + -reinterpret_cast<uintptr_t>(address) % alignment;
}

}  // namespace

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  char* const first = align_up(data, kHugePage);
  const int64_t whole = (static_cast<char*>(data) + bytes - first) / kHugePage * kHugePage;
  madvise(first, whole, MADV_HUGEPAGE);  // a hint: refusal changes nothing
#endif
}

// malloc, aligned by hand: aligned_alloc takes as long as a small factorization.
Allocation::Allocation(int64_t count, int64_t item_bytes) {
  int64_t bytes;
  if (__builtin_mul_overflow(count, item_bytes, &bytes)) throw std::bad_alloc();
  block_ = std::malloc(static_cast<size_t>(bytes) + kCacheLine - 1);
  if (!block_) throw std::bad_alloc();
  data_ = align_up(block_, kCacheLine);
  prefer_huge_pages(data_, bytes);
}

Allocation::~Allocation() { std::free(block_); }

}  // namespace metalqr::cpu
