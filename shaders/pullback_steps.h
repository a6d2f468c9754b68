// The backward pass of a larger QR, in four dispatches. With the names at the top of
// ffi/cpu/kernels/pullback.h, and C = X for a square Q and X - G for a tall one:
//
//   pullback_pivots.metal   makes the first test of pivots.h
//   pullback_doubts.metal   makes the second
//   pullback_turn.metal     forms C
//   pullback_rows.metal     forms conj(Q) B + D(conj(Q) C + Y), without Y for a square Q
//
// A, Q, R, Y and B are input0 to input4, and the result is output0. A is `rows` x `columns`. Y has
// `count` rows, which is 0 if it is absent. C is `target`, by rows, and three more rows are `tau`.
// `leaf_size` is the rounding level of ffi/rounding.h.
#pragma once

#include "pivots.h"
#include "place.h"
#include "slabs.h"

// One matrix's operands.
template <typename T>
struct Factors {
  const DEVICE T* a;
  const DEVICE T* q;
  const DEVICE T* r;
  const DEVICE T* y;
  const DEVICE T* b;
  DEVICE T* turn;
  DEVICE T* pivots;        // zero where dead
  DEVICE T* first_pivots;  // after the first test
  DEVICE T* doubts;        // 1 where the second is due
  int m, n, k, turn_pitch;
  bool adds_y;  // if not, C is lower triangular
};

template <typename T>
INLINE Factors<T> factors_of(CONSTANT Params& p, Context<T> c, long matrix) {
  const int m = p.rows, n = p.columns, k = smaller(m, n);
  DEVICE T* pivots = writable(c, p.tau, matrix);
  return {c.input0 + matrix * m * n,
          c.input1 + matrix * m * k,
          c.input2 + matrix * k * n,
          c.input3 + matrix * p.count * k,
          c.input4 + matrix * k * n,
          writable(c, p.target, matrix),
          pivots,
          pivots + k,
          pivots + 2 * k,
          m,
          n,
          k,
          static_cast<int>(p.target.row_stride),
          p.count > k};
}

// The threadgroup's, where each matrix has `size` rows or pivots, cut into strips.
struct Strip {
  long matrix;
  int top;
};

template <typename T>
INLINE Strip strip_of(Context<T> c, int size, int height) {
  const unsigned strips = divide_up(size, height), group = c.group;  // no memory holds 2^32 strips
  return {group / strips, static_cast<int>(group % strips) * height};
}

template <typename T>
INLINE bool has_dead_pivot(Factors<T> f, int index) {
  bool found = false;
  for (int j = index & 31; j < f.k; j += 32) found |= real_part(f.pivots[j]) == 0;
  return gpu::any(found);
}

// Reads B from (row, column) on, without what R cannot move in its first `columns` columns.
template <typename T>
struct Movable {
  const DEVICE T* pivots;
  int row, column, columns;
  bool some_are_dead;
};

template <typename T>
INLINE T filtered(Movable<T> b, T x, int run, int along) {
  const int j = b.column + along;
  return movable(x, b.row + run - j,
                 j >= b.columns || (b.some_are_dead && real_part(b.pivots[j]) == 0));
}

// Lays the sums out in scratch, once no thread is reading it.
template <typename Sums, typename Block>
INLINE void spread(THREAD Sums& sums, int index, SHARED Block* block) {
  gpu::scratch_barrier();
  UNROLL for (int e = 0; e < Sums::kEntries; ++e) {
    const Position at = position_of<Sums>(index, e);
    set_entry(block->at[at.row], at.column, sum_at(sums, e));
  }
}

// What `divide` has in scratch, in place of slabs.
template <typename T, int Rows, int Width>
struct Division {
  Block<T, Rows, Width> rows;
  Block<T, Width, Width> r;  // transposed
  Divisors<T, Width> pivots;
};

// One step of Z = D(S), from the last columns to the first, for a tile that is one SIMD-group wide.
// `sums` are the columns of S from `left` on. `z` holds -Z to their right, up to its last column,
// and is given -Z for them. Thread j brings the pivot of the tile's column j.
template <typename Sums, typename T>
INLINE void divide(THREAD Sums& sums, Context<T> c, Factors<T> f, Entries<DEVICE T*> z, int left,
                   Real<T> pivot) {
  constexpr int kWidth = Sums::kColumns, kRowsAtOnce = Sums::kThreads / kWidth;
  using Used = Terms<Sums, true, true>;
  static_assert(
      sizeof(Division<T, Sums::kRows, kWidth>) <= 2 * (Used::A::kSize + Used::B::kSize) * sizeof(T),
      "the host sizes scratch for slabs");
  const int right = left + kWidth, count = smaller(z.columns - left, kWidth);
  const DEVICE T* r = f.r + (left * f.n + left);
  gpu::barrier();
  auto terms = terms_of<Sums, true, true, T>(c.index, {z.origin + right, z.row_stride, z.rows},
                                             {r + kWidth, f.n, count}, z.columns - right);
  add_terms(sums, terms, c, Conjugated{false}, Conjugated{false});

  const int j = c.index % kWidth, top = c.index / kWidth;
  T block[divide_up(kWidth, kRowsAtOnce)];
  UNROLL for (int e = 0; e * kRowsAtOnce < kWidth; ++e) {
    const int i = top + e * kRowsAtOnce;
    block[e] = i < j && j < count ? r[i * f.n + j] : scalar<T>(0);
  }
  SHARED Division<T, Sums::kRows, kWidth>* d =
      reinterpret_cast<SHARED Division<T, Sums::kRows, kWidth>*>(c.scratch);
  spread(sums, c.index, &d->rows);
  UNROLL for (int e = 0; e * kRowsAtOnce < kWidth; ++e) {
    if (top + e * kRowsAtOnce < kWidth) set_entry(d->r.at[j], top + e * kRowsAtOnce, block[e]);
  }
  if (c.index < kWidth) set_pivot(&d->pivots, j, j < count ? pivot : 0);
  gpu::scratch_barrier();

  if (c.index < smaller(z.rows, Sums::kRows)) {
    T x[kWidth];
    read_row<kWidth>(x, d->rows.at[c.index]);
    divide_by_transpose(x, &d->r, &d->pivots, count);
    write_row<kWidth>(d->rows.at[c.index], x);
  }
  gpu::scratch_barrier();
  const int rows = j < count ? z.rows - top : 0;
  DEVICE T* to = z.origin + (top * z.row_stride + left + j);
  UNROLL for (int i = 0; i < Sums::kRows; i += kRowsAtOnce) {
    if (i < rows) *to = -entry(d->rows.at[top + i], j);
    to += kRowsAtOnce * z.row_stride;
  }
}
