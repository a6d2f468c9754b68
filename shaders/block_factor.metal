// LAPACK's larft: the triangle T, `count` x `count`, with H(0) ... H(count - 1) = I - V T V^H, from
// `tau` and the column-major Gram matrix V^H V in `source`. Writes T, or T^H if `adjoint`,
// row-major.
//
// T(i, j) = -tau(j) sum of T(i, l) G(l, j) over i <= l < j, so rows are independent. A SIMD-group
// owns one row, cyclically over its lanes, and adds each finished entry into the sums to its right.
#include "place.h"

template <typename T, int Threads, int Slots>
INLINE void block_factor(CONSTANT Params& p, Context<T> c) {
  const int size = p.count, lane = c.index & 31, groups = divide_up(size, Threads / 32);
  const long matrix = c.group / groups;
  const int i = static_cast<int>(c.group - matrix * groups) * (Threads / 32) + c.index / 32;
  if (i >= size) return;
  const DEVICE T* gram = readable(c, p.source, matrix);

  T sums[Slots], taus[Slots];
  UNROLL for (int s = 0; s < Slots; ++s) {
    sums[s] = scalar<T>(s * 32 + lane == i ? -1 : 0);
    taus[s] = readable(c, p.tau, matrix)[smaller(s * 32 + lane, size - 1)];
  }
  UNROLL for (int s = 0; s < Slots; ++s) {
    constexpr int kAhead = (Slots > 4 ? 32 : 64) / sizeof(T);  // rows of G that are loaded together
    const int end = smaller(size, (s + 1) * 32);
    ROLLED for (int first = larger(s * 32, i & -kAhead); first < end; first += kAhead) {
      T rows[kAhead][Slots];
      UNROLL for (int l = 0; l < kAhead; ++l) {
        UNROLL for (int t = s; t < Slots; ++t) {
          const int j = t * 32 + lane;
          rows[l][t] = scalar<T>(0);
          if (first + l < j && j < size) rows[l][t] = conjugate<T>(gram[(first + l) * size + j]);
        }
      }
      UNROLL for (int l = 0; l < kAhead; ++l) {
        const T entry = from_lane(-sums[s] * taus[s], (first + l) & 31);
        UNROLL for (int t = s; t < Slots; ++t) sums[t] = multiply_add(entry, rows[l][t], sums[t]);
      }
    }
    const int j = s * 32 + lane;
    const T entry = -sums[s] * taus[s];
    if (j < size) {
      writable(c, p.target, matrix)[p.adjoint ? j * size + i : i * size + j] =
          p.adjoint ? conjugate(entry) : entry;
    }
  }
}
