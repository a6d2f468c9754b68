// Householder QR of a tile, and its Q, in place: LAPACK's geqr2 and org2r.
//
// Registers cannot be indexed at run time, so the columns are taken in stages. A stage is a loop
// over `Length` pivots, compiled for the slots that are live at its first. `Length` divides the
// team's width, so a stage's pivot columns share one slot.
#pragma once

#include "reflect.h"
#include "reflector.h"

// The stage's pivots lie in row slots [kTop, kBelow) and column slot kLeft.
template <typename Tile, int First, int Length>
struct Stage {
  static CONSTEXPR int kTop = First / Tile::kRowThreads;
  static CONSTEXPR int kBelow =
      smaller((First + Length - 1) / Tile::kRowThreads + 1, Tile::kRowSlots);
  static CONSTEXPR int kLeft = First / Tile::kColumnThreads;
};

// What a thread keeps of the reflector of one of its columns.
template <typename T>
struct Kept {
  T tau;
  Real<T> sign;
};

// Finds the reflector of column j and its vector, and puts beta on the diagonal. Whole SIMD-groups
// call this; the results mean something for the column's `owner`s.
template <typename S, typename Tile, typename T>
INLINE Reflector<T> make_reflector(THREAD Tile& tile, int j, bool owner,
                                   THREAD T (&v)[Tile::kRowSlots]) {
  using R = Real<T>;
  constexpr int kChains = smaller((Tile::kRowSlots - S::kTop) / 6 + 1, 4);
  const int gap = j - tile.row_thread;  // slot i is on the diagonal if i * kRowThreads equals it
  T sums[2];                            // alpha, and the tail's squares
  bool has_tail = true, rescued = false;
  R undo = 1;
  ROLLED for (;;) {
    R squares[kChains] = {};
    sums[0] = -scalar<T>(0);  // adding -0 changes no number, not even the sign of a zero
    UNROLL for (int i = S::kTop; i < Tile::kRowSlots; ++i) {
      const T x = tile.at[i][S::kLeft];
      if (i < S::kBelow && i * Tile::kRowThreads == gap) sums[0] = x;
      v[i] = i >= S::kBelow || i * Tile::kRowThreads > gap ? x : scalar<T>(0);
      squares[i % kChains] = add_square(v[i], squares[i % kChains]);
    }
    UNROLL for (int chain = 1; chain < kChains; ++chain) squares[0] += squares[chain];
    sums[1] = scalar<T>(squares[0]);
    reduce_over_rows<kSum, 0, 2>(tile, sums);
    const bool tiny = owner && !rescued && is_tiny(real_part(sums[1]));
    if (!gpu::any(tiny)) break;

    R own = 0;
    UNROLL for (int i = S::kTop; i < Tile::kRowSlots; ++i) own = gpu::fmax(own, magnitude(v[i]));
    T largest[1] = {scalar<T>(own)};
    reduce_over_rows<kMaximum, 0, 1>(tile, largest);
    has_tail = !tiny || real_part(largest[0]) != 0;
    const int exponent = rescue_exponent(tiny, sums[0]);
    UNROLL for (int i = S::kTop; i < Tile::kRowSlots; ++i) {
      const bool live = i >= S::kBelow || i * Tile::kRowThreads >= gap;
      tile.at[i][S::kLeft] = tile.at[i][S::kLeft] * (live ? power_of_two<R>(exponent) : R(1));
    }
    undo = power_of_two<R>(-exponent);
    rescued = true;
  }

  const Reflector<T> h = reflector_for(sums[0], real_part(sums[1]), has_tail);
  UNROLL for (int i = S::kTop; i < S::kBelow; ++i) {
    if (i * Tile::kRowThreads == gap) v[i] = h.head;
    if (i * Tile::kRowThreads == gap && owner) tile.at[i][S::kLeft] = scalar<T>(h.beta * undo);
  }
  return h;
}

// Takes pivots [First, pivots) with pivots <= Pivots, on `Slots` column slots. Leaves R and the
// reflectors as geqrf does. `Positive` multiplies each row of R by the sign of its diagonal.
// `own` is the reflector of the thread's column in the current slot, once that has had its turn.
template <int First, int Length, int Pivots, int Slots, bool Positive, typename Tile, typename T>
INLINE void factor(THREAD Tile& tile, int pivots, THREAD Kept<T> (&kept)[Tile::kColumnSlots],
                   Reflector<T> own = {}) {
  using S = Stage<Tile, First, Length>;
  const int end = smaller(First + Length, pivots), column = column_of(tile, S::kLeft);
  ROLLED for (int j = First; j < end; ++j) {
    T v[Tile::kRowSlots], w[Tile::kColumnSlots], gain;
    Real<T> sign = 1;
    // Two mailboxes alternate, so the next barrier keeps this one from being reused too early.
    SHARED Mailbox<Tile>* box = mailboxes(tile) + (j & 1);
    if (!Tile::kColumnsSpread || gpu::any(column == j)) {
      const Reflector<T> h = make_reflector<S>(tile, j, column == j, v);
      if (column == j) own = h;
      if constexpr (Tile::kColumnsSpread) {
        if (column == j) post<S::kTop>(tile, box, v, h.gain);
        if (Positive && column == j && tile.row_thread == 0) box->sign = sign_of(h);
      } else {
        UNROLL for (int i = S::kTop; i < Tile::kRowSlots; ++i) v[i] = from_column(tile, j, v[i]);
        gain = from_column(tile, j, h.gain);
        if (Positive) sign = from_column(tile, j, sign_of(h));
      }
    }
    if constexpr (Tile::kColumnsSpread) {
      gpu::scratch_barrier();
      gain = collect<S::kTop>(tile, box, v);
      if (Positive) sign = box->sign;
    }

    constexpr int kLeft = S::kLeft + (Tile::kColumnThreads == 1 ? 1 : 0);
    if constexpr (kLeft < Slots) {
      project<S::kTop, kLeft, Slots>(tile, v, conjugate(gain), w);
      if (column <= j) w[S::kLeft] = scalar<T>(0);
      subtract<S::kTop, kLeft, Slots>(tile, v, w);
    }
    if constexpr (Positive) {
      UNROLL for (int i = S::kTop; i < S::kBelow; ++i) {
        UNROLL for (int c = S::kLeft; c < Slots; ++c) {
          const bool in_row = row_of(tile, i) == j && column_of(tile, c) >= j;
          tile.at[i][c] = tile.at[i][c] * (in_row ? sign : Real<T>(1));
        }
      }
    }
  }

  constexpr int kNext = First + Length;
  if constexpr (kNext % Tile::kColumnThreads == 0 || kNext >= Pivots) {
    const T normalizer = normalizer_of(own);
    UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
      if (!is_upper(tile, i, S::kLeft)) tile.at[i][S::kLeft] = tile.at[i][S::kLeft] * normalizer;
    }
    kept[S::kLeft] = {tau_of(own), sign_of(own)};
    own = {};
  }
  if constexpr (kNext < Pivots) {
    factor<kNext, Length, Pivots, Slots, Positive>(tile, pivots, kept, own);
  }
}

template <typename Tile, typename T>
INLINE void store_taus(const THREAD Tile& tile, DEVICE T* taus, int pivots,
                       const THREAD Kept<T> (&kept)[Tile::kColumnSlots]) {
  UNROLL for (int s = 0; s < Tile::kColumnSlots; ++s) {
    const int column = column_of(tile, s);
    if (tile.row_thread == 0 && column < pivots) taus[column] = kept[s].tau;
  }
}

// Puts the identity in R's place, so that each column is its reflector's whole vector.
template <int Slots, typename Tile>
INLINE void clear_triangle(THREAD Tile& tile) {
  using T = typename Tile::Scalar;
  UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
    UNROLL for (int c = 0; c < Slots; ++c) {
      const bool meets_diagonal = (i + 1) * Tile::kRowThreads > c * Tile::kColumnThreads;
      if (is_upper(tile, i, c)) {
        tile.at[i][c] = scalar<T>(meets_diagonal && row_of(tile, i) == column_of(tile, c) ? 1 : 0);
      }
    }
  }
}

// Turns the reflectors into Q, from the last pivot back to `First`, after `clear_triangle`.
template <int First, int Length, int Pivots, int Slots, bool Positive, typename Tile, typename T>
INLINE void form_q(THREAD Tile& tile, int pivots,
                   const THREAD Kept<T> (&kept)[Tile::kColumnSlots]) {
  if constexpr (First + Length < Pivots) {
    form_q<First + Length, Length, Pivots, Slots, Positive>(tile, pivots, kept);
  }
  using S = Stage<Tile, First, Length>;
  const int end = smaller(First + Length, pivots), column = column_of(tile, S::kLeft);
  const Kept<T> own = kept[S::kLeft];
  const T sign = scalar<T>(Positive ? own.sign : 1);
  T v[Tile::kRowSlots], w[Tile::kColumnSlots];
  if constexpr (Tile::kColumnsSpread) {
    // The whole stage is posted at once, and its columns start as the identity's.
    UNROLL for (int i = S::kTop; i < Tile::kRowSlots; ++i) v[i] = tile.at[i][S::kLeft];
    gpu::scratch_barrier();  // the mailboxes have been read
    if (First <= column && column < end) {
      post<S::kTop>(tile, mailboxes(tile) + (column - First), v, own.tau);
      UNROLL for (int i = S::kTop; i < Tile::kRowSlots; ++i) {
        tile.at[i][S::kLeft] = i < S::kBelow && row_of(tile, i) == column ? sign : scalar<T>(0);
      }
    }
    gpu::scratch_barrier();
    ROLLED for (int j = end - 1; j >= First; --j) {
      const T tau = collect<S::kTop>(tile, mailboxes(tile) + (j - First), v);
      project<S::kTop, S::kLeft, Slots>(tile, v, tau, w);
      if (First % Tile::kColumnThreads != 0 && column < First) w[S::kLeft] = scalar<T>(0);
      subtract<S::kTop, S::kLeft, Slots>(tile, v, w);
    }
  } else {
    ROLLED for (int j = end - 1; j >= First; --j) {
      UNROLL for (int i = S::kTop; i < Tile::kRowSlots; ++i) {
        v[i] = from_column(tile, j, tile.at[i][S::kLeft]);
      }
      const T tau = from_column(tile, j, own.tau);
      project<S::kTop, S::kLeft, Slots>(tile, v, tau, w);
      // Column j holds v and must become sign (e_j - tau v). Columns to its left wait their turn.
      if (column == j) w[S::kLeft] = (Positive ? tau * sign : tau) + scalar<T>(1);
      if (column < j) w[S::kLeft] = scalar<T>(0);
      subtract<S::kTop, S::kLeft, Slots>(tile, v, w);
      UNROLL for (int i = S::kTop; i < S::kBelow; ++i) {
        const bool on_diagonal = column == j && row_of(tile, i) == column;
        if (on_diagonal) tile.at[i][S::kLeft] = tile.at[i][S::kLeft] + sign;
      }
    }
  }
}
