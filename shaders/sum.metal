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

  // Batches of terms are loaded together, and added with Kahan's compensation.
  constexpr int kBatch = 16;
  T total = scalar<T>(0), lost = scalar<T>(0);
  for (long first = 0; first < p.leaves; first += kBatch) {
    T terms[kBatch] = {};
    UNROLL for (int e = 0; e < kBatch; ++e) {
      if (first + e < p.leaves) terms[e] = entry[(first + e) * p.count];
    }
    UNROLL for (int e = 0; e < kBatch; ++e) lost = lost + terms[e];
    const T next = total + lost;
    lost = lost + (total + -next);
    total = next;
  }
  *entry = total;
}
