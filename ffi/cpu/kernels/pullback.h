// Operation::kPullback: the transpose of the rule in jax_metalqr/_tangents.py, in one pass.
//
// With the cotangents Y of Q and B of R, in JAX's convention, and D(Y) = Y R^-T over live pivots:
//
//   G = Q^T Y,   W = G - B R^T,   X = the strict lower triangle and half the diagonal of W - W^H
//   cotangent of A = conj(Q) (B + D(X))                 if Q is square
//                    conj(Q) (B + D(X - G)) + D(Y)      if it is tall
//
// The long operands are read twice, a band at a time. Each stage is cut into tasks by the shape
// alone, so the arithmetic is the same whether or not threads share a matrix.
//
// Where k is too small to fill vectors, the matrix is thin, and they run along its long side. The
// columns past a thin matrix's square then go by themselves: they add to W, and get conj(Q) B.
#pragma once

#include <limits>

#include "ffi/cpu/kernels/staging.h"
#include "ffi/rounding.h"

namespace metalqr::cpu::VARIANT {

template <typename T, bool kAcross>
struct PullbackSizes {
  bool has_y, thin;
  int64_t m, k, n, extra;  // A is m x (n + extra)
  int64_t length, height;  // of the side that is summed over, m or `extra`, and of its bands
  int64_t sections;        // of that side, which are summed apart; their sums are small beside it

  explicit PullbackSizes(const Problem& p)
      : has_y(p.mode == kReduced),
        thin(!kAcross && 2 * min(p.rows, p.columns) <= kLanes<T> &&
             max(p.rows, p.columns) >= tuning::kLongColumn),
        m(p.rows),
        k(min(m, p.columns)),
        n(thin ? k : p.columns),
        extra(p.columns - n),
        length(max(m, extra)),
        height(band_height<T, kAcross>(length, n)),
        sections(max<int64_t>(1, min<int64_t>(64, length / (32 * max(height, k))))) {}

  int64_t section_length() const { return round_up(ceil_div(length, sections), height); }
};

template <typename T, bool kAcross>
class Pullback : PullbackSizes<T, kAcross> {
 public:
  static void run(const Problem& p, const Batch& batch, const Threads& threads) {
    const Sizes s(p);
    const int64_t columns =
        s.k + 2 + s.sections * (s.k + 1) + (s.extra ? (s.sections + 1) * s.k : 0);
    const int64_t common = 2 * Buffer::reals(s.k, s.n) + S::reals(s.k, columns);
    const int64_t own = Buffer::reals(s.height, s.n) + 3 * Buffer::reals(s.height, s.k);
    const double each = cost<T>(6.0 * s.m * s.k * p.columns, 6 * s.m * p.columns);
    for_each_job<T, kAcross>(
        batch, threads, ceil_div(s.length, s.height), each, common, own,
        [&](const Job<T, kAcross>& job) { Pullback(s, batch, job).compute(); });
  }

 private:
  using Sizes = PullbackSizes<T, kAcross>;
  using Sizes::extra, Sizes::has_y, Sizes::height, Sizes::k, Sizes::m, Sizes::n, Sizes::sections,
      Sizes::thin;
  using R = Real<T>;
  using S = Sheet<T, kAcross>;
  using Buffer = Staged<T, kAcross>;
  using Algebra = SheetAlgebra<T, kAcross>;
  using V = Vector<T>;
  using X = Real<V>;
  using Entry = typename S::Entry;
  using Size = Real<Entry>;
  static constexpr R kInfinity = std::numeric_limits<R>::infinity();
  static constexpr R kEpsilon = std::numeric_limits<R>::epsilon();

  Pullback(const Sizes& sizes, const Batch& batch, const Job<T, kAcross>& given)
      : Sizes(sizes),
        level(rounding_level(m) * kEpsilon),
        job(given),
        a(batch.buffers[kInput0], n + extra, job, height, n, job.threads.size()),
        q(batch.buffers[kInput1], k, job, height, k, job.threads.size()),
        r(batch.buffers[kInput2], n + extra, job, k, n, 1),
        q_cotangent(batch.buffers[kInput3], k, job, height, k, job.threads.size()),
        r_cotangent(batch.buffers[kInput4], n + extra, job, k, n, 1),
        result(batch.buffers[kOutput0], n + extra, job, height, n, 0),
        q_sizes({}, k, job, height, k, job.threads.size()),
        r_transposed(r.blank_transposed(k, n)),
        square(r_transposed.transposed().block(0, 0, k, k)),
        b(r_cotangent.blank(k)),
        w(sheet(k)),
        pivots(sheet(1)),
        doubts(sheet(1)),
        sums(sheet(sections * (k + 1))),
        g(sums.block(0, 0, k, k)) {}

  S sheet(int64_t columns) { return S::in(job.take(S::reals(k, columns)), k, columns); }

  void compute() {
    job.for_each_band(k, n, 0, [&](int64_t top, int64_t rows, int) {
      r.read_transposed(top, 0, r_transposed.block(0, top, n, rows)).flip(-1, -1);
    });
    sum_over_rows();
    if (judge_by_own_errors()) judge_by_inherited_errors();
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
      divide(x);
      add(b.block(top, 0, rows, width), x);
    });
    job.for_each_band(m, n, 3 * k, [&](int64_t top, int64_t rows, int worker) {
      const bool divides_y = m > k && has_y;
      const S band = (divides_y ? q_cotangent : a).blank(rows, worker);
      divides_y ? divide(q_cotangent.read(top, band)) : band.clear();
      const S q_band = q.read(top, q.blank(rows, worker));
      if constexpr (kIsComplex<T>) q_band.flip(1, -1);
      Algebra::add_product_to(band, q_band, b);
      result.write(top, band);
    });
  }

  // Y = D(Y). Columns past those of `y` count as zero.
  void divide(const S& y) const {
    Algebra::solve_transposed(y, square.block(0, 0, y.columns, y.columns),
                              pivots.band(0, y.columns));
  }

  // Sets G and the pivots' own errors. A task takes some columns of Y and A, in one section.
  void sum_over_rows() {
    constexpr int64_t kWidest = 128;
    const int64_t blocks = kAcross ? 1 : ceil_div(k, kWidest), parts = extra ? 1 : sections;
    const int64_t width = round_up(ceil_div(k, blocks), kLanes<T>), length = this->section_length();
    const auto work = [&](int64_t task, int worker) {
      const int64_t part = task / blocks, left = task % blocks * width,
                    count = min(width, k - left);
      const S block = sums.block(0, part * (k + 1) + left, k, count);
      const S errors = sums.block(left, part * (k + 1) + k, count, 1);
      block.clear();
      errors.clear();
      for (int64_t top = part * length; top < min(m, (part + 1) * length); top += height) {
        int64_t rows = min(height, m - top);
        if constexpr (!kAcross) {
          if (thin) {  // leaves only the rows that R has
            const int64_t held = top == 0 ? k : 0;
            add_thin_band(block, errors, top + held, rows - held, worker);
            if ((rows = held) == 0) continue;
          }
        }
        const S q_transposed = q.read_transposed(top, 0, q.blank_transposed(rows, k, worker));
        add_own_errors(errors, q_transposed.band(left, count), top, left, worker);
        if (!has_y) continue;
        const S y = q_cotangent.blank_transposed(rows, count, worker);
        Algebra::add_product_to(block, q_transposed,
                                q_cotangent.read_transposed(top, left, y).transposed());
      }
    };
    job.for_each(parts * blocks, 2.0 * length * k * width, length * 3 * k, work);
    const S total = sums.block(0, 0, k, k + 1);
    for (int64_t part = 1; part < parts; ++part) {
      add(total, sums.block(0, part * (k + 1), k, k + 1));
    }
  }

  static void add(const S to, const S term) {
    to.assign([&](int64_t i, int64_t j) { return to.vector(i, j) + term.vector(i, j); });
  }

  // The same sums, for a band below R.
  NOINLINE void add_thin_band(const S block, const S errors, int64_t top, int64_t rows,
                              int worker) {
    const S q_band = q.read(top, q.blank(rows, worker)),
            a_band = a.read(top, a.blank(rows, worker));
    for (int64_t j = 0; j < k; ++j) {
      const auto term = [&](int64_t i) INLINED {
        return V(level * magnitude(q_band.vector(i, j)) * magnitude(a_band.vector(i, j)));
      };
      errors.set_entry(j, 0, errors.entry(j, 0) + Algebra::sum_down(rows, term));
    }
    if (!has_y) return;
    const S y = q_cotangent.read(top, q_cotangent.blank(rows, worker));
    Algebra::add_inner_products(block, q_band, y);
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
        const S b_band = r_cotangent.read_transposed(0, k + j, q_cotangent.blank(width, worker));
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

  // The tests of _dead_pivots in jax_metalqr/_tangents.py follow. For the pivots j from `first`,
  // this adds a band's share to e_jj.
  NOINLINE void add_own_errors(const S errors, const S q_transposed, int64_t top, int64_t first,
                               int worker) {
    const int64_t rows = q_transposed.columns, count = errors.rows, held = min(top, k);
    for (const S values : {a.read_transposed(top, first, a.blank_transposed(rows, count, worker)),
                           r_transposed.block(first, held, count, min(rows, k - held))}) {
      errors.assign([&](int64_t j, int64_t) {
        X sum = real(errors.vector(j, 0));
        for (int64_t i = 0; i < values.columns; ++i) {
          sum = sum + level * magnitude(q_transposed.vector(j, i)) * magnitude(values.vector(j, i));
        }
        return V(sum);
      });
    }
  }

  // The same for e_jl. With `kAcross` it overwrites A, which nothing reads later.
  NOINLINE void add_all_errors(const S errors, int64_t top, int64_t first, int worker) {
    const int64_t rows = min(height, m - top);
    const S q_transposed =
        q.read_transposed(top, first, q.blank_transposed(rows, errors.rows, worker));
    const S weights = q_sizes.blank_transposed(rows, errors.rows, worker);
    weights.assign([&](int64_t j, int64_t i) { return V(magnitude(q_transposed.vector(j, i))); });
    const S sizes = a.read_transposed(top, 0, a.blank_transposed(rows, errors.columns, worker));
    sizes.assign([&](int64_t l, int64_t i) {
      const X held = top + i < k ? magnitude(r_transposed.vector(l, top + i)) : X(0);
      return V(level * magnitude(sizes.vector(l, i)) + level * held);
    });
    Algebra::add_product_to(errors, weights, sizes.transposed());
  }

  bool has_doubts(int64_t first, int64_t count) const {
    bool any = false;
    for (int64_t j = first; j < first + count; j += S::kRowsPerVector) {
      any |= any_less(X(0), real(doubts.vector(j, 0)));
    }
    return any;
  }

  // Sets the pivots and the doubts, and says whether there are any of those.
  bool judge_by_own_errors() const {
    pivots.clear();
    for (int64_t j = 0; j < k; ++j) pivots.set_entry(j, 0, -real(square.entry(j, j)));
    for (int64_t j = 0; j < k; j += S::kRowsPerVector) {
      const X error = real(sums.vector(j, k)), value = real(pivots.vector(j, 0));
      const X judged = if_less(error, abs(value), value, X(kInfinity));
      pivots.set_vector(j, 0, judged);
      doubts.set_vector(j, 0, if_less(abs(judged) * sqrt(kEpsilon), error, X(1), X(0)));
    }
    return has_doubts(0, k);
  }

  // Works in the room of W and B. Row j of R^-T ends at the diagonal.
  NOINLINE void judge_by_inherited_errors() {
    job.for_each_band(k, k, k + m, [&](int64_t first, int64_t count, int worker) {
      if (!has_doubts(first, count)) return;
      const int64_t end = first + count;
      const S inverse = w.block(first, 0, count, end), errors = b.block(first, 0, count, end);
      inverse.clear();
      for (int64_t j = 0; j < count; ++j) inverse.set_entry(j, first + j, Entry(1));
      divide(inverse);

      errors.clear();
      for (int64_t top = 0; top < m; top += height) add_all_errors(errors, top, first, worker);
      doubts.band(first, count).assign([&](int64_t j, int64_t) {
        X sum = 0;
        for (int64_t l = 0; l < end; ++l) {
          const X share = real(errors.vector(j, l)) * magnitude(inverse.vector(j, l));
          sum = sum + share * share;
        }
        return V(sum * real(doubts.vector(first + j, 0)));
      });
    });
    pivots.assign([&](int64_t j, int64_t) {
      return if_less(X(1), real(doubts.vector(j, 0)), V(X(kInfinity)), pivots.vector(j, 0));
    });
  }

  // Reads a band of B, and sets that of w to -B R^T.
  void form_w(int64_t top, int64_t rows) {
    const S band = r_cotangent.read(top, b.band(top, rows));
    // In a live column, R cannot move below its real diagonal, so B is zeroed there.
    for (int64_t j = 0; j < top + rows; ++j) {
      const Size size = abs(real(pivots.entry(j, 0)));
      const auto set_if_live = [&](int64_t i, const Entry& value) {
        band.set_entry(i, j, if_less(size, Size(kInfinity), value, band.entry(i, j)));
      };
      if (j >= top) set_if_live(j - top, Entry(real(band.entry(j - top, j))));
      for (int64_t i = max<int64_t>(0, j + 1 - top); i < rows; ++i) set_if_live(i, Entry(0));
    }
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

  const R level;  // of rounding errors
  Job<T, kAcross> job;
  Buffer a, q, r, q_cotangent, r_cotangent, result;
  Buffer q_sizes;                // only room
  const S r_transposed, square;  // of -R, so that all products are added
  const S b, w;
  const S pivots;  // infinite where dead
  const S doubts;  // 1 where the second test is due
  const S sums;    // for each section: G, and a column of the pivots' own errors
  const S g;
};

}  // namespace metalqr::cpu::VARIANT
