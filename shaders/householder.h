// Householder QR of a tile, and its Q, in place: LAPACK's geqr2 and org2r.
//
// Registers cannot be indexed at run time, so the columns are taken in stages. A stage is a loop
// over `Length` pivots, compiled for the slots that are live at its first. `Length` divides the
// team's width, so a stage's pivot columns share one slot.
#pragma once

#include "reflector.h"

template <typename Tile, int First, int Length>
struct Stage {
  static CONSTEXPR int kTop = First / Tile::kRowThreads;
  static CONSTEXPR int kBelow =
      smaller((First + Length - 1) / Tile::kRowThreads + 1, Tile::kRowSlots);
  static CONSTEXPR int kLeft = First / Tile::kColumnThreads;
};

// Takes pivots [First, pivots) with pivots <= Pivots, on `Slots` column slots. Leaves R and the
// reflectors as geqrf does, and in `kept` the scalars of the thread's own columns. `Positive`
// multiplies each row of R by the sign of its diagonal.
template <int First, int Length, int Pivots, int Slots, bool Positive, typename Tile, typename T>
INLINE void factor(THREAD Tile& tile, int pivots, THREAD Reflector<T> (&kept)[Tile::kColumnSlots]) {
  using S = Stage<Tile, First, Length>;
  const int end = smaller(First + Length, pivots);
  ROLLED for (int j = First; j < end; ++j) {
    const int column = column_of(tile, S::kLeft);
    T v[Tile::kRowSlots], w[Tile::kColumnSlots];
    Reflector<T> h;
    if constexpr (Tile::kPublish) {
      // Two mailboxes alternate, so the next barrier keeps this one from being reused too early.
      SHARED Mailbox<Tile>* box = mailboxes(tile) + (j & 1);
      if (!Tile::kColumnsSpread || gpu::any(column == j)) {
        h = make_reflector<S::kTop, S::kBelow, S::kLeft>(tile, j, column == j, v);
        if (column == j) post<S::kTop>(tile, box, v, h);
      }
      team_barrier(tile);
      h = collect<S::kTop>(tile, box, v);
    } else {
      h = make_reflector<S::kTop, S::kBelow, S::kLeft>(tile, j, column == j, v);
      h = shuffle_reflector<S::kTop, Positive>(tile, j, v, h);
    }
    if (column == j) kept[S::kLeft] = h;

    constexpr int kLeft = S::kLeft + (Tile::kColumnThreads == 1 ? 1 : 0);
    if constexpr (kLeft < Slots) {
      project<S::kTop, kLeft, Slots>(tile, v, conjugate(h.tau), w);
      if (column <= j) w[S::kLeft] = scalar<T>(0);
      subtract<S::kTop, kLeft, Slots>(tile, v, w);
    }
    if constexpr (Positive) {
      UNROLL for (int i = S::kTop; i < S::kBelow; ++i) {
        UNROLL for (int c = S::kLeft; c < Slots; ++c) {
          if (row_of(tile, i) == j && column_of(tile, c) >= j)
            tile.at[i][c] = tile.at[i][c] * h.sign;
        }
      }
    }
  }
  if constexpr (First + Length < Pivots) {
    factor<First + Length, Length, Pivots, Slots, Positive>(tile, pivots, kept);
  }
}

template <typename Tile, typename T>
INLINE void store_taus(const THREAD Tile& tile, DEVICE T* taus, int pivots,
                       const THREAD Reflector<T> (&kept)[Tile::kColumnSlots]) {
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
                   const THREAD Reflector<T> (&kept)[Tile::kColumnSlots]) {
  if constexpr (First + Length < Pivots) {
    form_q<First + Length, Length, Pivots, Slots, Positive>(tile, pivots, kept);
  }
  using S = Stage<Tile, First, Length>;
  const int end = smaller(First + Length, pivots), column = column_of(tile, S::kLeft);
  const Reflector<T> own = kept[S::kLeft];
  const T sign = scalar<T>(Positive ? own.sign : 1);
  T v[Tile::kRowSlots], w[Tile::kColumnSlots];
  if constexpr (Tile::kPublish) {
    UNROLL for (int i = S::kTop; i < Tile::kRowSlots; ++i) v[i] = tile.at[i][S::kLeft];
    team_barrier(tile);  // the mailboxes have been read
    if (First <= column && column < end) {
      post<S::kTop>(tile, mailboxes(tile) + (column - First), v, own);
    }
    team_barrier(tile);
  }
  ROLLED for (int j = end - 1; j >= First; --j) {
    T tau;
    if constexpr (Tile::kPublish) {
      tau = collect<S::kTop>(tile, mailboxes(tile) + (j - First), v).tau;
    } else {
      UNROLL for (int i = S::kTop; i < Tile::kRowSlots; ++i) v[i] = tile.at[i][S::kLeft];
      tau = shuffle_reflector<S::kTop, false>(tile, j, v, own).tau;
    }
    project<S::kTop, S::kLeft, Slots>(tile, v, tau, w);
    // Column j holds v and must become sign (e_j - tau v). Columns to its left wait their turn.
    if (column == j) w[S::kLeft] = (Positive ? tau * sign : tau) + scalar<T>(1);
    if (column < j) w[S::kLeft] = scalar<T>(0);
    subtract<S::kTop, S::kLeft, Slots>(tile, v, w);
    UNROLL for (int i = S::kTop; i < S::kBelow; ++i) {
      if (column == j && row_of(tile, i) == j) tile.at[i][S::kLeft] = tile.at[i][S::kLeft] + sign;
    }
  }
}
