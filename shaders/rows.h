// Arithmetic for kernels in which a thread holds one row in registers.
#pragma once

#include "scalar.h"

template <typename R>
INLINE R quotient(R x, R y) {
  return x / y;
}
template <typename R>
INLINE Complex<R> quotient(Complex<R> x, R y) {
  return {x.re / y, x.im / y};
}

// A matrix in scratch. A row takes an odd number of packs, and one more follows the last, which
// spreads rows and matrices over the banks.
template <typename T, int Rows, int Columns>
struct Block {
  Pack<T, 4> at[Rows][divide_up(Columns, 4) | 1];
  Pack<T, 4> padding;
};

template <typename T>
INLINE T entry(const SHARED Pack<T, 4>* row, int j) {
  return row[j / 4].at[j % 4];
}

template <typename T>
INLINE void set_entry(SHARED Pack<T, 4>* row, int j, T value) {
  row[j / 4].at[j % 4] = value;
}

// Pack p, with zeros for the row's entries from `end` on, which may never have been written.
template <typename T>
INLINE Pack<T, 4> pack_of(const SHARED Pack<T, 4>* row, int p, int end) {
  if (4 * p + 4 <= end) return row[p];
  Pack<T, 4> entries = {};
  UNROLL for (int j = 0; j < 3; ++j) {
    if (4 * p + j < end) entries.at[j] = row[p].at[j];
  }
  return entries;
}

template <int Width, typename T>
INLINE void read_row(THREAD T* x, const SHARED Pack<T, 4>* row) {
  UNROLL for (int p = 0; 4 * p < Width; ++p) {
    const Pack<T, 4> entries = pack_of(row, p, Width);
    UNROLL for (int j = 4 * p; j < smaller(4 * p + 4, Width); ++j) x[j] = entries.at[j % 4];
  }
}

template <int Width, typename T>
INLINE void write_row(SHARED Pack<T, 4>* row, const THREAD T* x) {
  UNROLL for (int p = 0; 4 * p < Width; ++p) {
    Pack<T, 4> entries = {};
    UNROLL for (int j = 4 * p; j < smaller(4 * p + 4, Width); ++j) entries.at[j % 4] = x[j];
    row[p] = entries;
  }
}

// x[j] += factor * row[j] for first <= j < last, which must be constants once loops are unrolled.
template <int Width, typename T>
INLINE void add_row(THREAD T* x, T factor, const SHARED Pack<T, 4>* row, int first = 0,
                    int last = Width) {
  UNROLL for (int p = 0; 4 * p < Width; ++p) {
    if (4 * p + 3 < first || 4 * p >= last) continue;
    const Pack<T, 4> entries = pack_of(row, p, last);
    UNROLL for (int j = 4 * p; j < 4 * p + 4; ++j) {
      if (first <= j && j < last) x[j] = multiply_add(factor, entries.at[j % 4], x[j]);
    }
  }
}
