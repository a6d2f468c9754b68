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

// A matrix in scratch, whose width is a multiple of four. A row takes an odd number of packs, and
// one more follows the last, which spreads rows and matrices over the banks.
template <typename T, int Rows, int Columns>
struct Block {
  Pack<T, 4> at[Rows][Columns / 4 | 1];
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

// x[j] += factor * row[j] for first <= j < last, which must be constants once loops are unrolled.
template <int Width, typename T>
INLINE void add_row(THREAD T* x, T factor, const SHARED Pack<T, 4>* row, int first = 0,
                    int last = Width) {
  UNROLL for (int p = 0; p < Width / 4; ++p) {
    if (4 * p + 3 < first || 4 * p >= last) continue;
    const Pack<T, 4> entries = row[p];
    UNROLL for (int j = 4 * p; j < 4 * p + 4; ++j) {
      if (first <= j && j < last) x[j] = multiply_add(factor, entries.at[j % 4], x[j]);
    }
  }
}
