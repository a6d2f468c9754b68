// Moves tiles between registers and memory.
#pragma once

#include "tile.h"

// A matrix in device or threadgroup memory.
template <bool RowMajor, typename Pointer>
struct View {
  Pointer origin;
  long pitch;  // between rows if `RowMajor`, else between columns
  int rows, columns;
};

template <bool RowMajor, typename Pointer>
INLINE View<RowMajor, Pointer> dense(Pointer origin, int rows, int columns) {
  return {origin, RowMajor ? columns : rows, rows, columns};
}

// One thread's part of a view. Where a SIMD-group holds too little of a row to fill a 32-byte
// memory sector, row-major memory is accessed with consecutive threads along the row instead, and
// entries change hands through scratch, in rounds of 32 bytes a thread.
template <typename Tile, bool RowMajor, typename Pointer>
struct Cursor {
  static CONSTEXPR int kRound = 32 / sizeof(typename Tile::Scalar);
  static CONSTEXPR bool kExchange = RowMajor && Tile::kColumnsSpread && Tile::kColumnLanes < kRound;
  int row_thread, column_thread;  // whose entries the thread moves
  Pointer origin;
  long step;  // between slots, in the direction of the pitch
  int rows, columns;
};

template <bool RowMajor, typename Tile, typename Pointer>
INLINE Cursor<Tile, RowMajor, Pointer> cursor_in(const THREAD Tile& tile,
                                                 View<RowMajor, Pointer> view) {
  constexpr bool kExchange = Cursor<Tile, RowMajor, Pointer>::kExchange;
  const int r = kExchange ? unsigned(tile.index) / Tile::kColumnThreads : tile.row_thread;
  const int s = kExchange ? unsigned(tile.index) % Tile::kColumnThreads : tile.column_thread;
  return {r,
          s,
          view.origin + (RowMajor ? r * view.pitch + s : s * view.pitch + r),
          view.pitch * (RowMajor ? Tile::kRowThreads : Tile::kColumnThreads),
          view.rows,
          view.columns};
}

template <typename Tile, bool RowMajor, typename Pointer>
INLINE bool holds(Cursor<Tile, RowMajor, Pointer> cursor, int i, int c) {
  return (i * Tile::kRowThreads + cursor.row_thread < cursor.rows) &
         (c * Tile::kColumnThreads + cursor.column_thread < cursor.columns);
}

template <typename Tile, bool RowMajor, typename Pointer>
INLINE Pointer address(Cursor<Tile, RowMajor, Pointer> cursor, int i, int c) {
  return RowMajor ? cursor.origin + i * cursor.step + c * Tile::kColumnThreads
                  : cursor.origin + c * cursor.step + i * Tile::kRowThreads;
}

// Hands a round of values from the threads that move them to those that own them, or back.
template <bool ToOwners, typename Tile, typename Mover, typename T, int Count>
INLINE void exchange(const THREAD Tile& tile, Mover mover, THREAD T (&values)[Count]) {
  constexpr int kPitch = Tile::kColumnThreads + Tile::kColumnLanes;  // spreads rows over banks
  SHARED T* moved = tile.scratch + (mover.row_thread * kPitch + mover.column_thread);
  SHARED T* owned = tile.scratch + (tile.row_thread * kPitch + tile.column_thread);
  gpu::scratch_barrier();  // earlier readers of scratch are done
  UNROLL for (int e = 0; e < Count; ++e) {
    (ToOwners ? moved : owned)[e * Tile::kRowThreads * kPitch] = values[e];
  }
  gpu::scratch_barrier();
  UNROLL for (int e = 0; e < Count; ++e) {
    values[e] = (ToOwners ? owned : moved)[e * Tile::kRowThreads * kPitch];
  }
}

// Entries outside the view, which lies within `Slots` column slots, become zero.
template <int Slots, typename Tile, bool RowMajor, typename Pointer>
INLINE void load(THREAD Tile& tile, View<RowMajor, Pointer> view) {
  using Mover = Cursor<Tile, RowMajor, Pointer>;
  const Mover cursor = cursor_in(tile, view);
  using T = typename Tile::Scalar;
  UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
    UNROLL for (int c = 0; c < Tile::kColumnSlots; ++c) {
      tile.at[i][c] = scalar<T>(0);
      if (c < Slots && holds(cursor, i, c)) tile.at[i][c] = *address(cursor, i, c);
    }
  }
  if constexpr (Mover::kExchange) {
    constexpr int kCount = Tile::kRowSlots * Slots;
    UNROLL for (int first = 0; first < kCount; first += Mover::kRound) {
      T values[Mover::kRound] = {};
      UNROLL for (int e = 0; e < Mover::kRound; ++e) {
        if (first + e < kCount) values[e] = tile.at[(first + e) / Slots][(first + e) % Slots];
      }
      exchange<true>(tile, cursor, values);
      UNROLL for (int e = 0; e < Mover::kRound; ++e) {
        if (first + e < kCount) tile.at[(first + e) / Slots][(first + e) % Slots] = values[e];
      }
    }
    gpu::scratch_barrier();  // scratch is free again
  }
}

// Writes the view, which lies within `RowSlots` x `Slots` slots; with zeros below the diagonal if
// `Upper`.
template <int RowSlots, int Slots, bool Upper, typename Tile, bool RowMajor, typename Pointer>
INLINE void store(const THREAD Tile& tile, View<RowMajor, Pointer> view) {
  using Mover = Cursor<Tile, RowMajor, Pointer>;
  const Mover cursor = cursor_in(tile, view);
  using T = typename Tile::Scalar;
  UNROLL for (int first = 0; first < RowSlots * Slots; first += Mover::kRound) {
    T values[Mover::kRound] = {};
    UNROLL for (int e = 0; e < Mover::kRound; ++e) {
      const int i = (first + e) / Slots, c = (first + e) % Slots;
      if (i < RowSlots && (!Upper || is_upper(tile, i, c))) values[e] = tile.at[i][c];
    }
    if constexpr (Mover::kExchange) exchange<false>(tile, cursor, values);
    UNROLL for (int e = 0; e < Mover::kRound; ++e) {
      const int i = (first + e) / Slots, c = (first + e) % Slots;
      if (i < RowSlots && holds(cursor, i, c)) *address(cursor, i, c) = values[e];
    }
  }
}
