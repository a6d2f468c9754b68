// A matrix of one long row. Its Q is a number of modulus 1, so R is a multiple of the row.
#pragma once

#include "ffi/cpu/kernels/matrix.h"
#include "ffi/cpu/kernels/reflector.h"

namespace metalqr::cpu::VARIANT {

template <typename T>
void factor_one_row(const Shape& s, const Batch& batch, const Threads& available) {
  using V = Vector<T>;
  constexpr int64_t kPiece = 1 << 14;  // the columns of one item of work
  const int64_t pieces = ceil_div(s.n, kPiece), items = batch.count * pieces;
  const double each = cost<T>(0, s.n) / pieces / tuning::kCopiesPerElement;
  for_each_item(available.worth(items * each, items), items, each, [&](int64_t item, int) {
    const Factors<T> f(s, batch, item / pieces);
    const T* const a = f.a.data;
    T* const r = s.raw ? f.h.data : f.r.data;
    const Real<T> unit = unit_for(magnitude(a[0]));
    const T alpha = a[0] * (1 / unit);
    const auto h = imag(alpha) == 0 ? Reflector<T>::identity(alpha) : Reflector<T>::of(alpha, 0);
    const Real<T> sign = s.positive ? sign_of(h.beta) : 1;
    const T q = (T(1) - h.tau) * sign;

    const V inverse = splat<V>(conj(q));
    const int64_t first = item % pieces * kPiece, end = min(s.n, first + kPiece);
    int64_t j = first;
    for (; j + kLanes<T> <= end; j += kLanes<T>) store(r + j, load<V>(a + j) * inverse);
    if (const int rest = end - j) store(r + j, load<V>(a + j, rest) * inverse, rest);
    if (first > 0) return;
    r[0] = h.beta * sign * unit;
    if (s.raw) f.tau[0] = h.tau;
    if (s.q_columns) f.q.data[0] = q;
  });
}

}  // namespace metalqr::cpu::VARIANT
