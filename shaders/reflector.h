// The Householder reflector H = I - tau v v^H: making one, handing it round, applying it.
//
// `v` is a thread's share of the vector, slot for slot like a column of its tile. Template
// arguments name the slots that are still live: rows from `Top`, columns [Left, Right).
#pragma once

#include "scaling.h"
#include "tile.h"

template <typename T>
struct Reflector {
  T tau;
  Real<T> sign;  // of beta, the diagonal entry that it leaves
};

// The thread's part of the squared norm of scale * column `Slot`, below row j.
template <int Top, int Below, int Slot, typename Tile, typename R>
INLINE R tail_squares(const THREAD Tile& tile, int j, R scale) {
  using T = typename Tile::Scalar;
  constexpr int kChains = Tile::kRowSlots - Top >= 16 ? 4 : Tile::kRowSlots - Top >= 6 ? 2 : 1;
  R sums[kChains] = {};
  UNROLL for (int i = Top; i < Tile::kRowSlots; ++i) {
    const T x = i >= Below || row_of(tile, i) > j ? tile.at[i][Slot] : scalar<T>(0);
    sums[i % kChains] = add_square(x * scale, sums[i % kChains]);
  }
  UNROLL for (int chain = 1; chain < kChains; ++chain) sums[0] += sums[chain];
  return sums[0];
}

// LAPACK's larfg on column j, which is in slot `Slot`; row j is in a slot of [Top, Below). Leaves
// beta on the diagonal and v below it. Whole SIMD-groups call this, and only `owner`s change.
template <int Top, int Below, int Slot, typename Tile, typename T>
INLINE Reflector<T> make_reflector(THREAD Tile& tile, int j, bool owner,
                                   THREAD T (&v)[Tile::kRowSlots]) {
  using R = Real<T>;
  using F = Format<sizeof(R)>;
  // Adding -0 changes no number, not even the sign of a zero.
  T sums[2] = {-scalar<T>(0), scalar<T>(tail_squares<Top, Below, Slot>(tile, j, R(1)))};
  UNROLL for (int i = Top; i < Below; ++i) {
    if (row_of(tile, i) == j) sums[0] = tile.at[i][Slot];
  }
  reduce_over_rows<kSum, 0, 2>(tile, sums);
  T alpha = sums[0];
  R tail = real_part(sums[1]), undo = 1;
  bool has_tail = true;

  const bool tiny = owner && tail < power_of_two<R>(F::kTiny);
  if (gpu::any(tiny)) {
    const R rescue = power_of_two<R>(F::kRescue);
    T rescued[1] = {scalar<T>(tail_squares<Top, Below, Slot>(tile, j, rescue))};
    reduce_over_rows<kSum, 0, 1>(tile, rescued);
    has_tail = !tiny || real_part(rescued[0]) != 0;
    // Beside a larger alpha, what the tail's squares lost does not count.
    if (tiny && add_square(alpha, R(0)) < power_of_two<R>(F::kTiny)) {
      UNROLL for (int i = Top; i < Tile::kRowSlots; ++i) {
        if (i >= Below || row_of(tile, i) > j) tile.at[i][Slot] = tile.at[i][Slot] * rescue;
      }
      alpha = alpha * rescue;
      tail = real_part(rescued[0]);
      undo = power_of_two<R>(-F::kRescue);
    }
  }

  // The norm, and alpha over it, each with one Newton step.
  const R square = add_square(alpha, tail), rough = gpu::rough_rsqrt(square);
  const R norm =
      gpu::fma(gpu::fma(-square * rough, square * rough, square), rough / 2, square * rough);
  const T cosine = alpha * rough + multiply_add(alpha * rough, scalar<T>(-norm), alpha) * rough;
  const R side = gpu::copysign(R(1), real_part(alpha));
  const bool reflects = has_tail || imaginary_part(alpha) != 0;
  const R beta = (reflects ? -side * norm : real_part(alpha)) * undo;
  const T tau = reflects ? cosine * side + scalar<T>(1) : scalar<T>(0);
  const T scale = owner && reflects
                      ? reciprocal(scalar<T>(real_part(alpha) + side * norm, imaginary_part(alpha)))
                      : scalar<T>(1);

  UNROLL for (int i = Top; i < Tile::kRowSlots; ++i) {
    v[i] = tile.at[i][Slot] * scale;
    if (i >= Below || row_of(tile, i) > j) {
      tile.at[i][Slot] = v[i];
    } else {
      v[i] = scalar<T>(row_of(tile, i) == j ? 1 : 0);
      if (owner && row_of(tile, i) == j) tile.at[i][Slot] = scalar<T>(beta);
    }
  }
  return {tau, beta < 0 ? R(-1) : R(1)};
}

// A reflector in scratch: pack g of row thread r at g * kRowThreads + r, then tau and the sign.
template <typename Tile>
struct Mailbox {
  using T = typename Tile::Scalar;
  static CONSTEXPR int kWidth = 16 / sizeof(T);
  static CONSTEXPR int kPacks = (Tile::kRowSlots + kWidth - 1) / kWidth;
  Pack<T> v[kPacks * Tile::kRowThreads];
  Pack<T, 4> scalars;
};

template <typename Tile>
INLINE SHARED Mailbox<Tile>* mailboxes(const THREAD Tile& tile) {
  return reinterpret_cast<SHARED Mailbox<Tile>*>(tile.scratch);
}

template <int Top, typename Tile, typename T>
INLINE void post(const THREAD Tile& tile, SHARED Mailbox<Tile>* box,
                 const THREAD T (&v)[Tile::kRowSlots], Reflector<T> h) {
  constexpr int kWidth = Mailbox<Tile>::kWidth;
  UNROLL for (int g = Top / kWidth; g < Mailbox<Tile>::kPacks; ++g) {
    Pack<T> pack = {};
    UNROLL for (int e = 0; e < kWidth; ++e) {
      if (Top <= g * kWidth + e && g * kWidth + e < Tile::kRowSlots) pack.at[e] = v[g * kWidth + e];
    }
    box->v[g * Tile::kRowThreads + tile.row_thread] = pack;
  }
  if (tile.row_thread == 0) {
    box->scalars.at[0] = h.tau;
    box->scalars.at[1] = scalar<T>(h.sign);
  }
}

template <int Top, typename Tile, typename T>
INLINE Reflector<T> collect(const THREAD Tile& tile, const SHARED Mailbox<Tile>* box,
                            THREAD T (&v)[Tile::kRowSlots]) {
  constexpr int kWidth = Mailbox<Tile>::kWidth;
  UNROLL for (int g = Top / kWidth; g < Mailbox<Tile>::kPacks; ++g) {
    const Pack<T> pack = box->v[g * Tile::kRowThreads + tile.row_thread];
    UNROLL for (int e = 0; e < kWidth; ++e) {
      if (g * kWidth + e < Tile::kRowSlots) v[g * kWidth + e] = pack.at[e];
    }
  }
  const T tau = box->scalars.at[0], sign = box->scalars.at[1];
  return {tau, real_part(sign)};
}

// Takes the reflector from the lane that holds this thread's rows of column j.
template <int Top, bool Signed, typename Tile, typename T>
INLINE Reflector<T> shuffle_reflector(const THREAD Tile& tile, int j,
                                      THREAD T (&v)[Tile::kRowSlots], Reflector<T> h) {
  if constexpr (Tile::kColumnThreads > 1) {
    const int lane = (tile.index & 31 & -Tile::kColumnThreads) | (j & (Tile::kColumnThreads - 1));
    UNROLL for (int i = Top; i < Tile::kRowSlots; ++i) v[i] = from_lane(v[i], lane);
    h.tau = from_lane(h.tau, lane);
    if (Signed) h.sign = from_lane(h.sign, lane);
  }
  return h;
}

// w = tau v^H tile
template <int Top, int Left, int Right, typename Tile, typename T>
INLINE void project(THREAD Tile& tile, const THREAD T (&v)[Tile::kRowSlots], T tau,
                    THREAD T (&w)[Tile::kColumnSlots]) {
  // Two chains hide the latency of an addition where few columns are left, and halve the error.
  constexpr int kLength = Tile::kRowSlots - Top;
  constexpr int kChains = kLength > 16 || (kLength > 4 && Right - Left < 3) ? 2 : 1;
  T sums[kChains][Tile::kColumnSlots];
  UNROLL for (int i = 0; i < kLength; ++i) {
    UNROLL for (int c = Left; c < Right; ++c) {
      const T x = conjugate(v[Top + i]), y = tile.at[Top + i][c];
      sums[i % kChains][c] = i < kChains ? x * y : multiply_add(x, y, sums[i % kChains][c]);
    }
  }
  UNROLL for (int c = Left; c < Right; ++c) {
    w[c] = kChains == 2 ? sums[0][c] + sums[kChains - 1][c] : sums[0][c];
  }
  reduce_over_rows<kSum, Left, Right>(tile, w);
  UNROLL for (int c = Left; c < Right; ++c) w[c] = w[c] * tau;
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
