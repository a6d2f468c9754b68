// The panels of one matrix, and what they do to a group of strips.
#pragma once

#include "ffi/cpu/kernels/block_update.h"
#include "ffi/cpu/threads.h"

namespace metalqr::cpu::VARIANT {

// Cuts columns into groups of at most kGroupStrips strips. The short group is the first, which
// the fewest panels act on.
template <typename T>
struct Groups {
  int64_t strips, count;

  explicit Groups(int64_t columns)
      : strips(ceil_div(columns, kWidth<T>)), count(ceil_div(strips, kGroupStrips)) {}

  int64_t first_strip(int64_t group) const {
    return max<int64_t>(0, strips - (count - group) * kGroupStrips);
  }
  int size(int64_t group) const { return first_strip(group + 1) - first_strip(group); }
};

// A thread's copy of one group of a matrix's columns.
template <typename T>
struct Group {
  Strips<T> strips;
  int64_t first;  // the number of the first strip

  // Rows of workspace for any group of a matrix.
  static int64_t workspace(int64_t rows, int64_t columns) {
    return stride(rows) * min<int64_t>(kGroupStrips, Groups<T>(columns).strips);
  }

  Group(const Groups<T>& groups, int64_t index, int64_t rows, Row<T>* workspace)
      : strips{workspace, stride(rows), groups.size(index)}, first(groups.first_strip(index)) {}

  Matrix<T> part_of(const Matrix<T>& matrix) const {
    return matrix.block(0, first * kWidth<T>, matrix.rows, strips.count * kWidth<T>);
  }
  void load(const Matrix<T>& matrix) const { Copy<T>::load(part_of(matrix), strips); }

  // Divides each column by its unit_for, and keeps those in `units`, one vector for a strip.
  void scale(int64_t rows, Real<Row<T>>* units) const {
    for (int s = 0; s < strips.count; ++s) {
      units[s] = unit_for(largest_in_lanes(strips[s], rows));
      multiply_columns<T>(strips[s], rows, 1 / units[s]);
    }
  }

  void store(const Matrix<T>& matrix) const { Copy<T>::store(strips, part_of(matrix)); }

 private:
  // An odd multiple, so that strips fall in different cache sets.
  static int64_t stride(int64_t rows) {
    return (ceil_div(rows, kRowMultiple<T>) | 1) * kRowMultiple<T>;
  }
};

// The k reflectors of a matrix of m rows. One thread makes a panel and then raises its Signal,
// which all that read the panel wait for.
template <typename T>
class Reflectors {
  static constexpr int kW = kWidth<T>;

 public:
  // In Rows.
  static int64_t workspace(int64_t m, int64_t k) { return offset(m, ceil_div(k, kW)); }

  // About how often a Prefetcher is stepped. Half of the panels meet a strip.
  static int64_t steps(int64_t m, int64_t k, int64_t columns) {
    return k + BlockUpdate<T>::steps(m - k / 2, columns) * ceil_div(k, kW) / 2;
  }

  // `ahead` belongs to the thread that uses this view.
  Reflectors(int64_t m, int64_t k, Row<T>* workspace, Prefetcher& ahead)
      : m_(m), k_(k), data_(workspace), ahead_(ahead) {}

  int64_t panels() const { return ceil_div(k_, kW); }

  Panel<T> panel(int64_t p) const {
    Row<T>* const t = data_ + offset(m_, p) + kHeaderRows;
    return {t, t + kW, m_ - p * kW, static_cast<int>(min<int64_t>(kW, k_ - p * kW))};
  }

  Signal& ready(int64_t p) const { return *reinterpret_cast<Signal*>(data_ + offset(m_, p)); }

  // The sign of each of a panel's diagonal entries of R.
  Real<Row<T>>& signs(int64_t p) const {
    return *reinterpret_cast<Real<Row<T>>*>(data_ + offset(m_, p) + 1);
  }

  void clear() const {
    for (int64_t p = 0; p < panels(); ++p) ready(p).clear();
  }

  // Sets V of panel p from the tails below the diagonal of `h`.
  void load_v(int64_t p, const Matrix<T>& h) const {
    const Panel<T> loaded = panel(p);
    Copy<T>::load(h.block(p * kW, p * kW, m_, kW), {loaded.v, 0, 1});
    write_v<T>(loaded.v, Row<T>(1), loaded);
  }

  void store_v(int64_t p, const Matrix<T>& h) const {
    Copy<T>::store({panel(p).v, 0, 1}, h.block(p * kW, p * kW, m_, kW));
  }

  // Multiplies strips by the product of the first `count` panels, or by its adjoint.
  void apply(int64_t count, bool adjoint, const Strips<T>& c) const {
    for (int64_t step = 0; step < count; ++step) {
      apply_panel(adjoint ? step : count - 1 - step, adjoint, c, m_);
    }
  }

  // Turns a group of A's columns into those of R, on and above the diagonal, and makes its panels.
  void triangularize(const Group<T>& group) const {
    apply(min(group.first, panels()), true, group.strips);
    for (int s = 0; s < group.strips.count && group.first + s < panels(); ++s) {
      const int64_t p = group.first + s;
      Row<T>* const x = group.strips[s] + p * kW;
      PanelFactorizer<T>::factor(x, panel(p), ahead_);
      Real<Row<T>> diagonal = 0;
      for (int j = 0; j < panel(p).count; ++j) diagonal = first_lanes_from(j, diagonal, real(x[j]));
      signs(p) = sign_of(diagonal);
      ready(p).raise();
      apply_panel(p, true, group.strips.from(s + 1), m_);
    }
  }

  // Multiplies a group of an upper triangular matrix by Q. Later panels meet only its zeros.
  void expand(const Group<T>& group) const {
    for (int s = min<int64_t>(group.strips.count, panels() - group.first) - 1; s >= 0; --s) {
      apply_panel(group.first + s, false, group.strips.only(s), kW);
      apply_panel(group.first + s, false, group.strips.from(s + 1), m_);
    }
    apply(min(group.first, panels()), false, group.strips);
  }

 private:
  static constexpr int kHeaderRows = 2;  // `ready` and `signs`; then come T and V

  static int64_t offset(int64_t m, int64_t p) {
    return p * (kHeaderRows + kW + round_up(m, kRowMultiple<T>)) - p * (p - 1) / 2 * kW;
  }

  void apply_panel(int64_t p, bool adjoint, const Strips<T>& c, int64_t nonzero_rows) const {
    if (c.count == 0) return;
    if (!ready(p).raised()) ready(p).wait();
    BlockUpdate<T>::apply(panel(p), adjoint, c.from(0, p * kW), nonzero_rows, ahead_);
  }

  int64_t m_, k_;
  Row<T>* data_;
  Prefetcher& ahead_;
};

}  // namespace metalqr::cpu::VARIANT
