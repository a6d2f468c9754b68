// Adds the `leaves` arrays of `count` scalars that follow one another in `target` into the first.
// A thread owns one entry.
#include "place.h"

template <typename T, int Threads>
INLINE void sum(CONSTANT Params& p, Context<T> c) {
  const int groups = divide_up(p.count, Threads);
  const long matrix = c.group / groups;
  const int index = static_cast<int>(c.group - matrix * groups) * Threads + c.index;
  if (index >= p.count) return;
  DEVICE T* entry = writable(c, p.target, matrix) + index;

  constexpr int kChains = 8;
  T sums[kChains] = {};
  for (long first = 0; first < p.leaves; first += kChains) {
    UNROLL for (int chain = 0; chain < kChains; ++chain) {
      T term = scalar<T>(0);
      if (first + chain < p.leaves) term = entry[(first + chain) * p.count];
      sums[chain] = sums[chain] + term;
    }
  }
  UNROLL for (int chain = 1; chain < kChains; ++chain) sums[0] = sums[0] + sums[chain];
  *entry = sums[0];
}
