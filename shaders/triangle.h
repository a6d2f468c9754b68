// The R of Operation::kPseudoInverse, as jax_metalqr/_lstsq.py treats it: its scaling, the test of
// its rank, and substitutions. A team is one column of lanes (tile.h). A lane owns the same rows of
// R and of the vectors, which are tiles of one column.
#pragma once

#include "scaling.h"
#include "tile_io.h"

template <typename T, int Lanes, int Size>
struct Triangle {
  static CONSTEXPR int kLanes = Lanes, kSize = Size, kSlots = divide_up(Size, Lanes);
  using Vector = Tile<T, Lanes, 1, kSlots, 1>;

  T above[Size][kSlots];  // each scaled column, without its diagonal
  // Of the column whose diagonal is in each slot: that entry, its norm, and how it was scaled.
  Real<T> pivot[kSlots], inverse[kSlots], norm[kSlots];
  int exponent[kSlots];  // 2^exponent undoes it
};

template <typename X>
INLINE X not_a_number() {
  return gpu::bit_cast<X>(static_cast<typename Format<sizeof(X)>::Bits>(-1));
}

// x 2^exponent, where that power may be out of range.
template <typename T>
INLINE T shifted(T x, int exponent) {
  return x * power_of_two<Real<T>>(exponent / 2) * power_of_two<Real<T>>(exponent - exponent / 2);
}

template <typename Vector>
INLINE auto squares_of(THREAD Vector& x) {
  using T = typename Vector::Scalar;
  Real<T> sum[1] = {0};
  UNROLL for (int i = 0; i < Vector::kRowSlots; ++i) sum[0] = add_square(x.at[i][0], sum[0]);
  reduce_over_lanes<kSum, 0, 1, Vector::kRowThreads, 1>(sum);
  return sum[0];
}

// From the top of `Size` columns of `rows` entries, where each lane scales its own in place. `x` is
// the team's, and is overwritten.
template <typename R, typename T>
INLINE void take_triangle(THREAD R& r, THREAD typename R::Vector& x, SHARED T* h, int rows) {
  UNROLL for (int slot = 0; slot < R::kSlots; ++slot) {
    const int first = slot * R::kLanes, end = smaller(first + R::kLanes, R::kSize);
    Real<T> pivot = 1, squares = 1, undo = 1;
    ROLLED for (int j = first; j < end; ++j) {
      const View<false, SHARED T*> column = dense<false>(h + j * rows, j + 1, 1);
      Real<T> scale[1];
      load<1>(x, column);
      scale_columns<1>(x, scale);
      const Real<T> sum = squares_of(x);
      if (row_of(x, slot) == j) {
        pivot = real_part(x.at[slot][0]);
        squares = sum;
        undo = scale[0];
      }
      store<R::kSlots, 1, false>(x, column);
    }
    r.pivot[slot] = pivot;
    r.inverse[slot] = reciprocal(pivot);
    r.norm[slot] = squares * gpu::rough_rsqrt(squares);
    r.exponent[slot] = exponent_of(undo);
  }
  UNROLL for (int j = 0; j < R::kSize; ++j) {
    UNROLL for (int i = 0; i <= j / R::kLanes; ++i) {
      const bool above = i < j / R::kLanes || row_of(x, i) < j;
      r.above[j][i] = above ? h[j * rows + row_of(x, i)] : scalar<T>(0);
    }
  }
}

// x / pivot, refined so that a quotient that is exact stays so.
template <typename R, typename T>
INLINE T over_pivot(const THREAD R& r, int slot, T x) {
  const T rough = x * r.inverse[slot];
  return rough + multiply_add(rough, scalar<T>(-r.pivot[slot]), x) * r.inverse[slot];
}

// x = R^-1 x, in its first `Size` rows.
template <typename R, typename Vector>
INLINE void substitute_back(const THREAD R& r, THREAD Vector& x) {
  using T = typename Vector::Scalar;
  UNROLL for (int j = R::kSize - 1; j >= 0; --j) {
    const int slot = j / R::kLanes;
    const T solved = from_neighbour<R::kLanes>(x.index, j, over_pivot(r, slot, x.at[slot][0]));
    UNROLL for (int i = 0; i <= slot; ++i) {
      x.at[i][0] = multiply_add(r.above[j][i], -solved, x.at[i][0]);
    }
  }
  UNROLL for (int i = 0; i < R::kSlots; ++i) x.at[i][0] = over_pivot(r, i, x.at[i][0]);
}

// x = R^-H x
template <typename R, typename Vector>
INLINE void substitute_forward(const THREAD R& r, THREAD Vector& x) {
  using T = typename Vector::Scalar;
  UNROLL for (int j = 0; j < R::kSize; ++j) {
    const int slot = j / R::kLanes;
    T sum[1] = {scalar<T>(0)};
    UNROLL for (int i = 0; i <= slot; ++i) {
      sum[0] = multiply_add(conjugate(r.above[j][i]), x.at[i][0], sum[0]);
    }
    reduce_over_lanes<kSum, 0, 1, R::kLanes, 1>(sum);
    if (row_of(x, slot) == j) x.at[slot][0] = over_pivot(r, slot, x.at[slot][0] + -sum[0]);
  }
}

template <typename R>
INLINE void times_norms(const THREAD R& r, THREAD typename R::Vector& x) {
  UNROLL for (int i = 0; i < R::kSlots; ++i) x.at[i][0] = x.at[i][0] * r.norm[i];
}

// Whether R with unit columns is further than `Level` eps from singular. An overflow says no.
template <int Level, typename R>
INLINE bool has_full_rank(const THREAD R& r, THREAD typename R::Vector& x) {
  using T = typename R::Vector::Scalar;
  using X = Real<T>;
  const X eps = power_of_two<X>(-Format<sizeof(X)>::kFraction);
  UNROLL for (int i = 0; i < R::kSlots; ++i) {
    const unsigned seed = (row_of(x, i) + 1) * 2654435761u;  // squared, it shows no pattern
    const X start = X(static_cast<int>(seed * seed)) * (eps / (1 << 28));  // within 8 eps
    x.at[i][0] = scalar<T>(row_of(x, i) < R::kSize ? start : 0);
  }
  substitute_back(r, x);
  times_norms(r, x);
  times_norms(r, x);
  substitute_forward(r, x);
  const X before = squares_of(x);
  substitute_back(r, x);
  times_norms(r, x);
  return squares_of(x) * (Level * eps) * (Level * eps) < before;
}
