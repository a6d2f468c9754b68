// Operation::kPullback: the transpose of the rule in jax_metalqr/_tangents.py, in one pass.
//
// With the cotangents Y of Q and B of R, in JAX's convention, and D(Y) = Y R^-T over live pivots:
//
//   G = Q^T Y,   W = G - B R^T,   X = the strict lower triangle and half the diagonal of W - W^H
//   cotangent of A = conj(Q) (B + D(X))                 if Q is square
//                    conj(Q) (B + D(X - G)) + D(Y)      if it is tall
//
// The columns past a thin matrix's square add to W, and get conj(Q) B.
#pragma once

#include "ffi/cpu/kernels/derivative.h"

namespace metalqr::cpu::VARIANT {

template <typename T, bool kAcross>
class Pullback : Derivative<T, kAcross> {
 public:
  static void run(const Problem& p, const Batch& batch, const Threads& threads) {
    Base::for_each(p, batch, threads, [&](const auto& sizes, const Job<T, kAcross>& job) {
      Pullback(sizes, batch, job).compute();
    });
  }

 private:
  using Base = Derivative<T, kAcross>;
  using Base::a, Base::add, Base::b, Base::extra, Base::g, Base::has_y, Base::height, Base::job,
      Base::k, Base::like_r, Base::m, Base::n, Base::q, Base::r, Base::r_transposed, Base::sections,
      Base::sheet, Base::w, Base::y;
  using typename Base::Algebra, typename Base::Entry, typename Base::S;

  Pullback(const typename Base::Sizes& sizes, const Batch& batch, const Job<T, kAcross>& given)
      : Base(sizes, batch, given), result(batch.buffers[kOutput0], n + extra, job, height, n, 0) {}

  void compute() {
    this->prepare();
    job.for_each_band(k, n, k, [&](int64_t top, int64_t rows, int) { form_w(top, rows); });
    if constexpr (!kAcross) {
      if (extra > 0) take_extra_columns();
    }
    job.for_each_band(k, k, 0, [&](int64_t first, int64_t count, int) {
      m > k ? form_x<true>(first, count) : form_x<false>(first, count);
    });
    job.for_each_band(k, k, k, [&](int64_t top, int64_t rows, int) {
      const int64_t width = m > k ? k : top + rows;  // X alone is lower triangular
      const S x = g.block(top, 0, rows, width);
      this->template divide<true>(x);
      add(b.block(top, 0, rows, width), x);
    });
    job.for_each_band(m, n, 3 * k, [&](int64_t top, int64_t rows, int worker) {
      const bool divides_y = m > k && has_y;
      const S band = (divides_y ? y : a).blank(rows, worker);
      divides_y ? this->template divide<true>(y.read(top, band)) : band.clear();
      Algebra::add_conj_product_to(band, q.read(top, q.blank(rows, worker)), b);
      result.write(top, band);
    });
  }

  // Writes their part of the result, and adds their share to w. Works in the room of the bands.
  NOINLINE void take_extra_columns() {
    const S adjoint = q.read_transposed(0, 0, sheet(k));
    if constexpr (kIsComplex<T>) adjoint.flip(1, -1);
    const S shares = sheet(sections * k);
    shares.clear();
    const int64_t length = this->section_length();
    job.for_each(sections, 4.0 * length * k * k, 3 * length * k, [&](int64_t part, int worker) {
      for (int64_t j = part * length; j < min(extra, (part + 1) * length); j += height) {
        const int64_t width = min(height, extra - j);
        const S b_band = like_r.read_transposed(0, k + j, y.blank(width, worker));
        const S r_band = r.read_transposed(0, k + j, q.blank(width, worker));
        Algebra::add_inner_products(shares.block(0, part * k, k, k), b_band, r_band);
        const S band = a.blank(width, worker);
        band.clear();
        Algebra::add_product_to(band, b_band, adjoint);
        result.write_transposed(0, k + j, band);
      }
    });
    shares.flip(-1, -1);
    for (int64_t part = 0; part < sections; ++part) add(w, shares.block(0, part * k, k, k));
  }

  // Reads a band of B, and sets that of w to -B R^T.
  void form_w(int64_t top, int64_t rows) {
    const S band = like_r.read(top, b.band(top, rows));
    this->keep_triangular(top, rows);
    w.band(top, rows).clear();
    constexpr int64_t kPiece = 4 * Algebra::kTileColumns;  // which skips the zeros of R below it
    for (int64_t j = 0; j < k; j += kPiece) {
      const int64_t width = min(kPiece, k - j);
      Algebra::add_product_to(w.block(top, j, rows, width), band.block(0, j, rows, n - j),
                              r_transposed.block(j, j, n - j, width));
    }
  }

  // Overwrites G with X, or with X - G if `kTall`, from some of its diagonal down and to the right.
  template <bool kTall>
  void form_x(int64_t first, int64_t count) const {
    const S x = g, rest = w;
    for (int64_t j = first; j < first + count; ++j) {
      const Entry own = x.entry(j, j), whole = own + rest.entry(j, j);
      const Entry imaginary = whole - Entry(real(whole));
      x.set_entry(j, j, kTall ? imaginary - own : imaginary);
      for (int64_t i = j + 1; i < x.rows; ++i) {
        const Entry above = x.entry(j, i);
        const Entry skew = rest.entry(i, j) - conj(rest.entry(j, i)) - conj(above);
        x.set_entry(i, j, kTall ? skew : skew + x.entry(i, j));
        x.set_entry(j, i, kTall ? -above : Entry(0));
      }
    }
  }

  const typename Base::Buffer result;
};

}  // namespace metalqr::cpu::VARIANT
