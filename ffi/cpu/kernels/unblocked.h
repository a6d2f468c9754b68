// The textbook algorithms, one reflector at a time, on a column-major matrix.
//
// They look left: a few columns take one reflector after another, and so stay in cache. One pass
// down those columns finishes a reflector and starts the next.
#pragma once

#include "ffi/cpu/kernels/prefetcher.h"
#include "ffi/cpu/kernels/reflector.h"

namespace metalqr::cpu::VARIANT {

// An entry is a Z: a number, or a vector that holds the same entry of several matrices. `Loops` has
// the loops down a column, and so decides how they use SIMD. Its `sweep` goes down rows `from` up
// to `to` of a few columns c: it adds v w to them if `kAdd`, then sets `sums` to u^H c if `kSum`.
template <typename Z, typename Loops>
struct Unblocked {
  using X = Real<Z>;

  // Columns. Each keeps two entries in registers.
  static constexpr int kBlock = kIsComplex<Z> && kRegisters < 32 ? 2 : 4;

  // The product of the reflectors from `first` up to `end`, or its adjoint.
  struct Product {
    const Z* h;
    int64_t stride;
    const Z* tau;
    int64_t first, end;
    bool adjoint;
  };

  Z* data;
  int64_t stride, rows;
  Prefetcher& ahead;

  // About how often `ahead` is stepped, as `columns` each take `reflectors`.
  static int64_t passes(int64_t reflectors, int64_t columns) {
    return reflectors * ceil_div(columns, kBlock);
  }

  Z* column(int64_t j) const { return data + j * stride; }

  // geqr2 on n columns, each divided by its entry of `units`, which this sets.
  NOINLINE void triangularize(int64_t n, Z* tau, Z* units) const {
    const int64_t k = min(rows, n);
    scale_columns(n, units);
    for (int64_t first = 0; first < n; first += kBlock) {
      const int64_t end = min(first + kBlock, n);
      reflect({data, stride, tau, 0, min(first, k), true}, first, end);
      for (int64_t j = first; j < min(end, k); ++j) {
        tau[j] = make_reflector(column(j) + j, rows - j);
        reflect({data, stride, tau, j, j + 1, true}, j + 1, end);
      }
    }
  }

  // geqr2, with R's rows multiplied by `signs`. `tau` and `signs` have k entries, `units` has n.
  INLINE void factor(const Shape& s, Z* tau, Z* signs, Z* units) const {
    triangularize(s.n, tau, units);
    for (int64_t j = 0; j < s.k; ++j) signs[j] = s.positive ? sign_of(real(column(j)[j])) : X(1);
    for (int64_t j = 0; j < s.n; ++j) {
      Z* const r = column(j);
      const X unit = real(units[j]);
      for (int64_t i = 0, end = min(j + 1, s.k); i < end; ++i) {
        r[i] = r[i] * (unit * real(signs[i]));
      }
    }
  }

  // org2r: overwrites the reflectors with Q, its columns multiplied by `signs`.
  NOINLINE void form_q(const Shape& s, const Z* tau, const Z* signs) const {
    for (int64_t end = s.q_columns; end > 0; end -= kBlock) {
      const int64_t first = max<int64_t>(0, end - kBlock);
      for (int64_t j = end - 1; j >= first; --j) {
        Z* const q = column(j);
        for (int64_t i = 0, zeros = j < s.k ? j : rows; i < zeros; ++i) q[i] = Z(0);
        if (j >= s.k) {
          q[j] = Z(1);
          continue;
        }
        reflect({data, stride, tau, j, j + 1, false}, j + 1, end);
        Loops::multiply(q + j + 1, rows - j - 1, -tau[j] * real(signs[j]));
        q[j] = (Z(1) - tau[j]) * real(signs[j]);
      }
      reflect({data, stride, tau, 0, min(first, s.k), false}, first, end);
    }
  }

  INLINE void multiply(const Product& product, int64_t columns) const {
    for (int64_t first = 0; first < columns; first += kBlock) {
      reflect(product, first, min(first + kBlock, columns));
    }
  }

  // orm2r, from the left. The columns of `h` are `h_stride` apart. `units` has an entry for each
  // column.
  NOINLINE void apply(const Problem& p, const Z* h, int64_t h_stride, const Z* tau,
                      Z* units) const {
    scale_columns(p.columns, units);
    multiply({h, h_stride, tau, 0, p.reflectors, takes_adjoint_of_q(p)}, p.columns);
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

  // Multiplies the columns from `first` up to `end`, at most kBlock, by a product.
  template <int kColumns = kBlock>
  INLINE void reflect(const Product& product, int64_t first, int64_t end) const {
    if (end - first == kColumns) {
      if (product.first < product.end) reflect_columns<kColumns>(product, column(first));
    } else if constexpr (kColumns > 1) {
      reflect<kColumns - 1>(product, first, end);
    }
  }

  // c -= tau v (v^H c) for each reflector in turn, where v's entry on the diagonal stands for 1.
  template <int kColumns>
  NOINLINE void reflect_columns(const Product& product, Z* c) const {
    const auto [h, h_stride, tau, first, end, adjoint] = product;
    const int64_t ld = stride, m = rows, last = adjoint ? end - 1 : first;
    int64_t j = adjoint ? first : end - 1;
    const Z* v = h + j * h_stride;
    Z w[kColumns], sums[kColumns];
    Loops::template sweep<false, true>(c, ld, j + 1, m, v, w, v, sums);
    while (true) {
      ahead.step();
      const Z t = adjoint ? -conj(tau[j]) : -tau[j];
      UNROLL for (int k = 0; k < kColumns; ++k) {
        w[k] = t * (c[k * ld + j] + sums[k]);
        c[k * ld + j] = c[k * ld + j] + w[k];
      }
      if (j == last) break;
      const Z* const next = adjoint ? v + h_stride : v - h_stride;
      Loops::template sweep<true, true>(c, ld, adjoint ? j + 2 : j + 1, m, v, w, next, sums);
      UNROLL for (int k = 0; k < kColumns; ++k) {  // the row that is in only one of the two tails
        if (adjoint) {
          c[k * ld + j + 1] = add_product(c[k * ld + j + 1], v[j + 1], w[k]);
        } else {
          sums[k] = add_conj_product(sums[k], next[j], c[k * ld + j]);
        }
      }
      v = next;
      j += adjoint ? 1 : -1;
    }
    Loops::template sweep<true, false>(c, ld, j + 1, m, v, w, v, sums);
  }

  // Turns a column into [beta, v's tail] and returns tau.
  static INLINE Z make_reflector(Z* x, int64_t size) {
    if (size == 1 && !kIsComplex<Z>) return Z(0);
    const X safe = Limits::kSafeSquare, tiny = Limits::kTiny;
    X unit = 1, nontrivial = 1, tail_square;
    // A second round follows if a tail is tiny. Other matrices repeat the first round exactly.
    for (bool rescaled = false;; rescaled = true) {
      Z sum[1];
      Loops::template sweep<false, true>(x, 0, 1, size, x, sum, x, sum);
      tail_square = real(sum[0]);
      if (rescaled || !any_less(tail_square, safe)) break;
      // In this order, max keeps a NaN of alpha's, which no sum has seen.
      nontrivial = max(abs(imag(x[0])), Loops::largest(x + 1, size - 1));
      nontrivial = if_less(tail_square, safe, nontrivial, X(1));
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
