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

Allocation::Allocation(int64_t count, int64_t item_bytes) {
  int64_t bytes;
  if (__builtin_mul_overflow(count, item_bytes, &bytes)) throw std::bad_alloc();
  if (bytes <= int64_t{sizeof local_}) {
    // At the end, where AddressSanitizer sees an overrun.
    data_ = local_ + (sizeof local_ - bytes) / kCacheLine * kCacheLine;
    return;
  }
  // Aligned by hand: aligned_alloc is slower.
  heap_ = std::malloc(static_cast<size_t>(bytes) + kCacheLine);
  if (!heap_) throw std::bad_alloc();
  data_ = align_up(heap_, kCacheLine);
  prefer_huge_pages(data_, bytes);
}

Allocation::~Allocation() { std::free(heap_); }

}  // namespace metalqr::cpu
