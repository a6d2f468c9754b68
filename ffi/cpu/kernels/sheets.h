// Working copies of matrices, with the product and the triangular solve on them.
//
// One algorithm serves two uses of a vector. With `kAcross`, each lane holds another matrix of the
// batch. Without, a vector holds consecutive rows of one column.
#pragma once

#include "ffi/cpu/kernels/matrix.h"

namespace metalqr::cpu::VARIANT {

template <typename T, bool kAcross>
struct Sheet {
  using R = Real<T>;
  using V = Vector<T>;
  using X = Real<V>;
  using Entry = std::conditional_t<kAcross, V, T>;
  static constexpr int kRowsPerVector = kAcross ? 1 : kLanes<T>;

  R* data;
  int64_t rows, columns;
  int64_t down, across, imaginary;  // distances in reals

  // Column after column, an odd number of vectors apart so that a row spreads over the cache.
  static Sheet in(R* space, int64_t rows, int64_t columns) {
    const int64_t stride = (ceil_div(rows, kRowsPerVector) | 1) * kLanes<T>;
    return {space, rows, columns, kAcross ? kLanes<T> : 1, stride * kReals<T>, stride};
  }
  static int64_t reals(int64_t rows, int64_t columns) {
    return in(nullptr, rows, columns).across * columns;
  }

  // Without `kAcross`, this view has entries but no vectors.
  Sheet transposed() const { return {data, columns, rows, across, down, imaginary}; }
  Sheet block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {at(i, j), height, width, down, across, imaginary};
  }
  Sheet band(int64_t top, int64_t height) const { return block(top, 0, height, columns); }
  Sheet columns_reversed() const {
    return {at(0, columns - 1), rows, columns, down, -across, imaginary};
  }

  INLINE R* at(int64_t i, int64_t j) const { return data + i * down + j * across; }

  INLINE V vector(int64_t i, int64_t j) const {
    if constexpr (kIsComplex<T>)
      return {X::load(at(i, j)), X::load(at(i, j) + imaginary)};
    else
      return X::load(at(i, j));
  }
  INLINE void set_vector(int64_t i, int64_t j, const V& x) const {
    real(x).store(at(i, j));
    if constexpr (kIsComplex<T>) imag(x).store(at(i, j) + imaginary);
  }

  INLINE Entry entry(int64_t i, int64_t j) const {
    if constexpr (kAcross)
      return vector(i, j);
    else if constexpr (kIsComplex<T>)
      return {*at(i, j), at(i, j)[imaginary]};
    else
      return *at(i, j);
  }
  INLINE void set_entry(int64_t i, int64_t j, const Entry& x) const {
    if constexpr (kAcross) {
      set_vector(i, j, x);
    } else {
      *at(i, j) = real(x);
      if constexpr (kIsComplex<T>) at(i, j)[imaginary] = imag(x);
    }
  }

  // An entry, to multiply a vector with.
  INLINE V factor(int64_t i, int64_t j) const {
    if constexpr (kAcross)
      return entry(i, j);
    else
      return splat<V>(entry(i, j));
  }

  // Sets each vector to make(i, j).
  template <typename Make>
  INLINE void assign(Make make) const {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; i += kRowsPerVector) set_vector(i, j, make(i, j));
    }
  }
  NOINLINE void clear() const {
    Sheet(*this).assign([](int64_t, int64_t) { return V(0); });
  }
  // Multiplies the real and the imaginary parts by signs.
  NOINLINE void flip(R real_sign, R imaginary_sign) const {
    const Sheet s = *this;
    s.assign([&](int64_t i, int64_t j) -> V {
      const V x = s.vector(i, j);
      if constexpr (kIsComplex<T>)
        return {x.re * real_sign, x.im * imaginary_sign};
      else
        return x * real_sign;
    });
  }
};

template <typename T, bool kAcross>
class SheetAlgebra {
 public:
  using S = Sheet<T, kAcross>;

  static constexpr int kTileColumns = 4;

  // C += A B. The terms are summed first, so a product taken in pieces has a short chain of sums.
  static NOINLINE void add_product_to(const S& c, const S& a, const S& b) {
    if (a.columns > 0) add_rows<false, kTileVectors>(c, a, b, 0);
  }

  // C += conj(A) B.
  static NOINLINE void add_conj_product_to(const S& c, const S& a, const S& b) {
    if constexpr (!kIsComplex<T>) {
      add_product_to(c, a, b);
    } else if (a.columns > 0) {
      add_rows<true, kTileVectors>(c, a, b, 0);
    }
  }

  // The sum of the vectors term(i) over `rows` rows. Not for `kAcross`, nor is the next.
  template <typename Term>
  static INLINE T sum_down(int64_t rows, Term term) {
    V even(0), odd(0);
    int64_t i = 0;
    for (; i + 2 * kLanes<T> <= rows; i += 2 * kLanes<T>) {
      even = even + term(i);
      odd = odd + term(i + kLanes<T>);
    }
    for (; i < rows; i += kLanes<T>) even = even + first_lanes_from(rows - i, term(i), V(0));
    return sum_of_lanes(even + odd);
  }

  // C += A^T B, for a C too small to fill vectors.
  static NOINLINE void add_inner_products(const S c, const S a, const S b) {
    for (int64_t j = 0; j < c.columns; ++j) {
      for (int64_t l = 0; l < c.rows; ++l) {
        const auto term = [&](int64_t i) INLINED { return a.vector(i, l) * b.vector(i, j); };
        c.set_entry(l, j, c.entry(l, j) + sum_down(a.rows, term));
      }
    }
  }

  // Y = Y U^-1, where U has the real `pivots`, a column, and above them the negative of `upper`.
  static NOINLINE void solve(const S y, const S upper, const S pivots) {
    for (int64_t left = 0; left < y.columns; left += kTileColumns) {
      const int64_t end = min<int64_t>(y.columns, left + kTileColumns);
      add_product_to(y.block(0, left, y.rows, end - left), y.block(0, 0, y.rows, left),
                     upper.block(0, left, left, end - left));
      for (int64_t i = 0; i < y.rows; i += S::kRowsPerVector) {
        V x[kTileColumns];
        UNROLL for (int j = 0; j < kTileColumns; ++j) {
          if (left + j >= end) break;
          x[j] = y.vector(i, left + j);
          UNROLL for (int l = 0; l < j; ++l) {
            x[j] = add_product(x[j], x[l], upper.factor(left + l, left + j));
          }
          x[j] = x[j] / real(pivots.factor(left + j, 0));
          y.set_vector(i, left + j, x[j]);
        }
      }
    }
  }

  // The same for Y U^-T. With its rows and columns reversed, U^T is upper triangular too.
  static void solve_transposed(const S y, const S upper, const S pivots) {
    solve(y.columns_reversed(), upper.columns_reversed().transposed().columns_reversed(),
          pivots.transposed().columns_reversed().transposed());
  }

 private:
  using V = Vector<T>;

  // A tile's sums take half of the registers.
  static constexpr int kTileVectors = kRegisters / 2 / kReals<T> / kTileColumns;

  template <bool kConjugate, int kVectors>
  static INLINE void add_rows(const S c, const S a, const S b, int64_t i) {
    for (; i + (kVectors - 1) * S::kRowsPerVector < c.rows; i += kVectors * S::kRowsPerVector) {
      int64_t j = 0;
      for (; j + kTileColumns <= c.columns; j += kTileColumns) {
        add_tile<kConjugate, kVectors, kTileColumns>(c, a, b, i, j);
      }
      for (; j < c.columns; ++j) add_tile<kConjugate, kVectors, 1>(c, a, b, i, j);
    }
    if constexpr (kVectors > 1) add_rows<kConjugate, kVectors / 2>(c, a, b, i);
  }

  template <bool kConjugate, int kVectors, int kColumns>
  static INLINE void add_tile(const S& c, const S& a, const S& b, int64_t top, int64_t left) {
    V sum[kColumns][kVectors];
    UNROLL for (int j = 0; j < kColumns; ++j) {
      UNROLL for (int v = 0; v < kVectors; ++v) sum[j][v] = V(0);
    }
    int64_t l = 0;
    do {
      V column[kVectors];
      UNROLL for (int v = 0; v < kVectors; ++v) column[v] =
          a.vector(top + v * S::kRowsPerVector, l);
      UNROLL for (int j = 0; j < kColumns; ++j) {
        const V factor = b.factor(l, left + j);
        UNROLL for (int v = 0; v < kVectors; ++v) {
          sum[j][v] = kConjugate ? add_conj_product(sum[j][v], column[v], factor)
                                 : add_product(sum[j][v], column[v], factor);
        }
      }
    } while (++l < a.columns);
    UNROLL for (int j = 0; j < kColumns; ++j) {
      UNROLL for (int v = 0; v < kVectors; ++v) {
        const int64_t i = top + v * S::kRowsPerVector;
        c.set_vector(i, left + j, c.vector(i, left + j) + sum[j][v]);
      }
    }
  }
};

}  // namespace metalqr::cpu::VARIANT
