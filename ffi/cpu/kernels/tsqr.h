// Tall matrices: TSQR that keeps LAPACK's reflectors.
//
// The rows below the top n are cut into leaves that fit in cache, and each is reduced to a
// triangle. The root then factors the top n rows, untouched, stacked on those triangles.
// Householder QR is unchanged by a unitary map of the rows that hold no pivot, so the root's R and
// tau are those of the whole matrix, signs included. Its Q, or V, has a triangle for each leaf,
// which the leaf's reflectors expand to that leaf's rows.
#pragma once

#include "ffi/cpu/factor_kernel.h"
#include "ffi/cpu/kernels/leaves.h"

namespace metalqr::cpu::VARIANT {

// `Kernel` is one of leaves.h.
template <typename T, typename Kernel>
class Tsqr {
 public:
  using Factor = void (*)(const Shape&, const Batch&, const Threads&, FactorKernel);

  static bool suits(const Shape& s) {
    return s.mode != kComplete && s.m - s.n >= 2 * fewest_rows(s.n);
  }

  // `factor_root` may be this again.
  static void factor(const Shape& s, const Batch& batch, const Threads& available,
                     Factor factor_root) {
    const Threads threads = available.worth(batch.count * cost<T>(s.flops(), s.m * s.n));
    const int64_t whole = whole_items(threads, batch.count);
    threads.for_each(
        whole, [&](int64_t index, int) { Tsqr(s, batch, index, Threads()).run(factor_root); });
    for (int64_t index = whole; index < batch.count; ++index) {
      Tsqr(s, batch, index, threads).run(factor_root);
    }
  }

 private:
  using R = Real<T>;

  static int64_t fewest_rows(int64_t n) {
    return max(Kernel::rows_in_cache(n), tuning::kLeafRowsPerColumn * n);
  }

  // The number of leaves is even, which threads share better.
  Tsqr(const Shape& s, const Batch& batch, int64_t index, const Threads& threads)
      : s_(s),
        f_(s, batch, index),
        tall_(s.raw ? f_.h : f_.q),
        leaves_(round_up(max<int64_t>(1, (s.m - s.n) / fewest_rows(s.n)), 2)),
        leaf_cost_(cost<T>(s.flops(), s.m * s.n) / leaves_),
        threads_(threads.worth(leaves_ * leaf_cost_, leaves_)),
        kernel_((ceil_div(s.m / s.n, leaves_) + 1) * s.n, s.n, threads_.size(),
                expands() ? leaves_ : 0),
        stacks_(expands() ? 2 : 1, (leaves_ + 1) * s.n * s.n),
        units_(leaves_ + 1, s.n) {}

  bool expands() const { return s_.mode != kTriangle; }

  void run(Factor factor_root) const {
    const int64_t n = s_.n;
    const Shape root((leaves_ + 1) * n, n, s_.mode, s_.positive);
    const auto stack = Matrix<T>::dense(stacks_[0], root.m, n);
    for_each_item(threads_, leaves_, leaf_cost_, [&](int64_t leaf, int worker) {
      Prefetcher ahead(kernel_.steps());
      fetch(leaf + 1, f_.a, ahead);
      if (expands()) fetch(leaf, tall_, ahead);
      const Matrix<T> out = expands() ? rows_of(leaf, tall_) : Matrix<T>();
      kernel_.reduce({leaf, worker, out, ahead}, rows_of(leaf, f_.a), triangle_of(leaf, stack),
                     units_[leaf]);
    });
    complete_stack(stack);

    Batch buffers;
    buffers.count = 1;
    buffers.buffers[kInput0].data = reinterpret_cast<char*>(stacks_[0]);
    buffers.buffers[kOutput0].data = reinterpret_cast<char*>(stacks_[1]);
    buffers.buffers[kOutput1].data = reinterpret_cast<char*>(s_.raw ? f_.tau : f_.r.data);
    factor_root(root, buffers, threads_, FactorKernel::kAny);

    const auto seeds = Matrix<T>::dense(stacks_[1], root.m, n, s_.raw);
    for_each_item(threads_, expands() ? leaves_ : 0, leaf_cost_, [&](int64_t leaf, int worker) {
      Prefetcher ahead(kernel_.steps());
      fetch(leaf + 1, tall_, ahead);
      kernel_.expand({leaf, worker, rows_of(leaf, tall_), ahead}, triangle_of(leaf, seeds));
    });

    const Matrix<T> r = s_.raw ? f_.h : f_.r;
    Threads().for_each(n, [&](int64_t i, int) {  // as tasks, to flush subnormals like the rest
      for (int64_t j = 0; expands() && j < n; ++j) tall_(i, j) = seeds(i, j);
      for (int64_t j = i; j < n; ++j) r(i, j) = r(i, j) * root_units()[j];
    });
  }

  // Each leaf has scaled its columns for itself. This brings them, and the top rows, to the largest
  // of their units.
  void complete_stack(const Matrix<T>& stack) const {
    const int64_t n = s_.n;
    const Threads threads = threads_.worth(cost<T>(0, stack.rows * n));
    threads.for_each(n, [&](int64_t j, int) {
      R largest = 0;
      for (int64_t i = 0; i < n; ++i) largest = max(largest, magnitude(f_.a(i, j)));
      R unit = unit_for(largest);
      for (int64_t leaf = 0; leaf < leaves_; ++leaf) unit = max(unit, units_[leaf][j]);
      for (int64_t i = 0; i < n; ++i) stack(i, j) = f_.a(i, j) * (1 / unit);
      root_units()[j] = unit;
    });
    for_each_item(threads, leaves_, cost<T>(0, n * n), [&](int64_t leaf, int) {
      T* const triangle = triangle_of(leaf, stack).data;
      R* const ratios = units_[leaf];
      for (int64_t j = 0; j < n; ++j) ratios[j] /= root_units()[j];
      for (int64_t i = 0; i < n; ++i) {
        for (int64_t j = i; j < n; ++j) triangle[i * n + j] = triangle[i * n + j] * ratios[j];
      }
    });
  }

  // Leaves start at multiples of n. Then those of a root hold whole triangles, and their pivots
  // never fill in a triangle's zeros.
  Matrix<T> rows_of(int64_t leaf, const Matrix<T>& matrix) const {
    const auto start = [&](int64_t i) {
      return i == leaves_ ? s_.m : (1 + (s_.m / s_.n - 1) * i / leaves_) * s_.n;
    };
    return matrix.block(start(leaf), 0, start(leaf + 1) - start(leaf), s_.n);
  }

  Matrix<T> triangle_of(int64_t leaf, const Matrix<T>& stack) const {
    return stack.block((leaf + 1) * s_.n, 0, s_.n, s_.n);
  }

  R* root_units() const { return units_[leaves_]; }

  void fetch(int64_t leaf, const Matrix<T>& matrix, Prefetcher& ahead) const {
    if (leaf == leaves_ || matrix.by_columns) return;
    const Matrix<T> rows = rows_of(leaf, matrix);
    ahead.add(rows.data, rows.rows * rows.columns * sizeof(T));
  }

  const Shape s_;
  const Factors<T> f_;
  const Matrix<T> tall_;  // the output that has A's shape
  const int64_t leaves_;
  const double leaf_cost_;
  const Threads threads_;
  const Kernel kernel_;
  const Arrays<T> stacks_;  // the root's input and tall output
  const Arrays<R> units_;   // of each leaf's columns, and then the root's
};

}  // namespace metalqr::cpu::VARIANT
