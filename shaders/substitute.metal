// What solve.metal does, for at most `Lanes` columns and so few rows that the work is reading R.
//
// A team, one row of lanes (tile.h), owns one row of B; each lane owns one entry of it, and the
// entries of R that act on that. A matrix has `Rows` teams, of which the last may be idle.
#include "context.h"
#include "reflect.h"
#include "rows.h"

template <typename Tile, int Threads, int Rows, typename T>
INLINE void substitute(CONSTANT Params& p, Context<T> c) {
  constexpr int kLanes = Tile::kThreads, kMatrices = Threads / kLanes / Rows;
  const int team = unsigned(c.index) / kLanes, row = team % Rows, n = p.columns;
  const long matrix = c.group * kMatrices + team / Rows;
  Tile tile;
  join_team(tile, c.index, c.scratch);
  const bool works = matrix < p.batch && row < p.rows && tile.column_thread < n;

  // Steps and lanes count in the order of elimination, which the adjoint reverses.
  const int lane = tile.column_thread, own = p.adjoint ? n - 1 - lane : lane;
  const DEVICE T* diagonal = c.input0 + (matrix * n * n + own * (n + 1));
  UNROLL for (int step = 0; step < kLanes; ++step) {
    T entry = scalar<T>(0);
    if (works && step < lane) entry = diagonal[(lane - step) * (p.adjoint ? 1 : -n)];
    tile.at[step][0] = p.adjoint ? conjugate(entry) : entry;
  }
  const long offset = (matrix * p.rows + row) * n + own;
  T x = scalar<T>(0), pivot = scalar<T>(1);
  if (works) {
    x = c.input1[offset];
    pivot = *diagonal;
  }

  UNROLL for (int step = 0; step < kLanes; ++step) {
    if (step >= n) break;
    if (step == lane) x = quotient(x, real_part(pivot));
    const T solved = from_column(tile, step, x);
    if (step < lane) x = multiply_add(-solved, tile.at[step][0], x);
  }
  if (works) c.output0[offset] = x;
}
