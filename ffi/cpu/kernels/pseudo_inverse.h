// Operation::kPseudoInverse for matrices that do not suit the lanes.
#pragma once

#include "ffi/cpu/kernels/blocked.h"
#include "ffi/cpu/kernels/columns.h"
#include "ffi/cpu/kernels/lanes.h"
#include "ffi/cpu/kernels/triangle.h"

namespace metalqr::cpu::VARIANT {

template <typename T>
class PseudoInverse {
 public:
  // For a few right sides.
  static void by_columns(const Problem& p, const Batch& batch, const Threads& threads) {
    const int64_t k = p.reflectors;
    const auto work = [&](int64_t index, const ColumnCopy<T>& x, T* space) {
      const Operands<T> operands(p, batch, index);
      const Solver r = solver(k, space, x.ahead);
      prepare(r, operands.h);
      x.load(operands.c);
      r.pseudo_inverse(x, p, operands.h.data, p.rows, operands.tau, x.units);
      x.store(operands.product);
    };
    Columns<T>::for_each_matrix(
        batch, threads, {p.rows, k, p.columns, Solver::passes(k, p.columns), size(k)}, work);
  }

  // For many, which the substitutions then take one in each lane.
  static void by_strips(const Problem& p, const Batch& batch, const Threads& threads) {
    const int64_t k = p.reflectors;
    const Arrays<T> spaces(batch.count, size(k));
    const double each = cost<T>(0, size(k));
    for_each_item(threads.worth(batch.count * each, batch.count), batch.count, each,
                  [&](int64_t index, int) {
                    Prefetcher idle;
                    prepare(solver(k, spaces[index], idle), Operands<T>(p, batch, index).h);
                  });
    Blocked<T>::apply(p, batch, threads, [&](int64_t index, const Strips<T>& c, auto reflect) {
      Prefetcher idle;
      solver(k, spaces[index], idle)
          .template pseudo_inverse<LaneLoops<T>>(
              p.adjoint, c.data, c.stride, round_up(p.rows, kRowMultiple<T>), c.count, reflect);
    });
  }

 private:
  using Solver = Triangle<T, ColumnLoops<T>>;

  static int64_t stride(int64_t k) { return round_up(k, kLanes<T>); }
  static int64_t size(int64_t k) { return (k + Solver::kSpareColumns) * stride(k); }

  static Solver solver(int64_t k, T* space, Prefetcher& ahead) {
    return {space, stride(k), k, space + k * stride(k), ahead};
  }

  static void prepare(const Solver& r, const Matrix<T>& h) {
    for (int64_t j = 0; j < r.n; ++j) __builtin_memcpy(r.column(j), &h(0, j), (j + 1) * sizeof(T));
    r.prepare(h.rows);
  }
};

}  // namespace metalqr::cpu::VARIANT
