// Matrices of a few long columns, which would leave most of a strip empty.
//
// A thread copies a matrix to column-major order and runs the unblocked algorithms, with vectors
// that run down a column.
#pragma once

#include "ffi/cpu/kernels/narrow.h"
#include "ffi/cpu/kernels/unblocked.h"

namespace metalqr::cpu::VARIANT {

template <typename T>
struct ColumnLoops {
  using R = Real<T>;
  using V = Vector<T>;
  using X = Real<V>;

  // Independent results that cover the latency of an operation.
  static constexpr int kChains = 4;

  // Calls visit(0, i, count) for the entries short of a whole vector, then visit(chain, i) for each
  // vector. The short part is first, so that the vectors stay in place as a column's tail shrinks.
  template <int kCount, typename Visit>
  static INLINE void for_each_vector(int64_t from, int64_t to, Visit visit) {
    const int head = (to - from) & (kLanes<T> - 1);
    if (head) visit(0, from, head);
    int64_t i = from + head;
    for (; kCount > 1 && i + kCount * kLanes<T> <= to; i += kCount * kLanes<T>) {
      UNROLL for (int chain = 0; chain < kCount; ++chain) visit(chain, i + chain * kLanes<T>);
    }
    for (; i < to; i += kLanes<T>) visit(0, i);
  }

  static NOINLINE R largest(const T* x, int64_t size) {
    X most[kChains] = {0, 0, 0, 0};
    for_each_vector<kChains>(0, size, [&](int chain, int64_t i, auto... count) INLINED {
      most[chain] = max(most[chain], magnitude(load<V>(x + i, count...)));
    });
    return max(max(most[0], most[1]), max(most[2], most[3])).reduce([](const X& a, const X& b) {
      return max(a, b);
    });
  }

  static NOINLINE void multiply(T* x, int64_t size, const T factor) {
    for_each_vector<1>(0, size, [&](int, int64_t i, auto... count) {
      store(x + i, load<V>(x + i, count...) * splat<V>(factor), count...);
    });
  }

  template <bool kAdd, bool kSum, int kColumns>
  static INLINE void sweep(T* c, int64_t stride, int64_t from, int64_t to, const T* v,
                           const T (&w)[kColumns], const T* u, T (&sums)[kColumns]) {
    constexpr int kCount = kSum ? std::max(1, kChains / kColumns / kReals<T>) : 1;
    constexpr int64_t kPiece = kSumPiece * kLanes<T>;
    V factors[kColumns], totals[kColumns], excess[kColumns];
    UNROLL for (int k = 0; k < kColumns; ++k) {
      if constexpr (kAdd) factors[k] = splat<V>(w[k]);
      totals[k] = excess[k] = V(0);
    }
    for (int64_t end = from + (to - from) % kPiece; from < to; from = end, end += kPiece) {
      V sum[kCount * kColumns];
      UNROLL for (V& x : sum) x = V(0);
      for_each_vector<kCount>(from, end, [&](int chain, int64_t i, auto... count) INLINED {
        const V v_entries = load<V>(v + i, count...), u_entries = load<V>(u + i, count...);
        UNROLL for (int k = 0; k < kColumns; ++k) {
          V x = load<V>(c + k * stride + i, count...);
          if constexpr (kAdd) {
            store(c + k * stride + i, x = add_product(x, v_entries, factors[k]), count...);
          }
          V& own = sum[chain * kColumns + k];
          if constexpr (kSum) own = add_conj_product(own, u_entries, x);
        }
      });
      UNROLL for (int k = kColumns; k < kCount * kColumns; ++k) sum[k % kColumns] =
          sum[k % kColumns] + sum[k];
      UNROLL for (int k = 0; k < kColumns; ++k) add_compensated(totals[k], excess[k], sum[k]);
    }
    UNROLL for (int k = 0; k < kColumns; ++k) sums[k] = sum_of_lanes(totals[k]);
  }
};

// A thread's column-major copy of a matrix, with three more entries for each column.
template <typename T>
struct ColumnCopy : Unblocked<T, ColumnLoops<T>> {
  T *tau, *signs, *units;

  static int64_t size(int64_t rows, int64_t columns) {
    return round_up((stride_for(rows) + 3) * columns, kCacheLine);
  }

  // The columns end on a vector's boundary.
  ColumnCopy(int64_t rows, int64_t columns, T* workspace, Prefetcher& ahead)
      : Unblocked<T, ColumnLoops<T>>{workspace + stride_for(rows) - rows, stride_for(rows), rows,
                                     ahead},
        tau(workspace + stride_for(rows) * columns),
        signs(tau + columns),
        units(signs + columns) {}

  void load(const Matrix<T>& from) const { copy(from, corner_like(from)); }
  void store(const Matrix<T>& to) const { copy(corner_like(to), to); }

  void store_triangle(const Matrix<T>& to) const {
    for (int64_t i = 0; i < to.rows; ++i) {
      for (int64_t j = 0; j < to.columns; ++j) to(i, j) = i <= j ? this->column(j)[i] : T(0);
    }
  }

 private:
  static int64_t stride_for(int64_t rows) { return (ceil_div(rows, kLanes<T>) | 1) * kLanes<T>; }

  Matrix<T> corner_like(const Matrix<T>& other) const {
    return {this->data, other.rows, other.columns, this->stride, true};
  }

  static NOINLINE void copy(const Matrix<T> from, const Matrix<T> to) {
    constexpr int64_t kRowsInCache = 512;
    const int64_t from_step = from.by_columns ? 1 : from.stride,
                  to_step = to.by_columns ? 1 : to.stride;
    if (from_step == 1 && to_step == 1) {
      for (int64_t j = 0; j < to.columns; ++j)
        __builtin_memcpy(&to(0, j), &from(0, j), to.rows * sizeof(T));
      return;
    }
    for (int64_t top = copy_narrow(from, to); top < to.rows; top += kRowsInCache) {
      const int64_t size = min(kRowsInCache, to.rows - top);
      for (int64_t j = 0; j < to.columns; ++j) {
        const T* const source = &from(top, j);
        T* const target = &to(top, j);
        UNROLL for (int64_t i = 0; i < size; ++i) target[i * to_step] = source[i * from_step];
      }
    }
  }

  // Returns the number of rows copied. An element of up to 8 bytes moves as one real.
  static INLINE int64_t copy_narrow(const Matrix<T>& from, const Matrix<T>& to) {
    using Lane = std::conditional_t<sizeof(T) == sizeof(float), float, double>;
    const Matrix<T>& rows = from.by_columns ? to : from;
    const Matrix<T>& columns = from.by_columns ? from : to;
    if (sizeof(T) > sizeof(Lane) || rows.stride != rows.columns) return 0;
    return (from.by_columns ? transpose_narrow<false, Lane>
                            : transpose_narrow<true, Lane>)(reinterpret_cast<Lane*>(rows.data),
                                                            rows.rows, rows.columns,
                                                            reinterpret_cast<Lane*>(columns.data),
                                                            columns.stride);
  }
};

template <typename T>
class Columns {
 public:
  static void factor(const Shape& s, const Batch& batch, const Threads& threads) {
    const auto work = [&](int64_t index, const ColumnCopy<T>& x, T*) {
      const Factors<T> f(s, batch, index);
      x.load(f.a);
      x.factor(s, s.raw ? f.tau : x.tau, x.signs, x.units);
      if (s.raw) return x.store(f.h);
      x.store_triangle(f.r);
      x.form_q(s, x.tau, x.signs);
      x.store(f.q);
    };
    const int64_t n = max(s.n, s.q_columns);
    for_each_matrix(batch, threads, {s.m, s.k, n, ColumnCopy<T>::passes(s.k, n)}, work);
  }

  static void apply(const Problem& p, const Batch& batch, const Threads& threads) {
    const auto work = [&](int64_t index, const ColumnCopy<T>& x, T*) {
      const Operands<T> operands(p, batch, index);
      x.load(operands.c);
      x.apply(p, operands.h.data, p.rows, operands.tau, x.units);
      x.store(operands.product);
    };
    const int64_t passes = ColumnCopy<T>::passes(p.reflectors, p.columns);
    for_each_matrix(batch, threads, {p.rows, p.reflectors, p.columns, passes}, work);
  }

  // In each matrix, k reflectors meet m x n entries.
  struct Sizes {
    int64_t m, k, n, passes, spare = 0;
  };

  // Calls work(index, workspace, `spare` more entries) for each matrix.
  template <typename Work>
  static void for_each_matrix(const Batch& batch, const Threads& available, const Sizes s,
                              Work work) {
    const double each =
        cost<T>(tuning::kColumnSlowdown * 4.0 * s.m * s.k * s.n, s.m * s.n + s.spare);
    const Threads threads = available.worth(batch.count * each, batch.count);
    const int64_t size = ColumnCopy<T>::size(s.m, s.n);
    const Arrays<T> workspaces(threads.size(), size + s.spare);
    for_each_item(threads, batch.count, each, [&](int64_t index, int worker) {
      Prefetcher ahead(s.passes, batch, index + 1, 1);
      work(index, ColumnCopy<T>(s.m, s.n, workspaces[worker], ahead), workspaces[worker] + size);
    });
  }
};

}  // namespace metalqr::cpu::VARIANT
