// Takes the caller's matrices through Sheets, a band of rows at a time, and shares out the work.
#pragma once

#include "ffi/cpu/kernels/sheets.h"

namespace metalqr::cpu::VARIANT {

// The rows of a band: enough to fill the tiles, and few enough for the first-level cache. With
// `kAcross` a band is the whole matrix.
template <bool kAcross>
int64_t band_height(int64_t rows) {
  return kAcross ? rows : min<int64_t>(rows, 64);
}

// The matrices that are worked on together, and the threads that do it.
template <typename T, bool kAcross>
struct Job {
  int64_t first;
  int count;  // 1, or with `kAcross` up to a vector of them
  Threads threads;
  Real<T>* space;

  // Cuts room for `copies` arrays from the workspace.
  Real<T>* take(int64_t reals, int copies = 1) {
    space += reals * copies;
    return space - reals * copies;
  }

  // Calls work(index, worker) for items that each take `flops` on `elements`.
  template <typename Work>
  INLINE void for_each(int64_t items, double flops, double elements, Work work) const {
    if (kAcross || threads.size() == 1) {
      for (int64_t item = 0; item < (kAcross ? 1 : items); ++item) work(item, 0);
    } else {
      const double each = cost<T>(flops, elements);
      for_each_item(threads.worth(items * each), items, each, work);
    }
  }

  // Calls work(top, height, worker) for each band of a matrix whose entries each take `flops`.
  template <typename Work>
  INLINE void for_each_band(int64_t rows, int64_t columns, double flops, Work work) const {
    const int64_t height = band_height<kAcross>(rows);
    for_each(ceil_div(rows, height), flops * height * columns, height * columns,
             [&](int64_t band, int worker) {
               work(band * height, min(height, rows - band * height), worker);
             });
  }
};

// Calls work(job) for all of a batch of matrices with `rows`. A job's workspace has `common` reals,
// and `own` for each of its threads.
template <typename T, bool kAcross, typename Work>
void for_each_job(const Batch& batch, const Threads& available, int64_t rows, double matrix_cost,
                  int64_t common, int64_t own, Work work) {
  constexpr int kCount = kAcross ? kLanes<T> : 1;
  const int64_t jobs = ceil_div(batch.count, kCount);
  const auto run = [&](int64_t job, const Threads& threads, Real<T>* space) {
    const int count = min<int64_t>(kCount, batch.count - job * kCount);
    work(Job<T, kAcross>{job * kCount, count, threads, space});
  };
  const Threads team = available.worth(matrix_cost, ceil_div(rows, band_height<kAcross>(rows)));
  const int64_t rest = jobs - whole_items(available, jobs);
  const int64_t whole = rest < team.size() && team.size() > 1 ? jobs - rest : jobs;
  if (whole > 0) {
    const Threads threads = available.worth(batch.count * matrix_cost, whole);
    const Arrays<Real<T>> spaces(threads.size(), common + own);
    for_each_item(threads, whole, kCount * matrix_cost,
                  [&](int64_t job, int worker) { run(job, Threads(), spaces[worker]); });
  }
  if (whole == jobs) return;
  const Arrays<Real<T>> space(1, common + own * team.size());
  // As tasks, to flush subnormal numbers like the rest.
  Threads().for_each(rest, [&](int64_t job, int) { run(whole + job, team, space[0]); });
}

// One of the caller's row-major buffers, with room for `height` of its rows.
template <typename T, bool kAcross>
class Staged {
 public:
  using R = Real<T>;
  using S = Sheet<T, kAcross>;

  static int64_t reals(int64_t height, int64_t columns) {
    return max(S::reals(height, columns), S::reals(columns, height));
  }

  // Takes that room from the job's workspace for each of `workers`.
  Staged(const Batch::Buffer& buffer, Job<T, kAcross>& job, int64_t height, int64_t columns,
         int workers)
      : matrix_(reinterpret_cast<R*>(buffer.data + job.first * buffer.bytes_per_matrix)),
        size_(buffer.bytes_per_matrix / sizeof(R)),
        columns_(columns),
        room_(reals(height, columns)),
        count_(job.count),
        space_(job.take(room_, workers)) {}

  // A worker's room as rows, or as the transpose of `width` columns of them. Nothing is read.
  S blank(int64_t height, int worker = 0) const {
    constexpr int kStep = kLanes<T> * kReals<T>;
    if constexpr (kAcross) return {space_, height, columns_, columns_ * kStep, kStep, kLanes<T>};
    return S::in(space_ + worker * room_, height, columns_);
  }
  S blank_transposed(int64_t height, int64_t width, int worker = 0) const {
    if constexpr (kAcross) return blank(height).transposed().block(0, 0, width, height);
    return S::in(space_ + worker * room_, width, height);
  }

  // Fills a band of blank() with the rows from `top`. With `kAcross`, only the first call reads.
  NOINLINE S read(int64_t top, const S s) {
    if constexpr (kAcross) {
      if (read_) return s;
      read_ = true;
    }
    for_each_square(top, s, [](auto... square) { load_across(square...); });
    return s;
  }

  // Fills columns of blank_transposed() with the entries from (top, left).
  NOINLINE S read_transposed(int64_t top, int64_t left, const S s) {
    if constexpr (kAcross) return read(top, s), s;
    const T* const from = reinterpret_cast<const T*>(matrix_) + top * columns_ + left;
    s.assign([=, columns = columns_, width = s.rows](int64_t j, int64_t i) {
      const T* const row = from + i * columns + j;
      return j + kLanes<T> <= width ? load<Vector<T>>(row) : load<Vector<T>>(row, int(width - j));
    });
    return s;
  }

  // `s` came from blank() of an operand with as many columns.
  NOINLINE void write(int64_t top, const S& s) const {
    for_each_square(top, s, [](auto... square) { store_across(square...); });
  }

 private:
  // Calls move(...) with the arguments of load_across, for all of a band.
  template <typename Move>
  INLINE void for_each_square(int64_t top, const S& s, Move move) const {
    using Reals = typename Simd<R>::Reals;
    const int64_t size = kAcross ? size_ : columns_ * kReals<T>;
    const int64_t step = kAcross ? 1 : s.imaginary / kLanes<T>;
    for (int64_t i = 0; i < (kAcross ? 1 : s.rows); i += kLanes<T>) {
      Reals* const first = reinterpret_cast<Reals*>(s.data + i);
      const int count = kAcross ? count_ : static_cast<int>(min<int64_t>(kLanes<T>, s.rows - i));
      move(matrix_ + (top + i) * size, size, count, size,
           [=](int64_t e) -> Reals& { return first[e * step]; });
    }
  }

  R* matrix_;
  int64_t size_, columns_, room_;
  int count_;
  R* space_;
  bool read_ = false;
};

}  // namespace metalqr::cpu::VARIANT
