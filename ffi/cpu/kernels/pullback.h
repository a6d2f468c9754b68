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
                             S::reals(k, k),           S::reals(k, 3)};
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
               S::in(spaces[7], k, 3)}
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
  S columns;  // three, with an entry for each pivot

 private:
  using Algebra = SheetAlgebra<T, kAcross>;
  using V = Vector<T>;
  using X = Real<V>;
  using Entry = typename S::Entry;
  using Size = Real<Entry>;
  static constexpr R kInfinity = std::numeric_limits<R>::infinity();
  static constexpr R kEpsilon = std::numeric_limits<R>::epsilon();

  S pivots() const { return columns.block(0, 0, g.rows, 1); }  // infinite where dead
  S own_errors() const { return columns.block(0, 1, g.rows, 1); }
  S doubts() const { return columns.block(0, 2, g.rows, 1); }  // 1 where the second test is due

  void compute() {
    const int64_t m = p.rows, n = p.columns, k = g.rows, height = strip_height<kAcross>(m);
    const bool has_y = p.mode == kReduced, tall = m > k, divides_y = tall && has_y;
    const S r_transposed = r.read_transposed(0, k, n), upper = r_transposed.transposed();
    const S square = upper.block(0, 0, k, k);
    r_transposed.flip(-1, -1);  // so that all products are added

    g.clear();
    columns.clear();
    for (int64_t top = 0; top < m; top += height) {
      const int64_t rows = min(height, m - top);
      const S q_transposed = q.read_transposed(top, rows, k);
      add_errors<true>(own_errors(), q_transposed, square, top);
      if (!has_y) continue;
      Algebra::add_product_to(g, q_transposed,
                              q_cotangent.read_transposed(top, rows, k).transposed());
    }

    if (judge_by_own_errors(square)) judge_by_inherited_errors(square);
    const S b = r_cotangent.read(0, k);
    mask(b);
    w.clear();
    for (int64_t j = 0; j < k; j += kPiece) {
      const int64_t width = min(kPiece, k - j);
      Algebra::add_product_to(w.block(0, j, k, width), b.block(0, j, k, n - j),
                              r_transposed.block(j, j, n - j, width));
    }
    tall ? form_x<true>() : form_x<false>();
    const S x = g, left = b.block(0, 0, k, k);
    Algebra::solve_transposed(x, square, pivots());
    left.assign([&](int64_t i, int64_t j) { return left.vector(i, j) + x.vector(i, j); });

    for (int64_t top = 0; top < m; top += height) {
      const int64_t rows = min(height, m - top);
      const S strip = divides_y ? q_cotangent.read(top, rows) : result.blank(rows);
      divides_y ? Algebra::solve_transposed(strip, square, pivots()) : strip.clear();
      const S q_strip = q.read(top, rows);
      if constexpr (kIsComplex<T>) q_strip.flip(1, -1);
      Algebra::add_product_to(strip, q_strip, b);
      result.write(top, strip);
    }
  }

  // The columns of W that are formed together, skipping the zeros of R below them.
  static constexpr int64_t kPiece = 4 * Algebra::kTileColumns;

  // The tests of _dead_pivots in jax_metalqr/_tangents.py follow. This adds a strip's share to its
  // e_jj if `kOwn`, and otherwise to its e_jl for the pivots j in doubt.
  template <bool kOwn>
  NOINLINE void add_errors(const S errors, const S q_transposed, const S square, int64_t top) {
    const int64_t k = square.rows, rows = q_transposed.columns;
    const X level = rounding_level(p.rows) * kEpsilon;
    const S doubt = doubts(), held = square.transposed();
    for (const S values : {a.read_transposed(top, rows, k),
                           held.block(0, min(top, k), k, min(rows, k - min(top, k)))}) {
      errors.assign([&](int64_t j, int64_t l) {
        X sum = real(errors.vector(j, l));
        if (!kOwn && !is_any_positive(doubt.vector(j, 0))) return V(sum);
        for (int64_t i = 0; i < values.columns; ++i) {
          const V value = kOwn ? values.vector(j, i) : values.factor(l, i);
          sum = sum + level * magnitude(q_transposed.vector(j, i)) * magnitude(value);
        }
        return V(sum);
      });
    }
  }

  static INLINE bool is_any_positive(const V& x) { return any_less(X(0).part[0], real(x).part[0]); }

  // Sets the pivots and the doubts, and says whether there are any of those.
  bool judge_by_own_errors(const S square) const {
    const S pivot = pivots(), doubt = doubts(), own = own_errors();
    for (int64_t j = 0; j < pivot.rows; ++j) pivot.set_entry(j, 0, -real(square.entry(j, j)));
    bool any = false;
    for (int64_t j = 0; j < pivot.rows; j += S::kRowsPerVector) {
      const X error = real(own.vector(j, 0)), value = real(pivot.vector(j, 0));
      const X judged = if_less(error, abs(value), value, X(kInfinity));
      const X doubtful = if_less(abs(judged) * sqrt(kEpsilon), error, X(1), X(0));
      pivot.set_vector(j, 0, judged);
      doubt.set_vector(j, 0, doubtful);
      any |= is_any_positive(doubtful);
    }
    return any;
  }

  NOINLINE void judge_by_inherited_errors(const S square) {
    const int64_t m = p.rows, k = square.rows, height = strip_height<kAcross>(m);
    const S pivot = pivots(), doubt = doubts(), inverse = w;
    inverse.clear();
    for (int64_t j = 0; j < k; ++j) inverse.set_entry(j, j, Entry(1));
    Algebra::solve_transposed(inverse, square, pivot);

    const S errors = r_cotangent.blank(k).block(0, 0, k, k);
    errors.clear();
    for (int64_t top = 0; top < m; top += height) {
      add_errors<false>(errors, q.read_transposed(top, min(height, m - top), k), square, top);
    }
    pivot.assign([&](int64_t j, int64_t) {
      X sum = 0;
      for (int64_t l = 0; l < k; ++l) {
        const X share = real(errors.vector(j, l)) * magnitude(inverse.vector(j, l));
        sum = sum + share * share;
      }
      // A doubt of zero hides what a neighbour in the vector has had computed.
      return if_less(X(1), sum * real(doubt.vector(j, 0)), V(X(kInfinity)), pivot.vector(j, 0));
    });
  }

  // In a live column, R cannot move below its real diagonal, so B is zeroed there.
  void mask(const S b) const {
    const S pivot = pivots();
    for (int64_t j = 0; j < b.rows; ++j) {
      const Size size = abs(real(pivot.entry(j, 0)));
      const auto set_if_live = [&](int64_t i, const Entry& value) {
        b.set_entry(i, j, if_less(size, Size(kInfinity), value, b.entry(i, j)));
      };
      set_if_live(j, Entry(real(b.entry(j, j))));
      for (int64_t i = j + 1; i < b.rows; ++i) set_if_live(i, Entry(0));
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
