// The tests of _dead_pivots in jax_metalqr/_tangents.py, which defines the rounding errors e_jl,
// and division over the pivots that pass them.
#pragma once

#include "rows.h"

template <typename T>
INLINE Real<T> in_eps(int level) {
  return Real<T>(level) / Real<T>(1L << (sizeof(Real<T>) == 4 ? 23 : 52));
}

// The first test, for a pivot whose own error is e_jj.
template <typename R>
INLINE R unless_within(R own, R pivot) {
  return gpu::fabs(pivot) <= own ? 0 : pivot;
}

// Whether the result of the first test must take the second, of the errors that it inherits.
template <typename R>
INLINE bool may_inherit(R pivot, R own) {
  const R root_of_eps = sizeof(R) == 4 ? R(3.4526698e-4f) : R(1) / (1 << 26);
  return pivot != 0 && gpu::fabs(pivot) * root_of_eps <= own;
}

// What R can move of an entry that lies `below` rows under a pivot: in a live column, R stays
// triangular with a real diagonal.
template <typename T>
INLINE T movable(T x, int below, bool is_dead) {
  return (is_dead | (below < 0)) ? x : scalar<T>(below == 0 ? real_part(x) : 0);
}

// Division by K pivots, as two multiplications, since the inverse of a pivot may be out of range.
template <typename T, int K>
struct Divisors {
  Pack<Real<T>, 4> scale[divide_up(K, 4)];
  Pack<Real<T>, 4> inverse[divide_up(K, 4)];  // zero where the pivot is dead
};

template <typename T, int K>
INLINE void set_pivot(SHARED Divisors<T, K>* divisors, int j, Real<T> pivot) {
  const Real<T> far = 1L << 60, size = gpu::fabs(pivot);
  const Real<T> scale = size < 1 / far ? far : size > far ? 1 / far : 1;
  set_entry(divisors->scale, j, scale);
  set_entry(divisors->inverse, j, pivot == 0 ? 0 : reciprocal(pivot * scale));
}

template <typename T, int K>
INLINE bool is_dead(const SHARED Divisors<T, K>* divisors, int j) {
  return entry(divisors->inverse, j) == 0;
}

template <typename T, int K>
INLINE T over_live_pivot(T x, const SHARED Divisors<T, K>* divisors, int j) {
  const T divided = x * entry(divisors->scale, j) * entry(divisors->inverse, j);
  return is_dead(divisors, j) ? scalar<T>(0) : divided;
}

// x = x R^-T over live pivots, from R^T. Entries from `count` on must be zero.
template <typename T, int K, typename Transposed>
INLINE void divide_by_transpose(THREAD T* x, const SHARED Transposed* r,
                                const SHARED Divisors<T, K>* divisors, int count = K) {
  UNROLL for (int first = (K - 1) / 4 * 4; first >= 0; first -= 4) {
    if (first >= count) continue;
    UNROLL for (int e = 3; e >= 0; --e) {
      const int j = first + e;
      if (j >= K) continue;
      x[j] = over_live_pivot(x[j], divisors, j);
      add_row<K>(x, -x[j], r->at[j], 0, j);
    }
  }
}
