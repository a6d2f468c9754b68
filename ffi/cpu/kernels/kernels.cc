// Chooses a kernel for a problem. Compiled once for each instruction set, in namespace VARIANT.
//
// Any function outside that namespace that is not inlined here might be shared by the linker with
// a variant for an older processor. So the kernels use almost none of the standard library.

#include "ffi/cpu/kernels/blocked.h"
#include "ffi/cpu/kernels/columns.h"
#include "ffi/cpu/kernels/lanes.h"
#include "ffi/cpu/kernels/one_row.h"
#include "ffi/cpu/kernels/pseudo_inverse.h"
#include "ffi/cpu/kernels/pullback.h"
#include "ffi/cpu/kernels/solve.h"
#include "ffi/cpu/kernels/tangents.h"
#include "ffi/cpu/kernels/tsqr.h"
#include "ffi/cpu/variants.h"

namespace metalqr::cpu::VARIANT {
namespace {

// Whether a batch fills enough lanes, with matrices of `entries` that stay in cache together.
template <typename T>
bool suits_lanes(const Batch& batch, int64_t entries) {
  return batch.count > 1 && batch.count * tuning::kLanesPerMatrix >= kLanes<T> &&
         entries <= tuning::kLaneEntries;
}

// For a call with no plan, and for the root of a tree.
template <typename T>
FactorKernel own_choice(const Shape& s, const Batch& batch) {
  using K = FactorKernel;
  const int64_t columns = max(s.n, s.q_columns);
  if (suits_lanes<T>(batch, s.m * columns)) return K::kLanes;
  if (2 * columns <= kWidth<T> && s.m >= tuning::kLongColumn) {
    return Tsqr<T, ColumnLeaves<T>>::suits(s) ? K::kColumnTree : K::kColumns;
  }
  return Tsqr<T, StripLeaves<T>>::suits(s) ? K::kStripTree : K::kStrips;
}

template <typename T>
void factor(const Shape& s, const Batch& batch, const Threads& threads, FactorKernel kernel) {
  if (s.m == 1 && s.n >= tuning::kLongRow) return factor_one_row<T>(s, batch, threads);
  switch (kernel == FactorKernel::kAny ? own_choice<T>(s, batch) : kernel) {
    case FactorKernel::kLanes:
      return Lanes<T>::factor(s, batch, threads);
    case FactorKernel::kColumns:
      return Columns<T>::factor(s, batch, threads);
    case FactorKernel::kColumnTree:
      return Tsqr<T, ColumnLeaves<T>>::factor(s, batch, threads, factor<T>);
    case FactorKernel::kStripTree:
      return Tsqr<T, StripLeaves<T>>::factor(s, batch, threads, factor<T>);
    default:
      return Blocked<T>::factor(s, batch, threads);
  }
}

// Operation::kApply or kPseudoInverse.
template <typename T>
void apply(const Problem& p, const Batch& batch, const Threads& threads) {
  const bool few = 2 * p.columns <= kWidth<T>;
  if (suits_lanes<T>(batch, p.rows * (p.columns + p.reflectors))) {
    Lanes<T>::apply(p, batch, threads);
  } else if (p.operation == Operation::kPseudoInverse) {
    (few ? PseudoInverse<T>::by_columns : PseudoInverse<T>::by_strips)(p, batch, threads);
  } else {
    few ? Columns<T>::apply(p, batch, threads) : Blocked<T>::apply(p, batch, threads);
  }
}

template <typename T, template <typename, bool> class Kernel>
void differentiate(const Problem& p, const Batch& batch, const Threads& threads) {
  const bool lanes = suits_lanes<T>(batch, 2 * p.rows * p.columns);
  (lanes ? Kernel<T, true>::run : Kernel<T, false>::run)(p, batch, threads);
}

template <typename T>
void run_typed(const Problem& p, const Batch& batch, const Threads& threads, FactorKernel kernel) {
  switch (p.operation) {
    case Operation::kFactor:
      return factor<T>({p.rows, p.columns, p.mode, p.positive}, batch, threads, kernel);
    case Operation::kApply:
    case Operation::kPseudoInverse:
      return apply<T>(p, batch, threads);
    case Operation::kSolve: {
      const bool lanes = suits_lanes<T>(batch, (p.rows + p.columns) * p.columns);
      return (lanes ? solve<T, true> : solve<T, false>)(p, batch, threads);
    }
    case Operation::kPullback:
      return differentiate<T, Pullback>(p, batch, threads);
    case Operation::kTangents:
      return differentiate<T, Tangents>(p, batch, threads);
  }
}

}  // namespace

void run(const Problem& problem, const Batch& batch, const Threads& threads, FactorKernel kernel) {
  switch (problem.dtype) {
    case Dtype::kFloat32:
      return run_typed<float>(problem, batch, threads, kernel);
    case Dtype::kFloat64:
      return run_typed<double>(problem, batch, threads, kernel);
    case Dtype::kComplex64:
      return run_typed<Complex<float>>(problem, batch, threads, kernel);
    case Dtype::kComplex128:
      return run_typed<Complex<double>>(problem, batch, threads, kernel);
  }
}

}  // namespace metalqr::cpu::VARIANT
