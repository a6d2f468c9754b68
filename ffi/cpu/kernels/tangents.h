// Operation::kTangents: the rule in jax_metalqr/_tangents.py, in one pass.
//
// With the tangent Y of A, and D(Y) = Y R^-1 over live pivots:
//
//   M = Q^H Y,   X = D(M),   W = the skew-Hermitian matrix with X's lower triangle
//   tangent of R = M - W R
//   tangent of Q = Q W                  if Q is square
//                  Q (W - X) + D(Y)     if it is tall
#pragma once

#include "ffi/cpu/kernels/derivative.h"

namespace metalqr::cpu::VARIANT {

template <typename T, bool kAcross>
class Tangents : Derivative<T, kAcross> {
 public:
  static void run(const Problem& p, const Batch& batch, const Threads& threads) {
    Base::for_each(p, batch, threads, [&](const auto& sizes, const Job<T, kAcross>& job) {
      Tangents(sizes, batch, job).compute(p.mode == kReduced);
    });
  }

 private:
  using Base = Derivative<T, kAcross>;
  using Base::a, Base::b, Base::extra, Base::g, Base::height, Base::job, Base::k, Base::like_q,
      Base::like_r, Base::m, Base::n, Base::q, Base::r, Base::r_transposed, Base::w, Base::y;
  using typename Base::Algebra, typename Base::Entry, typename Base::S;

  Tangents(const typename Base::Sizes& sizes, const Batch& batch, const Job<T, kAcross>& given)
      : Base(sizes, batch, given), q_tangent(batch.buffers[kOutput0], k, job, height, k, 0) {}

  void compute(bool with_q) {
    this->prepare();
    job.for_each_band(k, k, k, [&](int64_t top, int64_t rows, int) {
      const S band = g.band(top, rows);
      b.block(top, 0, rows, k).assign([&](int64_t i, int64_t j) { return band.vector(i, j); });
      // W takes only the lower triangle.
      this->template divide<false>(band.block(0, 0, rows, m > k && with_q ? k : top + rows));
    });
    job.for_each_band(k, k, 0, [&](int64_t first, int64_t count, int) { form_w(first, count); });
    if (kAcross && n > k) {
      const S rest = b.block(0, k, k, n - k);
      rest.clear();
      Algebra::add_conj_product_to(rest, q.blank(m).transposed(), y.blank(m).block(0, k, m, n - k));
    }
    job.for_each_band(k, n, k, [&](int64_t top, int64_t rows, int) {
      add_times_upper(b.band(top, rows), w.band(top, rows), r_transposed.transposed());
      this->keep_triangular(top, rows);
      like_r.write(top, b.band(top, rows));
    });
    if (with_q) form_q_tangent();
    if constexpr (!kAcross) {
      if (extra > 0) take_extra_columns();
    }
  }

  // Sets W and overwrites X with W - X, from some of their diagonal down and to the right.
  void form_w(int64_t first, int64_t count) const {
    const S x = g, skew = w;
    for (int64_t j = first; j < first + count; ++j) {
      const Entry own = x.entry(j, j);
      skew.set_entry(j, j, own - Entry(real(own)));
      x.set_entry(j, j, -Entry(real(own)));
      for (int64_t i = j + 1; i < x.rows; ++i) {
        const Entry below = x.entry(i, j);
        skew.set_entry(i, j, below);
        skew.set_entry(j, i, -conj(below));
        x.set_entry(i, j, Entry(0));
        x.set_entry(j, i, -conj(below) - x.entry(j, i));
      }
    }
  }

  // C += A U, which skips most zeros below the diagonal of U.
  static void add_times_upper(const S& c, const S& a, const S& upper) {
    for (int64_t j = 0; j < c.columns; j += Algebra::kTileColumns) {
      const int64_t width = min<int64_t>(Algebra::kTileColumns, c.columns - j);
      const int64_t terms = min(j + width, a.columns);
      Algebra::add_product_to(c.block(0, j, c.rows, width), a.block(0, 0, a.rows, terms),
                              upper.block(0, j, terms, width));
    }
  }

  void form_q_tangent() {
    job.for_each_band(m, k, 2 * k, [&](int64_t top, int64_t rows, int worker) {
      const S q_band = q.read(top, q.blank(rows, worker));
      const S band = (m > k ? y : like_q).blank(rows, worker);
      if (m > k) {
        this->template divide<false>(y.read(top, band));
        add_times_upper(band, q_band, g);
      } else {
        band.clear();
        Algebra::add_product_to(band, q_band, w);
      }
      q_tangent.write(top, band);
    });
  }

  // Transposed, so that vectors run along rows: Y^T conj(Q) + R^T conj(W). Overwrites W and G.
  NOINLINE void take_extra_columns() {
    const S q_conjugate = q.read_transposed(0, 0, g).transposed();
    if constexpr (kIsComplex<T>) {
      g.flip(1, -1);
      w.flip(1, -1);
    }
    job.for_each_band(extra, k, 4 * k, [&](int64_t j, int64_t width, int worker) {
      const S band = a.blank(width, worker), room = y.blank(width, worker);
      band.clear();
      Algebra::add_product_to(band, y.read_transposed(0, k + j, room), q_conjugate);
      Algebra::add_product_to(band, r.read_transposed(0, k + j, room), w);
      like_r.write_transposed(0, k + j, band);
    });
  }

  const typename Base::Buffer q_tangent;
};

}  // namespace metalqr::cpu::VARIANT
