// The second step of pullback_steps.h. A threadgroup owns 32 pivots, and rarely has work. It forms
// their columns of R^-1 in their rows of C. The barriers part the uses of scratch.
#include "pullback_steps.h"

// Reads the terms of e_jl.
template <typename R>
struct Weighed {
  R weight;
};

template <typename T>
INLINE T filtered(Weighed<Real<T>> filter, T x, int, int) {
  return scalar<T>(filter.weight * magnitude(x));
}

// Of the threadgroup's pivots from `top` on: the squared norm of the errors that each inherits.
template <typename Tile, typename T>
INLINE Real<T> inherited_errors(Context<T> c, Factors<T> f, int top, Real<T> level) {
  const int lane = c.index & 31, end = smaller(top + 32, f.k);
  const Entries<DEVICE T*> inverse = {f.turn + top * f.turn_pitch, f.turn_pitch, 1, end - top, end};
  Real<T> total = 0;
  ROLLED for (int left = (end - 1) & -Tile::kColumns; left >= 0; left -= Tile::kColumns) {
    const Real<T> pivot = real_part(f.first_pivots[smaller(left + lane, end - 1)]);
    Tile sums;
    UNROLL for (int e = 0; e < Tile::kEntries; ++e) {
      const Position at = position_of<Tile>(c.index, e);
      sum_at(sums, e) = scalar<T>(top + at.row == left + at.column ? 1 : 0);
    }
    divide(sums, c, f, inverse, left, pivot);

    sums = {};
    ROLLED for (int part = 0; part < 2; ++part) {
      gpu::barrier();
      const Operand<T> held = {(part == 0 ? f.a : f.r) + left, f.n, end - left};
      auto terms = terms_of<Tile, false, false, T>(c.index, {f.q + top, f.k, end - top}, held,
                                                   part == 0 ? f.m : end);
      add_terms(sums, terms, c, Weighed<Real<T>>{1}, Weighed<Real<T>>{level});
    }
    SHARED Block<T, 32, Tile::kColumns>* errors =
        reinterpret_cast<SHARED Block<T, 32, Tile::kColumns>*>(c.scratch);
    spread(sums, c.index, errors);
    gpu::scratch_barrier();
    for (int l = left; l < smaller(left + Tile::kColumns, top + lane + 1) && top + lane < end;
         ++l) {
      const Real<T> error = real_part(entry(errors->at[lane], l - left));
      total = add_square(error * magnitude(inverse.origin[lane * inverse.row_stride + l]), total);
    }
  }
  return total;
}

template <typename T, int Down, int Width, bool Units>
INLINE void pullback_doubts(CONSTANT Params& p, Context<T> c) {
  const Strip strip = strip_of(c, smaller(p.rows, p.columns), 32);
  const Factors<T> f = factors_of(p, c, strip.matrix);
  const int j = strip.top + (c.index & 31);
  const bool in_doubt = j < f.k && real_part(f.doubts[j]) != 0;
  if (!gpu::any(in_doubt)) return;
  using Tile = Sums<T, Down, 1, 4 / Down, Width / 8, 16, Units>;
  const Real<T> inherited = inherited_errors<Tile>(c, f, strip.top, in_eps<T>(p.leaf_size));
  if (c.index < 32 && in_doubt && inherited >= 1) f.pivots[j] = scalar<T>(0);
}
