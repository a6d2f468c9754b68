// The R of Operation::kPseudoInverse, as jax_metalqr/_lstsq.py treats it: its scaling, the test of
// its rank, and substitutions. It is column-major; unblocked.h says what Z and `Loops` are.
#pragma once

#include <limits>

#include "ffi/cpu/kernels/unblocked.h"
#include "ffi/rounding.h"

namespace metalqr::cpu::VARIANT {

template <typename Z, typename Loops>
struct Triangle {
  static constexpr int kSpareColumns = 3;

  Z* data;  // only the upper triangle is touched
  int64_t stride, n;
  Z* spare;  // kSpareColumns * n entries
  Prefetcher& ahead;

  // About how often `ahead` is stepped, for `prepare` and then P times some columns.
  static int64_t passes(int64_t n, int64_t columns) {
    return 3 * n + 2 * Unblocked<Z, Loops>::passes(n, columns);
  }

  Z* column(int64_t j) const { return data + j * stride; }

  // Scales the columns by powers of two. A deficient rank makes those NaN.
  NOINLINE void prepare(int64_t rows) const {
    for (int64_t j = 0; j < n; ++j) {
      const X unit = unit_for(Loops::largest(column(j), j + 1)) * Range<R>::kScaled;
      const X scale = 1 / min(unit, X(1 / Range<R>::kTiny));
      Loops::multiply(column(j), j + 1, scale);
      scales()[j] = scale;
    }
    const X level = rounding_level(rows) * kEpsilon;
    Loops::multiply(scales(), n, if_less(level, smallest_singular_value(), X(1), X(kNan)));
  }

  // Multiplies `columns` of `rows` entries, `ld` apart, by P = R^-1 Q^H or by P^H, where reflect()
  // multiplies them by Q^H or by Q. `Sweeps` has the loops down those columns.
  template <typename Sweeps, typename Y, typename Reflect>
  INLINE void pseudo_inverse(bool adjoint, Y* c, int64_t ld, int64_t rows, int64_t columns,
                             Reflect reflect) const {
    if (!adjoint) {
      reflect();
      solve<false, Sweeps>(c, ld, columns);
    }
    for (Y* x = c; x < c + columns * ld; x += ld) {
      for (int64_t i = 0; i < n; ++i) x[i] = x[i] * Real<Y>(real(scales()[i]));
      for (int64_t i = n; adjoint && i < rows; ++i) x[i] = Y(0);
    }
    if (adjoint) {
      solve<true, Sweeps>(c, ld, columns);
      reflect();
    }
  }

  // The same for the matrix of the unblocked algorithms, with the arguments of its `apply`.
  NOINLINE void pseudo_inverse(const Unblocked<Z, Loops>& c, const Problem& p, const Z* h,
                               int64_t h_stride, const Z* tau, Z* units) const {
    pseudo_inverse<Loops>(p.adjoint, c.data, c.stride, c.rows, p.columns,
                          [&] { c.apply(p, h, h_stride, tau, units); });
  }

 private:
  using R = typename Loops::R;
  using X = Real<Z>;
  static constexpr R kEpsilon = std::numeric_limits<R>::epsilon();
  static constexpr R kNan = std::numeric_limits<R>::quiet_NaN();

  Z* scales() const { return spare; }

  static INLINE X norm(Z* x, int64_t size) {
    Z sum[1];
    Loops::template sweep<false, true>(x, 0, 0, size, x, sum, x, sum);
    return sqrt(real(sum[0]));
  }

  // Of R with unit columns, from above. It is zero or NaN if the iteration overflows.
  INLINE X smallest_singular_value() const {
    Z *const norms = spare + n, *const x = spare + 2 * n;
    uint32_t random = 0;
    for (int64_t j = 0; j < n; ++j) {
      norms[j] = norm(column(j), j + 1);
      random = random * 1664525 + 1013904223;  // a linear congruence of full period
      x[j] = X(static_cast<int32_t>(random) * (0x1p-28f * kEpsilon));  // within 8 eps
    }
    const auto times_norms = [&] {
      for (int64_t j = 0; j < n; ++j) x[j] = x[j] * real(norms[j]);
    };
    substitute<false, Loops, 1>(x, 0);
    times_norms();
    times_norms();
    substitute<true, Loops, 1>(x, 0);
    const X before = norm(x, n);
    substitute<false, Loops, 1>(x, 0);
    times_norms();
    return before / norm(x, n);
  }

  // C = R^-1 C, or R^-H C.
  template <bool kAdjoint, typename Sweeps, int kColumns = Unblocked<Z, Loops>::kBlock, typename Y>
  INLINE void solve(Y* c, int64_t ld, int64_t columns) const {
    for (; columns >= kColumns; columns -= kColumns, c += kColumns * ld) {
      substitute<kAdjoint, Sweeps, kColumns>(c, ld);
    }
    if constexpr (kColumns > 1) solve<kAdjoint, Sweeps, kColumns - 1>(c, ld, columns);
  }

  template <bool kAdjoint, typename Sweeps, int kColumns, typename Y>
  NOINLINE void substitute(Y* c, int64_t ld) const {
    for (int64_t step = 0; step < n; ++step) {
      ahead.step();
      const int64_t j = kAdjoint ? step : n - 1 - step;
      const Z* const r = column(j);
      Y w[kColumns], sums[kColumns];
      if constexpr (kAdjoint) Sweeps::template sweep<false, true>(c, ld, 0, j, r, w, r, sums);
      UNROLL for (int k = 0; k < kColumns; ++k) {
        Y& x = c[k * ld + j];
        x = (kAdjoint ? x - sums[k] : x) / Real<Y>(real(r[j]));
        w[k] = -x;
      }
      if constexpr (!kAdjoint) Sweeps::template sweep<true, false>(c, ld, 0, j, r, w, r, sums);
    }
  }
};

}  // namespace metalqr::cpu::VARIANT
