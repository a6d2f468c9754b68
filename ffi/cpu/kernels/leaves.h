// The kernels for the leaves of a TSQR. Each is made for leaves of n columns and at most `rows`,
// for some workers, and to expand some number of leaves.
//
//   reduce   writes the leaf's R, each column divided by its entry of `units`
//   expand   sets the leaf's rows of the output to its Q times an upper triangular seed
#pragma once

#include "ffi/cpu/kernels/columns.h"
#include "ffi/cpu/kernels/reflectors.h"

namespace metalqr::cpu::VARIANT {

template <typename T>
struct Leaf {
  int64_t index;
  int worker;
  Matrix<T> out;  // holds V between `reduce` and `expand`; empty if there is no expansion
  Prefetcher& ahead;
};

template <typename T>
class StripLeaves {
 public:
  static int64_t rows_in_cache(int64_t) { return tuning::kLeafStripBytes / sizeof(V); }

  StripLeaves(int64_t rows, int64_t n, int workers, int64_t expanded)
      : rows_(rows),
        n_(n),
        groups_(n),
        workspaces_(workers, Group<T>::workspace(rows, n) + Reflectors<T>::workspace(rows, n)),
        saved_t_(expanded, groups_.strips * kW) {}

  // About how often a leaf's Prefetcher is stepped.
  int64_t steps() const { return Reflectors<T>::steps(rows_, n_, n_) / 2 + 1; }

  void reduce(const Leaf<T>& leaf, const Matrix<T>& a, const Matrix<T>& r, Real<T>* units) const {
    const Reflectors<T> h = reflectors(leaf, a.rows);
    for (int64_t g = 0; g < groups_.count; ++g) {
      const Group<T> group(groups_, g, a.rows, workspaces_[leaf.worker]);
      Real<V> group_units[kGroupStrips];
      group.load(a);
      group.scale(a.rows, group_units);
      h.triangularize(group);
      for (int i = 0; i < group.strips.count; ++i) {
        const int64_t column = (group.first + i) * kW;
        clear_below_diagonal<T>(group.strips[i], column, n_);
        group_units[i].store(units + column, n_ - column);
      }
      group.store(r);
    }
    for (int64_t p = 0; leaf.out.data && p < h.panels(); ++p) {
      h.store_v(p, leaf.out);
      __builtin_memcpy(saved_t_[leaf.index] + p * kW, h.panel(p).t, kW * sizeof(V));
    }
  }

  void expand(const Leaf<T>& leaf, const Matrix<T>& seed) const {
    const int64_t rows = leaf.out.rows;
    const Reflectors<T> h = reflectors(leaf, rows);
    for (int64_t p = 0; p < h.panels(); ++p) {
      h.load_v(p, leaf.out);
      __builtin_memcpy(h.panel(p).t, saved_t_[leaf.index] + p * kW, kW * sizeof(V));
      h.ready(p).raise();
    }
    for (int64_t g = 0; g < groups_.count; ++g) {
      const Group<T> group(groups_, g, rows, workspaces_[leaf.worker]);
      group.load(seed);
      for (int i = 0; i < group.strips.count; ++i) {
        set_to_zero<T>(group.strips[i] + n_, round_up(rows, kRowMultiple<T>) - n_);
      }
      h.expand(group);
      group.store(leaf.out);
    }
  }

 private:
  using V = Row<T>;
  static constexpr int kW = kWidth<T>;

  Reflectors<T> reflectors(const Leaf<T>& leaf, int64_t rows) const {
    return {rows, n_, workspaces_[leaf.worker] + Group<T>::workspace(rows_, n_), leaf.ahead};
  }

  const int64_t rows_, n_;
  const Groups<T> groups_;
  const Arrays<V> workspaces_, saved_t_;
};

template <typename T>
class ColumnLeaves {
 public:
  static int64_t rows_in_cache(int64_t n) { return tuning::kLeafColumnsBytes / sizeof(T) / n; }

  ColumnLeaves(int64_t rows, int64_t n, int workers, int64_t expanded)
      : n_(n), workspaces_(workers, ColumnCopy<T>::size(rows, n)), saved_tau_(expanded, n) {}

  int64_t steps() const { return n_; }

  void reduce(const Leaf<T>& leaf, const Matrix<T>& a, const Matrix<T>& r, Real<T>* units) const {
    const ColumnCopy<T> x(a.rows, n_, workspaces_[leaf.worker], leaf.ahead);
    x.load(a);
    x.triangularize(n_, leaf.out.data ? saved_tau_[leaf.index] : x.tau, x.units);
    x.store_triangle(r);
    for (int64_t j = 0; j < n_; ++j) units[j] = real(x.units[j]);
    if (leaf.out.data) x.store(v_of(leaf));
  }

  void expand(const Leaf<T>& leaf, const Matrix<T>& seed) const {
    const ColumnCopy<T> x(leaf.out.rows, n_, workspaces_[leaf.worker], leaf.ahead);
    for (int64_t j = 0; j < n_; ++j) {
      __builtin_memset(static_cast<void*>(x.column(j)), 0, x.rows * sizeof(T));
    }
    x.load(seed);
    const Matrix<T> v = v_of(leaf);
    x.multiply({v.data, v.stride, saved_tau_[leaf.index], 0, n_, false}, n_);
    x.store(leaf.out);
  }

 private:
  // Column-major, whatever the output is.
  static Matrix<T> v_of(const Leaf<T>& leaf) {
    const Matrix<T>& out = leaf.out;
    return out.by_columns ? out : Matrix<T>::dense(out.data, out.rows, out.columns, true);
  }

  const int64_t n_;
  const Arrays<T> workspaces_, saved_tau_;
};

}  // namespace metalqr::cpu::VARIANT
