// The third step of pullback_steps.h. A threadgroup owns a square tile of C on or above the
// diagonal, and its mirror image. With P = B R^T, and G counted as zero where it is in brackets and
// Q is square:
//
//   above the diagonal   [-G]
//   below it             (P - G)^H - (P - G) + [-G]
//   on it                the mean of the two
//
// A tile of P and that of P^T are summed apart, so that they cancel exactly if B is a multiple of
// R.
#include "pullback_steps.h"

// `sums` = -G or its transpose, in the tile at (top, left).
template <typename Tile, typename T>
INLINE void start_with_g(THREAD Tile& sums, Context<T> c, Factors<T> f, Position tile, int rows,
                         bool mirrored) {
  const Operand<T> down = {(mirrored ? f.y : f.q) + tile.row, f.k, f.k - tile.row};
  const Operand<T> across = {(mirrored ? f.q : f.y) + tile.column, f.k, f.k - tile.column};
  auto terms = terms_of<Tile, false, false>(c.index, down, across, rows);
  sums = {};
  gpu::scratch_barrier();
  add_terms(sums, terms, c, Conjugated{false}, Conjugated{false});
  UNROLL for (int e = 0; e < Tile::kEntries; ++e) sum_at(sums, e) = -sum_at(sums, e);
}

// `sums` += P or its transpose.
template <typename Tile, typename T>
INLINE void add_p(THREAD Tile& sums, Context<T> c, Factors<T> f, Position tile, bool some_are_dead,
                  bool mirrored) {
  const int first = mirrored && some_are_dead ? tile.row : tile.column;
  const Operand<T> down = {(mirrored ? f.r : f.b) + (tile.row * f.n + first), f.n, f.k - tile.row};
  const Operand<T> across = {(mirrored ? f.b : f.r) + (tile.column * f.n + first), f.n,
                             f.k - tile.column};
  auto terms = terms_of<Tile, true, true>(c.index, down, across, f.n - first);
  gpu::scratch_barrier();
  add_terms(sums, terms, c,
            Movable<T>{f.pivots, tile.row, first, mirrored ? 0 : f.k, some_are_dead},
            Movable<T>{f.pivots, tile.column, first, mirrored ? f.k : 0, some_are_dead});
}

template <typename T, int Across, bool Units>
INLINE void pullback_turn(CONSTANT Params& p, Context<T> c) {
  using Tile = Sums<T, 2, Across, 2, 4 / Across, 16, Units>;
  const int across = divide_up(smaller(p.rows, p.columns), Tile::kRows);
  const Strip numbered = strip_of(c, across * (across + 1) / 2, 1);
  int row = numbered.top, column = 0;
  while (row > column) row -= ++column;
  const Position tile = {row * Tile::kRows, column * Tile::kRows};
  const Factors<T> f = factors_of(p, c, numbered.matrix);
  const bool some_are_dead = has_dead_pivot(f, c.index);

  Tile sums, mirror = {};
  ROLLED for (int pass = 0; pass < 2; ++pass) {
    const bool mirrored = pass == 0;
    start_with_g(sums, c, f, tile, mirrored && f.adds_y ? 0 : p.count, mirrored);
    if (!mirrored && (f.adds_y || row == column)) {
      UNROLL for (int e = 0; e < Tile::kEntries; ++e) {
        const Position at = position_of<Tile>(c.index, e);
        const int i = tile.row + at.row, j = tile.column + at.column;
        const T above = f.adds_y ? sum_at(sums, e) : scalar<T>(0);
        if (i < j && j < f.k) f.turn[i * f.turn_pitch + j] = above;
        if (i == j) sum_at(mirror, e) = sum_at(mirror, e) + -above;
      }
    }
    add_p(sums, c, f, tile, some_are_dead, mirrored);
    if (mirrored) mirror = sums;
  }
  UNROLL for (int e = 0; e < Tile::kEntries; ++e) {
    const Position at = position_of<Tile>(c.index, e);
    const int i = tile.row + at.row, j = tile.column + at.column;
    const T below = conjugate(sum_at(sums, e)) + -sum_at(mirror, e);
    if (i <= j && j < f.k) f.turn[j * f.turn_pitch + i] = below * Real<T>(i == j ? 0.5f : 1);
  }
}
