// The first step of pullback_steps.h. A threadgroup owns 32 pivots, and its `Parts` SIMD-groups
// share the rows. The barrier delivers their sums.
#include "pullback_steps.h"

template <typename T, int Parts>
INLINE void pullback_pivots(CONSTANT Params& p, Context<T> c) {
  constexpr int kInFlight = 32 / sizeof(T);
  const Strip strip = strip_of(c, smaller(p.rows, p.columns), 32);
  const Factors<T> f = factors_of(p, c, strip.matrix);
  const int j = strip.top + (c.index & 31), rows = j < f.k ? f.m : 0;
  const Real<T> level = in_eps<T>(p.leaf_size);

  Real<T> own = 0;
  ROLLED for (int top = c.index / 32 * kInFlight; top < rows; top += Parts * kInFlight) {
    T q[kInFlight] = {}, a[kInFlight] = {}, r[kInFlight] = {};
    UNROLL for (int e = 0; e < kInFlight; ++e) {
      const int i = top + e;
      if (i < rows) q[e] = f.q[i * f.k + j];
      if (i < rows) a[e] = f.a[i * f.n + j];
      if (i <= j) r[e] = f.r[i * f.n + j];
    }
    UNROLL for (int e = 0; e < kInFlight; ++e) {
      own += magnitude(q[e]) * (level * magnitude(a[e]) + level * magnitude(r[e]));
    }
  }
  c.scratch[c.index] = scalar<T>(own);
  gpu::scratch_barrier();
  if (c.index >= 32 || j >= f.k) return;
  UNROLL for (int part = 1; part < Parts; ++part) own += real_part(c.scratch[32 * part + c.index]);
  const Real<T> pivot = unless_within(own, real_part(f.r[j * f.n + j]));
  f.pivots[j] = f.first_pivots[j] = scalar<T>(pivot);
  f.doubts[j] = scalar<T>(may_inherit(pivot, own) ? 1 : 0);
}
