// Hands a reflector I - gain v v^H round a team, and applies it to the team's tile.
//
// `v` is a thread's share of the vector, slot for slot like a column of its tile. Template
// arguments name the slots that are still live: rows from `Top`, columns [Left, Right).
#pragma once

#include "tile.h"

// Writes slots [Top, End) of `v` to packs that lie `Stride` apart.
template <int Top, int End, int Stride, typename T, int Count>
INLINE void post(SHARED Pack<T>* packs, const THREAD T (&v)[Count]) {
  constexpr int kWidth = 16 / sizeof(T);
  UNROLL for (int g = Top / kWidth; g < divide_up(End, kWidth); ++g) {
    Pack<T> pack = {};
    UNROLL for (int e = 0; e < kWidth; ++e) {
      if (Top <= g * kWidth + e && g * kWidth + e < End) pack.at[e] = v[g * kWidth + e];
    }
    packs[g * Stride] = pack;
  }
}

template <int Top, int End, int Stride, typename T, int Count>
INLINE void collect(const SHARED Pack<T>* packs, THREAD T (&v)[Count]) {
  constexpr int kWidth = 16 / sizeof(T);
  UNROLL for (int g = Top / kWidth; g < divide_up(End, kWidth); ++g) {
    const Pack<T> pack = packs[g * Stride];
    UNROLL for (int e = 0; e < kWidth; ++e) {
      if (g * kWidth + e < End) v[g * kWidth + e] = pack.at[e];
    }
  }
}

// A reflector in scratch. Pack g of row thread r is at g * kRowThreads + r.
template <typename Tile>
struct Mailbox {
  using T = typename Tile::Scalar;
  static CONSTEXPR int kWidth = 16 / sizeof(T);
  static CONSTEXPR int kPacks = (Tile::kRowSlots + kWidth - 1) / kWidth;
  Pack<T> v[kPacks * Tile::kRowThreads];
  T gain;
  Real<T> sign;  // of the diagonal entry that it leaves, where that is asked for
};

template <typename Tile>
INLINE SHARED Mailbox<Tile>* mailboxes(const THREAD Tile& tile) {
  return reinterpret_cast<SHARED Mailbox<Tile>*>(tile.scratch);
}

template <int Top, typename Tile, typename T>
INLINE void post(const THREAD Tile& tile, SHARED Mailbox<Tile>* box,
                 const THREAD T (&v)[Tile::kRowSlots], T gain) {
  post<Top, Tile::kRowSlots, Tile::kRowThreads>(box->v + tile.row_thread, v);
  if (tile.row_thread == 0) box->gain = gain;
}

// Returns the gain.
template <int Top, typename Tile, typename T>
INLINE T collect(const THREAD Tile& tile, const SHARED Mailbox<Tile>* box,
                 THREAD T (&v)[Tile::kRowSlots]) {
  collect<Top, Tile::kRowSlots, Tile::kRowThreads>(box->v + tile.row_thread, v);
  return box->gain;
}

// The value of the lane that holds this thread's rows of column j, where columns are not spread.
template <typename Tile, typename U>
INLINE U from_column(const THREAD Tile& tile, int j, U value) {
  return from_neighbour<Tile::kColumnThreads>(tile.index, j, value);
}

// w(c) = the sum of conj(v(i + Shift)) tile(i, c) over the thread's own slots [Top, End).
template <int Top, int End, int Shift, int Left, int Right, typename Tile, typename T>
INLINE void dot_products(const THREAD Tile& tile, const THREAD T (&v)[Tile::kRowSlots],
                         THREAD T (&w)[Tile::kColumnSlots]) {
  // A second chain hides the latency of an addition where one column is left, and keeps the error
  // of a long sum within the limit.
  constexpr int kLength = End - Top;
  constexpr int kChains = kLength > (Right - Left == 1 ? 6 : 32) ? 2 : 1;
  T sums[kChains][Tile::kColumnSlots] = {};
  UNROLL for (int i = 0; i < kLength; ++i) {
    UNROLL for (int c = Left; c < Right; ++c) {
      const T x = conjugate(v[Top + i + Shift]), y = tile.at[Top + i][c];
      sums[i % kChains][c] = i < kChains ? x * y : multiply_add(x, y, sums[i % kChains][c]);
    }
  }
  UNROLL for (int c = Left; c < Right; ++c) {
    w[c] = kChains == 2 ? sums[0][c] + sums[kChains - 1][c] : sums[0][c];
  }
}

// w = gain v^H tile
template <int Top, int Left, int Right, typename Tile, typename T>
INLINE void project(THREAD Tile& tile, const THREAD T (&v)[Tile::kRowSlots], T gain,
                    THREAD T (&w)[Tile::kColumnSlots]) {
  dot_products<Top, Tile::kRowSlots, 0, Left, Right>(tile, v, w);
  reduce_over_rows<kSum, Left, Right>(tile, w);
  UNROLL for (int c = Left; c < Right; ++c) w[c] = w[c] * gain;
}

// tile -= v w
template <int Top, int Left, int Right, typename Tile, typename T>
INLINE void subtract(THREAD Tile& tile, const THREAD T (&v)[Tile::kRowSlots],
                     const THREAD T (&w)[Tile::kColumnSlots]) {
  UNROLL for (int i = Top; i < Tile::kRowSlots; ++i) {
    UNROLL for (int c = Left; c < Right; ++c) {
      tile.at[i][c] = multiply_add(v[i], -w[c], tile.at[i][c]);
    }
  }
}
