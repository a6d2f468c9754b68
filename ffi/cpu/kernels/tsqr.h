// Tall matrices: TSQR that keeps LAPACK's reflectors.
//
// The rows below the top n are cut into leaves that fit in cache, and each is reduced to a
// triangle. The root then factors the top n rows, untouched, stacked on those triangles.
// Householder QR is unchanged by a unitary map of the rows that hold no pivot, so the root's R and
// tau are those of the whole matrix, signs included. Its Q, or V, has a triangle for each leaf,
// which the leaf's reflectors expand to that leaf's rows.
#pragma once

#include "ffi/cpu/kernels/blocked.h"

namespace metalqr::cpu::VARIANT {

template <typename T>
class Tsqr {
 public:
  using Factor = void (*)(const Shape&, const Batch&, const Threads&);

  static bool suits(const Shape& s) { return s.mode != kComplete && leaves_of(s) >= 2; }

  // `factor_root` may be this again.
  static void factor(const Shape& s, const Batch& batch, const Threads& available,
                     Factor factor_root) {
    const Threads threads = available.worth(batch.count * cost<T>(s.flops(), s.m * s.n));
    const int64_t whole = whole_items(threads, batch.count);
    threads.for_each(
        whole, [&](int64_t index, int) { Tsqr(s, batch, index, Threads()).run(factor_root); });
    for (int64_t index = whole; index < batch.count; ++index)
      Tsqr(s, batch, index, threads).run(factor_root);
  }

 private:
  using V = Row<T>;
  using X = Real<V>;
  static constexpr int kW = kWidth<T>;

  // An even number, which threads share better.
  static int64_t leaves_of(const Shape& s) {
    const int64_t rows =
        max<int64_t>(tuning::kLeafStripBytes / sizeof(V), tuning::kLeafRowsPerColumn * s.n);
    return s.m - s.n < 2 * rows ? 0 : round_up((s.m - s.n) / rows, 2);
  }

  // Block 0 is the top n rows, and the others are the leaves.
  Tsqr(const Shape& s, const Batch& batch, int64_t index, const Threads& threads)
      : s_(s),
        f_(s, batch, index),
        tall_(s.raw ? f_.h : f_.q),
        groups_(s.n),
        blocks_(1 + leaves_of(s)),
        threads_(threads.worth(cost<T>(s.flops(), s.m * s.n), blocks_ - 1)),
        tallest_(ceil_div(s.m / s.n, blocks_ - 1) * s.n + s.n),
        workspaces_(threads_.size(),
                    Group<T>::workspace(tallest_, s.n) + Reflectors<T>::workspace(tallest_, s.n)),
        stacks_(expands() ? 2 : 1, blocks_ * s.n * s.n),
        units_(blocks_ + 1, groups_.strips),
        saved_t_(expands() ? blocks_ : 0, groups_.strips * kW) {}

  bool expands() const { return s_.mode != kTriangle; }

  void run(Factor factor_root) const {
    const double leaf_cost = cost<T>(s_.flops(), s_.m * s_.n) / blocks_;
    for_each_item(threads_, blocks_, leaf_cost,
                  [&](int64_t block, int worker) { reduce(block, workspaces_[worker]); });
    share_units();

    const Shape root(blocks_ * s_.n, s_.n, s_.mode, s_.positive);
    Batch buffers;
    buffers.count = 1;
    buffers.buffers[kInput0].data = reinterpret_cast<char*>(stacks_[0]);
    buffers.buffers[kOutput0].data = reinterpret_cast<char*>(stacks_[1]);
    buffers.buffers[kOutput1].data = reinterpret_cast<char*>(s_.raw ? f_.tau : f_.r.data);
    factor_root(root, buffers, threads_);

    if (expands()) {
      const auto seeds = Matrix<T>::dense(stacks_[1], root.m, s_.n, s_.raw);
      for_each_item(threads_, blocks_, leaf_cost, [&](int64_t block, int worker) {
        expand(block, seeds.block(block * s_.n, 0, s_.n, s_.n), workspaces_[worker]);
      });
    }
    const Matrix<T> r = s_.raw ? f_.h : f_.r;
    Threads().for_each(s_.n, [&](int64_t i, int) {  // as a task, to flush subnormals like the rest
      for (int64_t j = i; j < s_.n; ++j) r(i, j) = r(i, j) * common_units()[j / kW][j % kW];
    });
  }

  // Leaves start at multiples of n. Then those of a root hold whole triangles, and their pivots
  // never fill in a triangle's zeros.
  Matrix<T> rows_of(int64_t block, const Matrix<T>& matrix) const {
    const auto start = [&](int64_t b) {
      return b == 0         ? 0
             : b == blocks_ ? s_.m
                            : (1 + (s_.m / s_.n - 1) * (b - 1) / (blocks_ - 1)) * s_.n;
    };
    return matrix.block(start(block), 0, start(block + 1) - start(block), s_.n);
  }

  Matrix<T> stacked(int64_t block) const {
    return Matrix<T>::dense(stacks_[0] + block * s_.n * s_.n, s_.n, s_.n);
  }

  X* common_units() const { return units_[blocks_]; }

  Reflectors<T> reflectors_in(V* workspace, int64_t rows, Prefetcher& ahead) const {
    return {rows, s_.n, workspace + Group<T>::workspace(tallest_, s_.n), ahead};
  }

  Prefetcher prefetcher() const {
    return Prefetcher(Reflectors<T>::steps(tallest_, s_.n, s_.n) / 2 + 1);
  }

  void fetch(int64_t block, const Matrix<T>& matrix, Prefetcher& ahead) const {
    if (block == blocks_ || matrix.by_columns) return;
    const Matrix<T> rows = rows_of(block, matrix);
    ahead.add(rows.data, rows.rows * rows.columns * sizeof(T));
  }

  // A leaf's V waits in the leaf's rows of the output.
  void reduce(int64_t block, V* workspace) const {
    const Matrix<T> a = rows_of(block, f_.a);
    Prefetcher ahead = prefetcher();
    fetch(block + 1, f_.a, ahead);
    if (expands()) fetch(block, tall_, ahead);
    const Reflectors<T> reflectors = reflectors_in(workspace, a.rows, ahead);
    for (int64_t g = 0; g < groups_.count; ++g) {
      const Group<T> group(groups_, g, a.rows, workspace);
      group.load_scaled(a, units_[block] + group.first);
      if (block > 0) {
        reflectors.triangularize(group);
        for (int i = 0; i < group.strips.count; ++i)
          clear_below_diagonal<T>(group.strips[i], (group.first + i) * kW, s_.n);
      }
      group.store(stacked(block));
    }
    for (int64_t p = 0; block > 0 && expands() && p < reflectors.panels(); ++p) {
      reflectors.store_v(p, rows_of(block, tall_));
      __builtin_memcpy(saved_t_[block] + p * kW, reflectors.panel(p).t, kW * sizeof(V));
    }
  }

  // Each block has scaled its columns for itself. This brings them all to the largest units.
  void share_units() const {
    for (int64_t strip = 0; strip < groups_.strips; ++strip) {
      X common = 0;
      for (int64_t block = 0; block < blocks_; ++block) common = max(common, units_[block][strip]);
      common_units()[strip] = common;
    }
    const double block_cost = cost<T>(0, s_.n * s_.n);
    for_each_item(threads_.worth(blocks_ * block_cost), blocks_, block_cost,
                  [&](int64_t block, int) {
                    for (int64_t strip = 0; strip < groups_.strips; ++strip) {
                      const X ratios = units_[block][strip] / common_units()[strip];
                      const Matrix<T> part = stacked(block).block(0, strip * kW, s_.n, kW);
                      const int count = part.columns;
                      for (int64_t i = 0; i < s_.n; ++i)
                        store(&part(i, 0), load<V>(&part(i, 0), count) * ratios, count);
                    }
                  });
  }

  void expand(int64_t block, const Matrix<T>& seed, V* workspace) const {
    const Matrix<T> out = rows_of(block, tall_);
    Prefetcher ahead = prefetcher();
    fetch(block + 1, tall_, ahead);
    const Reflectors<T> reflectors = reflectors_in(workspace, out.rows, ahead);
    for (int64_t p = 0; block > 0 && p < reflectors.panels(); ++p) {
      reflectors.load_v(p, out);
      __builtin_memcpy(reflectors.panel(p).t, saved_t_[block] + p * kW, kW * sizeof(V));
      reflectors.ready(p).raise();
    }
    for (int64_t g = 0; g < groups_.count; ++g) {
      const Group<T> group(groups_, g, out.rows, workspace);
      group.load(seed);
      if (block > 0) {
        for (int i = 0; i < group.strips.count; ++i)
          set_to_zero<T>(group.strips[i] + s_.n, round_up(out.rows, kRowMultiple<T>) - s_.n);
        reflectors.expand(group);
      }
      group.store(out);
    }
  }

  const Shape s_;
  const Factors<T> f_;
  const Matrix<T> tall_;  // the output that has A's shape
  const Groups<T> groups_;
  const int64_t blocks_;
  const Threads threads_;
  const int64_t tallest_;  // no block has more rows
  const Arrays<V> workspaces_;
  const Arrays<T> stacks_;  // the root's input and tall output
  const Arrays<X> units_;   // of each block's columns, and then the root's
  const Arrays<V> saved_t_;
};

}  // namespace metalqr::cpu::VARIANT
