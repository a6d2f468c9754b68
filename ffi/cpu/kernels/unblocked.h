// The textbook algorithms, one reflector at a time, on a column-major matrix.
#pragma once

#include "ffi/cpu/kernels/matrix.h"
#include "ffi/cpu/kernels/reflector.h"

namespace metalqr::cpu::VARIANT {

// An entry is a Z: a number, or a vector that holds the same entry of several matrices. `Loops` has
// the loops down a column, and so decides how they use SIMD.
template <typename Z, typename Loops>
struct Unblocked {
  using X = Real<Z>;

  Z* data;
  int64_t stride, rows;

  Z* column(int64_t j) const { return data + j * stride; }

  // geqr2, with R's rows multiplied by `signs`. `tau` and `signs` have k entries, `units` has n.
  NOINLINE void factor(const Shape& s, Z* tau, Z* signs, Z* units) const {
    scale_columns(s.n, units);
    for (int64_t j = 0; j < s.k; ++j) {
      Z* const v = column(j) + j;
      tau[j] = make_reflector(v, rows - j);
      signs[j] = s.positive ? sign_of(real(v[0])) : X(1);
      if (j + 1 < s.n) reflect(v, conj(tau[j]), v + stride, rows - j, s.n - j - 1);
    }
    for (int64_t j = 0; j < s.n; ++j) {
      Z* const r = column(j);
      const X unit = real(units[j]);
      for (int64_t i = 0, end = min(j + 1, s.k); i < end; ++i)
        r[i] = r[i] * (unit * real(signs[i]));
    }
  }

  // org2r: overwrites the reflectors with Q, its columns multiplied by `signs`.
  NOINLINE void form_q(const Shape& s, const Z* tau, const Z* signs) const {
    for (int64_t j = s.q_columns - 1; j >= 0; --j) {
      Z* const q = column(j);
      for (int64_t i = 0, end = j < s.k ? j : rows; i < end; ++i) q[i] = Z(0);
      if (j >= s.k) {
        q[j] = Z(1);
        continue;
      }
      if (j + 1 < s.q_columns)
        reflect(q + j, tau[j], q + j + stride, rows - j, s.q_columns - j - 1);
      Loops::multiply(q + j + 1, rows - j - 1, -tau[j] * real(signs[j]));
      q[j] = (Z(1) - tau[j]) * real(signs[j]);
    }
  }

  // orm2r, from the left. `units` has an entry for each column.
  NOINLINE void apply(const Problem& p, const Unblocked& h, const Z* tau, Z* units) const {
    scale_columns(p.columns, units);
    for (int64_t step = 0; step < p.reflectors; ++step) {
      const int64_t j = p.adjoint ? step : p.reflectors - 1 - step;
      reflect(h.column(j) + j, p.adjoint ? conj(tau[j]) : tau[j], data + j, rows - j, p.columns);
    }
    for (int64_t j = 0; j < p.columns; ++j) Loops::multiply(column(j), rows, real(units[j]));
  }

 private:
  using Limits = Range<typename Loops::R>;

  void scale_columns(int64_t columns, Z* units) const {
    for (int64_t j = 0; j < columns; ++j) {
      const X unit = unit_for(Loops::largest(column(j), rows));
      units[j] = unit;
      Loops::multiply(column(j), rows, 1 / unit);
    }
  }

  // c -= tau v (v^H c), where v[0] stands for 1.
  template <int kColumns>
  static INLINE void reflect_columns(const Z* v, const Z& tau, Z* c, int64_t stride, int64_t size) {
    Z w[kColumns];
    Loops::project(v + 1, c + 1, stride, size - 1, w);
    UNROLL for (int j = 0; j < kColumns; ++j) {
      w[j] = -tau * (c[j * stride] + w[j]);
      c[j * stride] = c[j * stride] + w[j];
    }
    Loops::add_multiples(v + 1, w, c + 1, stride, size - 1);
  }

  NOINLINE void reflect(const Z* v, const Z tau, Z* c, int64_t size, int64_t columns) const {
    const int64_t step = stride;
    for (; columns >= 4; columns -= 4, c += 4 * step) reflect_columns<4>(v, tau, c, step, size);
    if (columns & 2) reflect_columns<2>(v, tau, c, step, size);
    if (columns & 1) reflect_columns<1>(v, tau, c + (columns & 2) * step, step, size);
  }

  // Turns a column into [beta, v's tail] and returns tau.
  static INLINE Z make_reflector(Z* x, int64_t size) {
    const X safe = Limits::kSafeSquare, tiny = Limits::kTiny;
    X unit = 1, nontrivial = 1, tail_square;
    // A second round follows if a tail is tiny. Other matrices repeat the first round exactly.
    for (bool rescaled = false;; rescaled = true) {
      Z sum[1];
      Loops::project(x + 1, x + 1, 0, size - 1, sum);
      tail_square = real(sum[0]);
      if (rescaled || !any_less(tail_square, safe)) break;
      nontrivial =
          if_less(tail_square, safe, max(Loops::largest(x + 1, size - 1), abs(imag(x[0]))), X(1));
      unit = if_less(tail_square, safe, unit_for(max(nontrivial, magnitude(x[0]))), X(1));
      Loops::multiply(x, size, 1 / unit);
    }
    const auto h = Reflector<Z>::of(x[0], tail_square), identity = Reflector<Z>::identity(x[0]);
    x[0] = if_less(nontrivial, tiny, identity.beta, h.beta) * unit;
    Loops::multiply(x + 1, size - 1, if_less(nontrivial, tiny, identity.scale, h.scale));
    return if_less(nontrivial, tiny, identity.tau, h.tau);
  }
};

}  // namespace metalqr::cpu::VARIANT
