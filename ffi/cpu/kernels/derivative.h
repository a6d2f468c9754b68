// What the kernels of both derivatives share: their operands, the product of Q with another long
// operand Y, and the verdict on each pivot. jax_metalqr/_tangents.py has the rule.
//
// The long operands are read twice, a band at a time. Each stage is cut into tasks by the shape
// alone, so the arithmetic is the same whether or not threads share a matrix.
//
// Where k is too small to fill vectors, the matrix is thin, and they run along its long side.
#pragma once

#include <limits>

#include "ffi/cpu/kernels/staging.h"
#include "ffi/rounding.h"

namespace metalqr::cpu::VARIANT {

template <typename T, bool kAcross>
struct DerivativeSizes {
  bool forward;  // kTangents, whose Y is the tangent of A; kPullback's is Q's cotangent
  bool has_y, thin;
  int64_t m, k, n, extra;  // A is m x (n + extra), and the extra columns go by themselves
  int64_t length, height;  // of the side that is summed over, m or `extra`, and of its bands
  int64_t sections;        // of that side, which are summed apart; their sums are small beside it

  explicit DerivativeSizes(const Problem& p)
      : forward(p.operation == Operation::kTangents),
        has_y(forward || p.mode == kReduced),
        thin(!kAcross && 2 * min(p.rows, p.columns) <= kLanes<T> &&
             max(p.rows, p.columns) >= tuning::kLongColumn),
        m(p.rows),
        k(min(m, p.columns)),
        n(thin || (forward && !kAcross) ? k : p.columns),
        extra(p.columns - n),
        length(max(m, extra)),
        height(band_height<T, kAcross>(length, n)),
        sections(max<int64_t>(1, min<int64_t>(64, length / (32 * max(height, k))))) {}

  int64_t section_length() const { return round_up(ceil_div(length, sections), height); }
};

template <typename T, bool kAcross>
class Derivative : protected DerivativeSizes<T, kAcross> {
 protected:
  using Sizes = DerivativeSizes<T, kAcross>;
  using Sizes::extra, Sizes::forward, Sizes::has_y, Sizes::height, Sizes::k, Sizes::m, Sizes::n,
      Sizes::sections, Sizes::thin;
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

  // Calls work(sizes, job) for all of a batch.
  template <typename Work>
  static void for_each(const Problem& p, const Batch& batch, const Threads& threads, Work work) {
    const Sizes s(p);
    const int64_t columns =
        s.k + 2 + s.sections * (s.k + 1) + (s.extra ? (s.sections + 1) * s.k : 0);
    const int64_t common = 2 * Buffer::reals(s.k, s.n) + S::reals(s.k, columns);
    const int64_t own = Buffer::reals(s.height, s.n) +
                        Buffer::reals(s.height, s.forward ? s.n : s.k) +
                        2 * Buffer::reals(s.height, s.k);
    const double each = cost<T>(6.0 * s.m * s.k * p.columns, 6 * s.m * p.columns);
    for_each_job<T, kAcross>(batch, threads, ceil_div(s.length, s.height), each, common, own,
                             [&](const Job<T, kAcross>& job) { work(s, job); });
  }

  Derivative(const Sizes& sizes, const Batch& batch, const Job<T, kAcross>& given)
      : Sizes(sizes),
        level(rounding_level(m) * kEpsilon),
        job(given),
        a(batch.buffers[kInput0], n + extra, job, height, n, job.threads.size()),
        q(batch.buffers[kInput1], k, job, height, k, job.threads.size()),
        r(batch.buffers[kInput2], n + extra, job, k, n, 1),
        y(batch.buffers[kInput3], forward ? n + extra : k, job, height, forward ? n : k,
          job.threads.size()),
        like_r(batch.buffers[forward ? kOutput1 : kInput4], n + extra, job, k, n, 1),
        like_q({}, k, job, height, k, job.threads.size()),
        r_transposed(r.blank_transposed(k, n)),
        square(r_transposed.transposed().block(0, 0, k, k)),
        b(like_r.blank(k)),
        w(sheet(k)),
        pivots(sheet(1)),
        doubts(sheet(1)),
        sums(sheet(sections * (k + 1))),
        g(sums.block(0, 0, k, k)) {}

  S sheet(int64_t columns) { return S::in(job.take(S::reals(k, columns)), k, columns); }

  // Sets `r_transposed`, the pivots, and G = Q^T Y, or Q^H Y if `forward`, over k columns of Y.
  void prepare() {
    job.for_each_band(k, n, 0, [&](int64_t top, int64_t rows, int) {
      r.read_transposed(top, 0, r_transposed.block(0, top, n, rows)).flip(-1, -1);
    });
    sum_over_rows();
    if (judge_by_own_errors()) judge_by_inherited_errors();
  }

  // Y = Y R^-1, or Y R^-T, over live pivots. Columns past those of `x` count as zero.
  template <bool kTransposed>
  void divide(const S& x) const {
    (kTransposed ? Algebra::solve_transposed : Algebra::solve)(
        x, square.block(0, 0, x.columns, x.columns), pivots.band(0, x.columns));
  }

  static void add(const S to, const S term) {
    to.assign([&](int64_t i, int64_t j) { return to.vector(i, j) + term.vector(i, j); });
  }

  // In a live column, R cannot move below its real diagonal. This zeroes a band of `b` there.
  void keep_triangular(int64_t top, int64_t rows) const {
    const S band = b.band(top, rows);
    for (int64_t j = 0; j < top + rows; ++j) {
      const Size size = abs(real(pivots.entry(j, 0)));
      const auto set_if_live = [&](int64_t i, const Entry& value) {
        band.set_entry(i, j, if_less(size, Size(kInfinity), value, band.entry(i, j)));
      };
      if (j >= top) set_if_live(j - top, Entry(real(band.entry(j - top, j))));
      for (int64_t i = max<int64_t>(0, j + 1 - top); i < rows; ++i) set_if_live(i, Entry(0));
    }
  }

  const R level;  // of rounding errors
  Job<T, kAcross> job;
  Buffer a, q, r, y;
  Buffer like_r;                 // R's tangent or cotangent, whose room is `b`
  Buffer like_q;                 // only room
  const S r_transposed, square;  // of -R, so that all products are added
  const S b, w;
  const S pivots;  // infinite where dead
  const S doubts;  // 1 where the second test is due
  const S sums;    // for each section: G, and a column of the pivots' own errors
  const S g;

 private:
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
        const S y_band = y.read_transposed(top, left, y.blank_transposed(rows, count, worker));
        (forward ? Algebra::add_conj_product_to : Algebra::add_product_to)(block, q_transposed,
                                                                           y_band.transposed());
      }
    };
    job.for_each(parts * blocks, 2.0 * length * k * width, length * 3 * k, work);
    const S total = sums.block(0, 0, k, k + 1);
    for (int64_t part = 1; part < parts; ++part) {
      add(total, sums.block(0, part * (k + 1), k, k + 1));
    }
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
    if (kIsComplex<T> && forward) q_band.flip(1, -1);
    Algebra::add_inner_products(block, q_band, y.read(top, y.blank(rows, worker)));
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
    const S weights = like_q.blank_transposed(rows, errors.rows, worker);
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
      divide<true>(inverse);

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
};

}  // namespace metalqr::cpu::VARIANT
