// Views of the caller's matrices, and typed workspace.
#pragma once

#include "ffi/cpu/kernels/numbers.h"
#include "ffi/cpu/memory.h"
#include "ffi/cpu/threads.h"
#include "ffi/cpu/tuning.h"
#include "ffi/problem.h"

namespace metalqr::cpu::VARIANT {

INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

template <typename T>
struct Matrix {
  T* data = nullptr;
  int64_t rows = 0, columns = 0;
  int64_t stride = 0;  // between rows, or between columns if `by_columns`
  bool by_columns = false;

  static Matrix dense(T* data, int64_t rows, int64_t columns, bool by_columns = false) {
    return {data, rows, columns, by_columns ? rows : columns, by_columns};
  }

  T& operator()(int64_t i, int64_t j) const {
    return data[by_columns ? j * stride + i : i * stride + j];
  }

  // Up to `height` x `width` entries, from (i, j).
  Matrix block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {&(*this)(i, j), min(height, rows - i), min(width, columns - j), stride, by_columns};
  }
};

template <typename T>
T* matrix_at(const Batch& batch, Slot slot, int64_t index) {
  const Batch::Buffer& buffer = batch.buffers[slot];
  return reinterpret_cast<T*>(buffer.data + index * buffer.bytes_per_matrix);
}

// The sizes of Operation::kFactor.
struct Shape {
  int64_t m, n, k;
  int64_t q_columns, r_rows;  // zero where the mode has no such output
  Mode mode;
  bool raw, positive;

  Shape(int64_t m, int64_t n, Mode mode, bool positive)
      : m(m),
        n(n),
        k(min(m, n)),
        q_columns(mode == kComplete  ? m
                  : mode == kReduced ? k
                                     : 0),
        r_rows(mode == kComplete ? m
               : mode == kRaw    ? 0
                                 : k),
        mode(mode),
        raw(mode == kRaw),
        positive(positive) {}

  // To within a small factor.
  double flops() const { return 2.0 * m * k * (n + q_columns); }
};

// One matrix's buffers for Operation::kFactor. Mode raw has h and tau; the others q and r.
template <typename T>
struct Factors {
  Matrix<T> a, q, r, h;
  T* tau = nullptr;

  Factors(const Shape& s, const Batch& batch, int64_t index)
      : a(Matrix<T>::dense(matrix_at<T>(batch, kInput0, index), s.m, s.n)) {
    T* const output0 = matrix_at<T>(batch, kOutput0, index);
    T* const output1 = matrix_at<T>(batch, kOutput1, index);
    if (s.raw) {
      h = Matrix<T>::dense(output0, s.m, s.n, true);
      tau = output1;
    } else {
      q = Matrix<T>::dense(output0, s.m, s.q_columns);
      r = Matrix<T>::dense(output1, s.r_rows, s.n);
    }
  }
};

[[gnu::flatten]] inline int64_t rows_of(const Problem& p, Slot slot) {
  return p.shape(slot).sizes[0];
}

// The pseudo-inverse is R^-1 Q^H.
inline bool takes_adjoint_of_q(const Problem& p) {
  return p.adjoint != (p.operation == Operation::kPseudoInverse);
}

// One matrix's buffers for Operation::kApply and kPseudoInverse.
template <typename T>
struct Operands {
  Matrix<T> h, c, product;
  const T* tau;

  Operands(const Problem& p, const Batch& batch, int64_t index)
      : h(Matrix<T>::dense(matrix_at<T>(batch, kInput0, index), p.rows, p.reflectors, true)),
        c(Matrix<T>::dense(matrix_at<T>(batch, kInput2, index), rows_of(p, kInput2), p.columns)),
        product(Matrix<T>::dense(matrix_at<T>(batch, kOutput0, index), rows_of(p, kOutput0),
                                 p.columns)),
        tau(matrix_at<T>(batch, kInput1, index)) {}
};

// `count` uninitialised arrays of `size` items each.
template <typename X>
class Arrays {
 public:
  Arrays(int64_t count, int64_t size) : size_(size), memory_(count * size, sizeof(X)) {}

  X* operator[](int64_t index) const { return static_cast<X*>(memory_.data()) + index * size_; }

 private:
  int64_t size_;
  Allocation memory_;
};

// The work of `flops` operations on `elements` of T, in float32 operations that take as long.
template <typename T>
double cost(double flops, double elements) {
  return (flops * kReals<T> + elements * tuning::kFlopsPerElement) * sizeof(T) / sizeof(float);
}

// How many of some items go whole to one thread each. The threads share each of the rest, which
// would otherwise leave some of them idle for long.
inline int64_t whole_items(const Threads& threads, int64_t items) {
  const bool many = threads.size() == 1 || items >= tuning::kTasksPerThread * threads.size();
  return many ? items : items - items % threads.size();
}

// As Threads::for_each_apart. Small items are taken several at a time, though never so many that
// the threads finish far apart.
template <typename Work>
void for_each_item(const Threads& threads, int64_t items, double item_cost, Work work) {
  if (threads.size() == 1) return threads.for_each(items, work);
  const int64_t per_task =
      max<int64_t>(1, min<int64_t>(tuning::kFlopsPerTask / item_cost,
                                   items / threads.size() / tuning::kTasksPerThread));
  threads.for_each_apart(ceil_div(items, per_task), [&](int64_t task, int worker) {
    for (int64_t item = task * per_task; item < min(items, (task + 1) * per_task); ++item) {
      work(item, worker);
    }
  });
}

}  // namespace metalqr::cpu::VARIANT
