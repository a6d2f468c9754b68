// The layout of the blocked kernels: strips of kWidth columns.
//
// A strip is an array of Rows, each the vectors that hold one row of it. Arithmetic is then an
// entry, broadcast, times a Row: nothing is summed across lanes, and row-major data needs no
// transposing.
#pragma once

#include "ffi/cpu/kernels/matrix.h"
#include "ffi/cpu/kernels/reflector.h"

namespace metalqr::cpu::VARIANT {

// The registers of reals in a Row: a cache line, unless that takes over an eighth of the registers.
template <typename T>
inline constexpr int kRowParts = std::min(kCacheLine / kVectorBytes, kRegisters / 8 / kReals<T>);

template <typename T>
inline constexpr int kWidth = kRowParts<T> * kLanes<T>;

template <typename T>
using Row = Vector<T, kRowParts<T>>;

// Strips are padded with rows of zeros to a multiple of this, so that tiles are always whole.
template <typename T>
inline constexpr int kRowMultiple = std::min(8, kWidth<T>);

// Adjacent strips of one matrix.
template <typename T>
struct Strips {
  Row<T>* data;
  int64_t stride;
  int count;

  Row<T>* operator[](int strip) const { return data + strip * stride; }

  // The strips from `strip` on, from row `row` down.
  Strips from(int strip, int64_t row = 0) const {
    return {(*this)[strip] + row, stride, count - strip};
  }
  Strips only(int strip) const { return {(*this)[strip], stride, 1}; }
};

template <typename T>
NOINLINE void set_to_zero(Row<T>* rows, int64_t count) {
  for (int64_t i = 0; i < count; ++i) rows[i] = Row<T>(0);
}

// Copies between a matrix and strips. On loading, lanes past the last column are finite if it is.
template <typename T>
class Copy {
 public:
  // Also zeroes the padding.
  static void load(const Matrix<T>& from, const Strips<T>& to) {
    copy<true>(from, to);
    for (int s = 0; s < to.count && from.rows % kRowMultiple<T>; ++s) {
      set_to_zero<T>(to[s] + from.rows, -from.rows & (kRowMultiple<T> - 1));
    }
  }

  static void store(const Strips<T>& from, const Matrix<T>& to) { copy<false>(to, from); }

 private:
  template <bool kLoad>
  static void copy(const Matrix<T>& matrix, const Strips<T>& strips) {
    matrix.by_columns ? copy_columns<kLoad>(matrix, strips) : copy_rows<kLoad>(matrix, strips);
  }

  template <bool kLoad, typename... Count>
  static INLINE void copy_row(T* entries, Row<T>& row, Count... count) {
    if constexpr (kLoad) {
      row = VARIANT::load<Row<T>>(entries, count...);
    } else {
      VARIANT::store(entries, row, count...);
    }
  }

  template <bool kLoad>
  static NOINLINE void copy_rows(const Matrix<T> matrix, const Strips<T> strips) {
    const int whole = matrix.columns / kWidth<T>, rest = matrix.columns % kWidth<T>;
    for (int64_t i = 0; i < matrix.rows; ++i) {
      T* const entries = matrix.data + i * matrix.stride;
      for (int s = 0; s < whole; ++s) copy_row<kLoad>(entries + s * kWidth<T>, strips[s][i]);
      if (rest) copy_row<kLoad>(entries + whole * kWidth<T>, strips[whole][i], rest);
    }
  }

  template <bool kLoad>
  static NOINLINE void copy_columns(const Matrix<T> matrix, const Strips<T> strips) {
    using R = Real<T>;
    constexpr int kParts = kRowParts<T>;
    for (int j = 0; j < (kLoad ? strips.count * kWidth<T> : matrix.columns); j += kLanes<T>) {
      const int first = min<int>(j, matrix.columns - 1),
                count = min<int>(kLanes<T>, matrix.columns - first);
      R* const reals = reinterpret_cast<R*>(&matrix(0, first));
      auto* const parts = reinterpret_cast<typename Simd<R>::Reals*>(strips[j / kWidth<T>]) +
                          j / kLanes<T> % kParts;
      const auto place = [parts](int64_t e) -> auto& { return parts[e * kParts]; };
      if constexpr (kLoad) {
        load_across(reals, matrix.stride * kReals<T>, count, matrix.rows * kReals<T>, place);
      } else {
        store_across(reals, matrix.stride * kReals<T>, count, matrix.rows * kReals<T>, place);
      }
    }
  }
};

template <typename T>
void multiply_columns(Row<T>* strip, int64_t rows, const Real<Row<T>> factors) {
  for (int64_t i = 0; i < rows; ++i) strip[i] = strip[i] * factors;
}

// Zeroes a triangularized strip below the diagonal, down to row `rows`.
template <typename T>
void clear_below_diagonal(Row<T>* strip, int64_t diagonal, int64_t rows) {
  for (int64_t i = diagonal + 1; i < rows; ++i) {
    strip[i] = first_lanes_from(min<int64_t>(i - diagonal, kWidth<T>), Row<T>(0), strip[i]);
  }
}

}  // namespace metalqr::cpu::VARIANT
