// The last step of pullback_steps.h. A threadgroup owns a strip of the result's rows, and passes
// over it twice: to leave -D(conj(Q) C + Y) there, and then to take that from conj(Q) B.
#include "pullback_steps.h"

template <typename T, int Width, bool Units>
INLINE void pullback_rows(CONSTANT Params& p, Context<T> c) {
  using Tile = Sums<T, 4, 1, 2, Width / 8, 16, Units>;
  const Strip strip = strip_of(c, p.rows, Tile::kRows);
  const Factors<T> f = factors_of(p, c, strip.matrix);
  const int top = strip.top, rows = f.m - top;
  const DEVICE T* q = f.q + top * f.k;
  DEVICE T* result = c.output0 + (strip.matrix * f.m + top) * f.n;

  ROLLED for (int left = (f.k - 1) & -Tile::kColumns; left >= 0; left -= Tile::kColumns) {
    const int first = f.adds_y ? 0 : left;
    const Operand<T> turn = {f.turn + (first * f.turn_pitch + left), f.turn_pitch, f.k - left};
    auto terms = terms_of<Tile, true, false, T>(c.index, {q + first, f.k, rows}, turn, f.k - first);
    const Real<T> pivot = real_part(f.pivots[smaller(left + c.index, f.k - 1)]);
    Tile sums = {};
    if (f.adds_y) {
      const Entries<const DEVICE T*> y = {f.y + (top * f.k + left), f.k, 1, rows, f.k - left};
      transfer<false>(sums, c.index, y, 1);
    }
    gpu::scratch_barrier();
    add_terms(sums, terms, c, Conjugated{true}, Conjugated{false});
    divide(sums, c, f, Entries<DEVICE T*>{result, f.n, 1, rows, f.k}, left, pivot);
  }

  const bool some_are_dead = has_dead_pivot(f, c.index);
  ROLLED for (int left = 0; left < f.n; left += Tile::kColumns) {
    const int count = some_are_dead ? f.k : smaller(left + Tile::kColumns, f.k);
    auto terms = terms_of<Tile, true, false, T>(c.index, {q, f.k, rows},
                                                {f.b + left, f.n, f.n - left}, count);
    gpu::barrier();
    Tile sums = {};
    transfer<false>(sums, c.index, Entries<DEVICE T*>{result + left, f.n, 1, rows, f.k - left}, -1);
    add_terms(sums, terms, c, Conjugated{true}, Movable<T>{f.pivots, 0, left, f.k, some_are_dead});
    transfer<true>(sums, c.index, Entries<DEVICE T*>{result + left, f.n, 1, rows, f.n - left}, 1);
  }
}
