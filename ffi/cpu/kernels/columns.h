// Matrices of a few long columns, which would leave most of a strip empty.
//
// A thread copies a matrix to column-major order and runs the unblocked algorithms, with vectors
// that run down a column.
#pragma once

#include "ffi/cpu/kernels/unblocked.h"

namespace metalqr::cpu::VARIANT {

template <typename T>
struct ColumnLoops {
  using R = Real<T>;
  using V = Vector<T>;
  using X = Real<V>;

  // Calls visit(i, count) for the entries short of a whole vector, then visit(i) for each vector.
  // The short part is first, so that the vectors stay in place as a column's tail shrinks.
  template <typename Visit>
  static INLINE void for_each_vector(int64_t from, int64_t to, Visit visit) {
    const int head = (to - from) & (kLanes<T> - 1);
    if (head) visit(from, head);
    for (int64_t i = from + head; i < to; i += kLanes<T>) visit(i);
  }

  static NOINLINE R largest(const T* x, int64_t size) {
    X most = 0;
    for_each_vector(0, size, [&](int64_t i, auto... count) {
      most = max(most, magnitude(load<V>(x + i, count...)));
    });
    return most.reduce(max<X>);
  }

  static NOINLINE void multiply(T* x, int64_t size, const T factor) {
    for_each_vector(0, size, [&](int64_t i, auto... count) {
      store(x + i, load<V>(x + i, count...) * splat<V>(factor), count...);
    });
  }

  template <bool kAdd, bool kSum, int kColumns>
  static INLINE void sweep(T* c, int64_t stride, int64_t from, int64_t to, const T* v,
                           const T (&w)[kColumns], const T* u, T (&sums)[kColumns]) {
    constexpr int64_t kPiece = kSumPiece * kLanes<T>;
    V factors[kColumns], totals[kColumns];
    UNROLL for (int k = 0; k < kColumns; ++k) {
      if constexpr (kAdd) factors[k] = splat<V>(w[k]);
      totals[k] = V(0);
    }
    for (int64_t end = from + (to - from) % kPiece; from < to; from = end, end += kPiece) {
      V sum[kColumns];
      UNROLL for (int k = 0; k < kColumns; ++k) sum[k] = V(0);
      for_each_vector(from, end, [&](int64_t i, auto... count) INLINED {
        const V v_entries = load<V>(v + i, count...), u_entries = load<V>(u + i, count...);
        UNROLL for (int k = 0; k < kColumns; ++k) {
          V x = load<V>(c + k * stride + i, count...);
          if constexpr (kAdd)
            store(c + k * stride + i, x = add_product(x, v_entries, factors[k]), count...);
          if constexpr (kSum) sum[k] = add_conj_product(sum[k], u_entries, x);
        }
      });
      UNROLL for (int k = 0; k < kColumns; ++k) totals[k] = totals[k] + sum[k];
    }
    UNROLL for (int k = 0; k < kColumns; ++k) sums[k] = sum_of_lanes(totals[k]);
  }

 private:
  static INLINE T sum_of_lanes(const V& x) {
    const auto add = [](const X& a, const X& b) { return a + b; };
    if constexpr (kIsComplex<T>)
      return {x.re.reduce(add), x.im.reduce(add)};
    else
      return x.reduce(add);
  }
};

template <typename T>
class Columns {
 public:
  static void factor(const Shape& s, const Batch& batch, const Threads& threads) {
    for_each_matrix(batch, threads, s.m, max(s.n, s.q_columns), s.flops(), s.k,
                    [&](int64_t index, const Algorithms& x, T* spare) {
                      const Factors<T> f(s, batch, index);
                      T *const tau = s.raw ? f.tau : spare, *const signs = spare + s.n,
                               *const units = signs + s.n;
                      copy(f.a, view(x, s.n));
                      x.factor(s, tau, signs, units);
                      if (s.raw) return copy(view(x, s.n), f.h);
                      for (int64_t i = 0; i < s.r_rows; ++i) {
                        for (int64_t j = 0; j < s.n; ++j)
                          f.r(i, j) = i <= j ? x.column(j)[i] : T(0);
                      }
                      x.form_q(s, tau, signs);
                      copy(view(x, s.q_columns), f.q);
                    });
  }

  static void apply(const Problem& p, const Batch& batch, const Threads& threads) {
    const double flops = 4.0 * p.rows * p.reflectors * p.columns;
    for_each_matrix(batch, threads, p.rows, p.columns, flops,
                    Algorithms::passes(p.reflectors, p.columns),
                    [&](int64_t index, const Algorithms& x, T* spare) {
                      const Operands<T> operands(p, batch, index);
                      copy(operands.c, view(x, p.columns));
                      x.apply(p, operands.h.data, p.rows, operands.tau, spare);
                      copy(view(x, p.columns), operands.product);
                    });
  }

 private:
  using Algorithms = Unblocked<T, ColumnLoops<T>>;

  static Matrix<T> view(const Algorithms& x, int64_t columns) {
    return {x.data, x.rows, columns, x.stride, true};
  }

  // Calls work(index, a workspace matrix, three more entries for each column) for each matrix.
  template <typename Work>
  static void for_each_matrix(const Batch& batch, const Threads& available, int64_t rows,
                              int64_t columns, double flops, int64_t passes, Work work) {
    const double each = cost<T>(tuning::kColumnSlowdown * flops, rows * columns);
    const Threads threads = available.worth(batch.count * each, batch.count);
    const int64_t stride = (ceil_div(rows, kLanes<T>) | 1) * kLanes<T>;
    const Arrays<T> workspaces(threads.size(), round_up((stride + 3) * columns, kCacheLine));
    for_each_item(threads, batch.count, each, [&](int64_t index, int worker) {
      T* const memory = workspaces[worker];  // columns end on a vector's boundary
      Prefetcher ahead(passes, batch, index + 1, 1);
      work(index, Algorithms{memory + stride - rows, stride, rows, ahead},
           memory + stride * columns);
    });
  }

  static NOINLINE void copy(const Matrix<T> from, const Matrix<T> to) {
    constexpr int64_t kRowsInCache = 512;
    const int64_t from_step = from.by_columns ? 1 : from.stride,
                  to_step = to.by_columns ? 1 : to.stride;
    for (int64_t top = 0; top < to.rows; top += kRowsInCache) {
      const int64_t size = min(kRowsInCache, to.rows - top);
      for (int64_t j = 0; j < to.columns; ++j) {
        const T* const source = &from(top, j);
        T* const target = &to(top, j);
        if (from_step == 1 && to_step == 1) {
          __builtin_memcpy(target, source, size * sizeof(T));
        } else {
          UNROLL for (int64_t i = 0; i < size; ++i) target[i * to_step] = source[i * from_step];
        }
      }
    }
  }
};

}  // namespace metalqr::cpu::VARIANT
