// The whole QR of matrices that fit a team's registers: A is read once, Q and R are written once.
//
// A team (tile.h) owns one matrix; a threadgroup is one team, or `Threads` worth of small ones.
// Matrices are at most Rows x Columns, and exactly that if `Exact`.
#include "householder.h"
#include "place.h"

template <typename Tile, int Threads, int Rows, int Columns, int StageLength, int Form,
          bool Positive, bool Exact, typename T>
INLINE void on_chip(CONSTANT Params& p, Context<T> c) {
  constexpr int kPivots = smaller(Rows, Columns), kInner = Form == kComplete ? Rows : kPivots;
  constexpr int kSlots = divide_up(Columns, Tile::kColumnThreads);
  const int m = Exact ? Rows : p.rows, n = Exact ? Columns : p.columns;
  const int k = smaller(m, n), inner = Form == kComplete ? m : k;

  const Turn turn = turn_of<Tile, Threads>(p, c);
  const long matrix = turn.matrix;
  const bool writes = turn.writes;

  Tile tile;
  join_team(tile, c.index, c.scratch);
  load<kSlots>(tile, dense<true>(c.input0 + matrix * m * n, m, n));
  Real<T> undo[Tile::kColumnSlots];
  scale_columns<kSlots>(tile, undo);
  Kept<T> kept[Tile::kColumnSlots] = {};
  factor<0, StageLength, kPivots, kSlots, Positive>(tile, k, kept);
  UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
    UNROLL for (int s = 0; s < kSlots; ++s) {
      if (is_upper(tile, i, s)) tile.at[i][s] = tile.at[i][s] * undo[s];
    }
  }

  if (writes && Form == kRaw) {
    store<Tile::kRowSlots, kSlots, false>(tile, dense<false>(c.output0 + matrix * m * n, m, n));
    store_taus(tile, c.output1 + matrix * k, k, kept);
  } else if (writes) {
    store<divide_up(kInner, Tile::kRowThreads), kSlots, true>(
        tile, dense<true>(c.output1 + matrix * inner * n, inner, n));
  }
  if constexpr (Form == kReduced || Form == kComplete) {
    constexpr int kInnerSlots = divide_up(kInner, Tile::kColumnThreads);
    clear_triangle<kInnerSlots>(tile);
    form_q<0, StageLength, kPivots, kInnerSlots, Positive>(tile, k, kept);
    if (writes) {
      store<Tile::kRowSlots, kInnerSlots, false>(
          tile, dense<true>(c.output0 + matrix * m * inner, m, inner));
    }
  }
}
