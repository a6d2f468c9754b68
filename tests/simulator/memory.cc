// Checks each memory access of a kernel. The compiler reports them through the hooks of
// ThreadSanitizer and UBSan, which are defined here in place of those tools' own libraries.
//
// A clock ticks at each barrier and each new threadgroup. Every word of writable memory remembers
// its last write and its unordered reads, so a race is found whichever thread happens to run first.

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "runtime.h"

namespace sim::memory {
namespace {

constexpr size_t kWord = 4;
constexpr uint32_t kPoison = SIM_POISON;

// Who made the accesses that a Stamp stands for.
enum Reach { kOneThread, kOneSimdgroup, kOneThreadgroup, kManyThreadgroups };

struct Stamp {
  uint64_t time : 28;  // 0: never
  uint64_t site : 24;  // from the kernel's base
  uint64_t thread : 10;
  uint64_t reach : 2;
};

struct History {
  Stamp write, reads;
};

struct Region {
  std::string name;
  const char* data;
  size_t bytes;
  Space space;
  std::unique_ptr<History[], void (*)(void*)> words = {nullptr, free};  // null if read-only
};

struct alignas(16) ScratchLine {
  uint32_t words[4];
};

std::vector<Region> regions;  // by falling address
std::vector<ScratchLine> scratch;
History* scratch_words;

// What happened before these times is ordered before all that follows.
uint32_t now, group_start, threadgroup_ordered[kSpaces];
uint32_t simdgroup_ordered[kSpaces][kMostThreads / kLanes];

uint32_t tick() {
  if (++now >> 28) fault("more barriers than the simulator can count", nullptr);
  return now;
}

// How far an access by the running thread and those of `earlier` reach, if nothing orders them.
// kOneThread if something does.
inline Reach unordered(Stamp earlier, Space space) {
  if (earlier.time == 0) return kOneThread;
  if (earlier.time < group_start || earlier.reach == kManyThreadgroups) return kManyThreadgroups;
  if (earlier.time < threadgroup_ordered[space]) return kOneThread;
  const int simdgroup = running.thread / kLanes;
  if (earlier.reach == kOneThreadgroup || earlier.thread / kLanes != simdgroup) {
    return kOneThreadgroup;
  }
  if (earlier.time < simdgroup_ordered[space][simdgroup]) return kOneThread;
  const bool own = earlier.reach == kOneThread && earlier.thread == running.thread;
  return own ? kOneThread : kOneSimdgroup;
}

std::string place(const Region& region, const char* address) {
  return "byte " + std::to_string(address - region.data) + " of " + region.name + ", which has " +
         std::to_string(region.bytes);
}

[[noreturn]] void report(const char* what, const Region& region, const char* address,
                         const char* site) {
  fault(what + (" at " + place(region, address)), site);
}

[[noreturn]] void race(const char* what, Stamp earlier, const Region& region, const char* address,
                       const char* site) {
  const char* const kBetween[] = {"", "lanes of a SIMD-group", "SIMD-groups", "threadgroups"};
  fault(std::string("race between ") + kBetween[unordered(earlier, region.space)] + ": " + what +
            " at " + place(region, address),
        site, running.kernel->base + earlier.site);
}

void outside(bool write, const char* address, const char* site) {
  Dl_info library;
  if (!write && dladdr(address, &library) && library.dli_fbase == running.kernel->base) return;
  const auto distance = [&](const Region& region) {
    return std::min(std::abs(address - region.data),
                    std::abs(address - region.data - long(region.bytes)));
  };
  const auto nearest = std::min_element(
      regions.begin(), regions.end(), [&](auto& a, auto& b) { return distance(a) < distance(b); });
  report(write ? "write out of bounds" : "read out of bounds", *nearest, address, site);
}

template <bool kWrite>
void check(const char* address, size_t bytes, const char* site) {
  const auto region = std::find_if(regions.begin(), regions.end(), [&](const Region& region) {
    return size_t(address - region.data) < region.bytes;
  });
  if (region == regions.end() || address + bytes > region->data + region->bytes) {
    return outside(kWrite, address, site);
  }
  if (!region->words) {
    if (kWrite) report("write to an input", *region, address, site);
    return;
  }
  const Space space = region->space;
  Stamp stamp = {now, uint64_t(site - running.kernel->base), uint64_t(running.thread), kOneThread};
  const size_t offset = address - region->data;
  for (size_t i = offset / kWord; i * kWord < offset + bytes; ++i) {
    History& word = region->words[i];
    if (unordered(word.write, space)) {
      race(kWrite ? "write after write" : "read after write", word.write, *region, address, site);
    }
    if (kWrite) {
      if (unordered(word.reads, space))
        race("write after read", word.reads, *region, address, site);
      word = {stamp, {}};
    } else {
      if (space == kScratch && !word.write.time) {
        report("read of what nothing wrote", *region, address, site);
      }
      stamp.reach = unordered(word.reads, space);
      word.reads = stamp;
    }
  }
}

template <bool kWrite>
inline void access(const void* address, size_t bytes, const void* site) {
  const char* start = static_cast<const char*>(address);
  if (size_t(start - running.stack) < kStackBytes || !bytes) return;
  check<kWrite>(start, bytes, static_cast<const char*>(site));
}

History* add_region(const std::string& name, void* data, size_t bytes, Space space, bool writable) {
  Region& region = regions.emplace_back(Region{name, static_cast<char*>(data), bytes, space});
  if (writable)
    region.words.reset(static_cast<History*>(calloc(bytes / kWord + 1, sizeof(History))));
  return region.words.get();
}

}  // namespace

void* begin_dispatch(const SimKernel& kernel, const SimDispatch& dispatch) {
  if (dispatch.scratch_bytes % sizeof(ScratchLine)) fault("scratch is no multiple of 16", nullptr);
  regions.clear();
  scratch.resize(dispatch.scratch_bytes / sizeof(ScratchLine));
  scratch_words = add_region("scratch", scratch.data(), dispatch.scratch_bytes, kScratch, true);
  for (const auto& [name, index, writable] : kernel.buffers) {
    if (index >= std::min<int64_t>(dispatch.buffer_count, kMostBuffers))
      fault("no buffer is bound to " + name, nullptr);
    const SimBuffer& buffer = dispatch.buffers[index];
    add_region(name, buffer.data, buffer.bytes, kDevice, writable);
  }
  std::sort(regions.begin(), regions.end(), [](const Region& a, const Region& b) {
    return std::pair(a.data, bool(a.words)) > std::pair(b.data, bool(b.words));
  });
  now = 0;
  memset(simdgroup_ordered, 0, sizeof simdgroup_ordered);
  return scratch.data();
}

void begin_group() {
  group_start = threadgroup_ordered[kDevice] = threadgroup_ordered[kScratch] = tick();
  std::fill(scratch.begin(), scratch.end(), ScratchLine{kPoison, kPoison, kPoison, kPoison});
  std::fill_n(scratch_words, scratch.size() * sizeof(ScratchLine) / kWord, History{});
}

void order_simdgroup(int flags) {
  for (Space space : {kDevice, kScratch}) {
    if (flags >> space & 1) simdgroup_ordered[space][running.thread / kLanes] = tick();
  }
}

void order_threadgroup(int flags) {
  for (Space space : {kDevice, kScratch}) {
    if (flags >> space & 1) threadgroup_ordered[space] = tick();
  }
}

#define SIZED_HOOKS(prefix, bytes)                                                   \
  void prefix##read##bytes(void* address) { access<false>(address, bytes, CALLER); } \
  void prefix##write##bytes(void* address) { access<true>(address, bytes, CALLER); }
#define HOOKS(bytes) SIZED_HOOKS(__tsan_, bytes) SIZED_HOOKS(__tsan_unaligned_, bytes)

extern "C" {

HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16);

void __tsan_init() {}
void __tsan_read_range(void* address, size_t bytes) { access<false>(address, bytes, CALLER); }
void __tsan_write_range(void* address, size_t bytes) { access<true>(address, bytes, CALLER); }
void* __tsan_memset(void* to, int value, size_t bytes) {
  access<true>(to, bytes, CALLER);
  return memset(to, value, bytes);
}
void* __tsan_memmove(void* to, const void* from, size_t bytes) {
  access<false>(from, bytes, CALLER);
  access<true>(to, bytes, CALLER);
  return memmove(to, from, bytes);
}
void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
  return __tsan_memmove(to, from, bytes);
}

void __ubsan_handle_type_mismatch_v1_abort() { fault("misaligned access", CALLER); }
void __ubsan_handle_out_of_bounds_abort() { fault("array index out of bounds", CALLER); }
void __ubsan_handle_divrem_overflow_abort() { fault("integer division by zero", CALLER); }
void __ubsan_handle_shift_out_of_bounds_abort() { fault("shift out of range", CALLER); }
}

}  // namespace sim::memory
