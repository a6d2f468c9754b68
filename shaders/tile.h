// A matrix held in the registers of a team of threads.
//
// The team is a grid of RowThreads x ColumnThreads, and entries are dealt out cyclically: slot
// (i, c) of thread (r, s) holds row i * RowThreads + r of column c * ColumnThreads + s. So all
// threads keep equal work while a factorization eats rows and columns from the top left.
//
// A team is part of a SIMD-group or a whole threadgroup. In the second case, either each column
// lies within one SIMD-group (RowThreads <= 32), or each row does.
#pragma once

#include "scalar.h"

template <typename T, int RowThreads, int ColumnThreads, int RowSlots, int ColumnSlots>
struct Tile {
  using Scalar = T;
  static CONSTEXPR int kRowThreads = RowThreads, kColumnThreads = ColumnThreads;
  static CONSTEXPR int kRowSlots = RowSlots, kColumnSlots = ColumnSlots;
  static CONSTEXPR int kRows = RowThreads * RowSlots, kColumns = ColumnThreads * ColumnSlots;
  static CONSTEXPR int kThreads = RowThreads * ColumnThreads;

  // How the team's grid is laid over SIMD-groups. Within one, the column varies fastest.
  static CONSTEXPR bool kRowsSpread = RowThreads > 32;
  static CONSTEXPR bool kColumnsSpread = kThreads > 32 && !kRowsSpread;
  static CONSTEXPR int kColumnLanes = kColumnsSpread ? 32 / RowThreads : ColumnThreads;
  static CONSTEXPR int kRowLanes = kRowsSpread ? 32 / ColumnThreads : RowThreads;

  // The start of scratch holds two alternating sets of partial sums, if rows are spread.
  static CONSTEXPR int kPartialsPerThread = (ColumnSlots + 3) / 4 * 4;
  static CONSTEXPR int kPartials =
      kRowsSpread ? kThreads / 32 * ColumnThreads * kPartialsPerThread : 0;

  T at[RowSlots][ColumnSlots];
  int index;  // in the threadgroup
  int row_thread, column_thread;
  SHARED T* partials;
  SHARED T* scratch;  // the rest of the threadgroup's scratch
  int turn;           // which set of partial sums is next
};

template <typename Tile>
INLINE void join_team(THREAD Tile& tile, int index, SHARED typename Tile::Scalar* scratch) {
  const unsigned id = index;
  tile.index = index;
  tile.row_thread = id / Tile::kColumnLanes % Tile::kRowThreads;
  tile.column_thread = id % Tile::kColumnLanes;
  if (Tile::kColumnsSpread) tile.column_thread += id / 32 * Tile::kColumnLanes;
  tile.partials = scratch;
  tile.scratch = scratch + 2 * Tile::kPartials;
  tile.turn = 0;
}

template <typename Tile>
INLINE int row_of(const THREAD Tile& tile, int slot) {
  return slot * Tile::kRowThreads + tile.row_thread;
}

template <typename Tile>
INLINE int column_of(const THREAD Tile& tile, int slot) {
  return slot * Tile::kColumnThreads + tile.column_thread;
}

// Whether slot (i, c) is on or above the diagonal. For most slots the compiler can tell.
template <typename Tile>
INLINE bool is_upper(const THREAD Tile& tile, int i, int c) {
  if (i * Tile::kRowThreads >= (c + 1) * Tile::kColumnThreads) return false;
  return (i + 1) * Tile::kRowThreads <= c * Tile::kColumnThreads ||
         row_of(tile, i) <= column_of(tile, c);
}

enum Reduction { kSum, kMaximum };

template <Reduction Kind, typename T>
INLINE T combine(T x, T y) {
  return Kind == kSum ? x + y : scalar<T>(gpu::fmax(real_part(x), real_part(y)));
}

// Reduces values [First, End) over `Lanes` lanes that lie `Stride` apart.
template <Reduction Kind, int First, int End, int Lanes, int Stride, typename T, int Count>
INLINE void reduce_over_lanes(THREAD T (&values)[Count]) {
  UNROLL for (int step = 1; step < Lanes; step *= 2) {
    UNROLL for (int c = First; c < End; ++c) {
      values[c] = combine<Kind>(values[c], from_lane_xor(values[c], step * Stride));
    }
  }
}

// Reduces values [First, End) over the threads that share a column. All get the same bits.
template <Reduction Kind, int First, int End, typename Tile, typename T, int Count>
INLINE void reduce_over_rows(THREAD Tile& tile, THREAD T (&values)[Count]) {
  reduce_over_lanes<Kind, First, End, Tile::kRowLanes, Tile::kColumnLanes>(values);
  if constexpr (Tile::kRowsSpread) {
    // The sets alternate, so the next call's barrier keeps this set from being written too early.
    using Partials = Pack<T, Tile::kPartialsPerThread>;
    SHARED Partials* set =
        reinterpret_cast<SHARED Partials*>(tile.partials + tile.turn) + tile.column_thread;
    tile.turn = Tile::kPartials - tile.turn;
    Partials own = {};
    UNROLL for (int c = First; c < End; ++c) own.at[c] = values[c];
    if (tile.index % 32 < Tile::kColumnThreads) set[tile.index / 32 * Tile::kColumnThreads] = own;
    gpu::scratch_barrier();
    // Where there are many parts, the lanes of a column share them out and reduce once more.
    constexpr int kGroups = Tile::kThreads / 32,
                  kLanes = kGroups * (End - First) <= 16 ? 1 : smaller(kGroups, Tile::kRowLanes);
    set += (tile.row_thread & (kLanes - 1)) * Tile::kColumnThreads;
    UNROLL for (int group = 0; group < kGroups; group += kLanes) {
      const Partials other = set[group * Tile::kColumnThreads];
      UNROLL for (int c = First; c < End; ++c) {
        values[c] = group == 0 ? other.at[c] : combine<Kind>(values[c], other.at[c]);
      }
    }
    reduce_over_lanes<Kind, First, End, kLanes, Tile::kColumnLanes>(values);
  }
}
