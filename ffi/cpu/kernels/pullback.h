// Operation::kPullback: the transpose of the rule in jax_metalqr/_tangents.py, in one pass.
//
// With the cotangents Y of Q and B of R, in JAX's convention, and D(Y) = Y R^-T over live pivots:
//
//   G = Q^T Y,   W = G - B R^T,   X = the strict lower triangle and half the diagonal of W - W^H
//   cotangent of A = conj(Q) (B + D(X))                 if Q is square
//                    conj(Q) (B + D(X - G)) + D(Y)      if it is tall
//
// A thread takes whole matrices. It reads the long operands twice, a strip at a time.
#pragma once

#include <limits>

#include "ffi/cpu/kernels/sheets.h"
#include "ffi/rounding.h"

namespace metalqr::cpu::VARIANT {

template <typename T, bool kAcross>
class Pullback {
 public:
  static void run(const Problem& p, const Batch& batch, const Threads& threads) {
    const int64_t m = p.rows, n = p.columns, k = min(m, n), height = strip_height<kAcross>(m);
    const int64_t reals[] = {Buffer::reals(height, n), Buffer::reals(height, k),
                             Buffer::reals(k, n),      Buffer::reals(height, k),
                             Buffer::reals(k, n),      S::reals(k, k),
                             S::reals(k, k),           S::reals(k, 1)};
    const auto work = [&](int64_t first, int count, R* const* spaces) {
      Pullback{p,
               {batch.buffers[kInput0], first, count, n, spaces[0]},
               {batch.buffers[kInput1], first, count, k, spaces[1]},
               {batch.buffers[kInput2], first, count, n, spaces[2]},
               {batch.buffers[kInput3], first, count, k, spaces[3]},
               {batch.buffers[kInput4], first, count, n, spaces[4]},
               {batch.buffers[kOutput0], first, count, n, spaces[0]},
               S::in(spaces[5], k, k),
               S::in(spaces[6], k, k),
               S::in(spaces[7], k, 1)}
          .compute();
    };
    for_each_group<T, kAcross>(batch, threads, cost<T>(6.0 * m * k * n, 6 * m * n), reals, work);
  }

  using R = Real<T>;
  using S = Sheet<T, kAcross>;
  using Buffer = Staged<T, kAcross>;

  const Problem& p;
  Buffer a, q, r, q_cotangent, r_cotangent, result;
  S g, w;
  S pivots;  // first their rounding errors; then their values, or infinity where dead

 private:
  using Algebra = SheetAlgebra<T, kAcross>;
  using Entry = typename S::Entry;
  using Size = Real<Entry>;
  static constexpr R kInfinity = std::numeric_limits<R>::infinity();
  static constexpr R kEpsilon = std::numeric_limits<R>::epsilon();

  void compute() {
    const int64_t m = p.rows, n = p.columns, k = g.rows, height = strip_height<kAcross>(m);
    const bool has_y = p.mode == kReduced, tall = m > k;
    const S r_transposed = r.read_transposed(0, k, n), upper = r_transposed.transposed();

    g.clear();
    pivots.clear();
    for (int64_t top = 0; top < m; top += height) {
      const int64_t rows = min(height, m - top);
      const S q_transposed = q.read_transposed(top, rows, k);
      add_errors(q_transposed, a.read_transposed(top, rows, k));
      if (top < k) add_errors(q_transposed, r_transposed.block(0, top, k, min(rows, k - top)));
      if (!has_y) continue;
      Algebra::add_product_to(g, q_transposed,
                              q_cotangent.read_transposed(top, rows, k).transposed());
    }

    const S b = r_cotangent.read(0, k);
    judge_pivots(upper, b);
    r_transposed.flip(-1, -1);
    w.clear();
    for (int64_t j = 0; j < k; j += kPiece) {
      const int64_t width = min(kPiece, k - j);
      Algebra::add_product_to(w.block(0, j, k, width), b.block(0, j, k, n - j),
                              r_transposed.block(j, j, n - j, width));
    }
    tall ? form_x<true>() : form_x<false>();
    const S square = upper.block(0, 0, k, k), x = g, left = b.block(0, 0, k, k);
    Algebra::solve_transposed(x, square, pivots);
    left.assign([&](int64_t i, int64_t j) { return left.vector(i, j) + x.vector(i, j); });

    for (int64_t top = 0; top < m; top += height) {
      const int64_t rows = min(height, m - top);
      const S strip = tall && has_y ? q_cotangent.read(top, rows) : result.blank(rows);
      tall&& has_y ? Algebra::solve_transposed(strip, square, pivots) : strip.clear();
      const S q_strip = q.read(top, rows);
      if constexpr (kIsComplex<T>) q_strip.flip(1, -1);
      Algebra::add_product_to(strip, q_strip, b);
      result.write(top, strip);
    }
  }

  // The columns of W that are formed together, skipping the zeros of R below them.
  static constexpr int64_t kPiece = 4 * Algebra::kTileColumns;

  // Adds rows' shares of the pivots' errors. Both operands are transposed.
  NOINLINE void add_errors(const S weights, const S values) const {
    const Real<Vector<T>> level = rounding_level(p.rows) * kEpsilon;
    const S errors = pivots;
    errors.assign([&](int64_t j, int64_t) {
      auto sum = real(errors.vector(j, 0));
      for (int64_t i = 0; i < values.columns; ++i) {
        sum = sum + level * magnitude(weights.vector(j, i)) * magnitude(values.vector(j, i));
      }
      return Vector<T>(sum);
    });
  }

  // Sets the pivots. In a live column, R cannot move below its real diagonal, so B is zeroed there.
  void judge_pivots(const S upper, const S b) const {
    const S column = pivots;
    for (int64_t j = 0; j < b.rows; ++j) {
      const Size error = real(column.entry(j, 0)), pivot = real(upper.entry(j, j));
      const auto choose = [&](const Entry& live, const Entry& dead) {
        return if_less(error, abs(pivot), live, dead);
      };
      column.set_entry(j, 0, choose(Entry(pivot), Entry(Size(kInfinity))));
      b.set_entry(j, j, choose(Entry(real(b.entry(j, j))), b.entry(j, j)));
      for (int64_t i = j + 1; i < b.rows; ++i) b.set_entry(i, j, choose(Entry(0), b.entry(i, j)));
    }
  }

  // Given G and w = -B R^T, overwrites G with X, or with X - G if `kTall`.
  template <bool kTall>
  void form_x() const {
    const S x = g, rest = w;
    for (int64_t j = 0; j < x.rows; ++j) {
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
};

}  // namespace metalqr::cpu::VARIANT
