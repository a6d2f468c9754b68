// Takes the caller's matrices through Sheets, a band of rows at a time, and shares out the work.
#pragma once

#include "ffi/cpu/kernels/narrow.h"
#include "ffi/cpu/kernels/sheets.h"

namespace metalqr::cpu::VARIANT {

// The rows of a band: enough to fill the tiles, and few enough for the first-level cache. With
// `kAcross` a band is the whole matrix.
template <typename T, bool kAcross>
int64_t band_height(int64_t rows, int64_t columns) {
  constexpr int64_t kLeast = 64, kBytes = 8 << 10;
  return kAcross ? rows
                 : min(rows, kLeast * max<int64_t>(1, kBytes / kLeast / sizeof(T) / columns));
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
    const int64_t height = band_height<T, kAcross>(rows, columns);
    for_each(ceil_div(rows, height), flops * height * columns, height * columns,
             [&](int64_t band, int worker) {
               work(band * height, min(height, rows - band * height), worker);
             });
  }
};

// Calls work(job) for all of a batch. A job has work for at most `bands` threads. Its workspace has
// `common` reals, and `own` for each of its threads.
template <typename T, bool kAcross, typename Work>
void for_each_job(const Batch& batch, const Threads& available, int64_t bands, double matrix_cost,
                  int64_t common, int64_t own, Work work) {
  constexpr int kCount = kAcross ? kLanes<T> : 1;
  const int64_t jobs = ceil_div(batch.count, kCount);
  const auto run = [&](int64_t job, const Threads& threads, Real<T>* space) {
    const int count = min<int64_t>(kCount, batch.count - job * kCount);
    work(Job<T, kAcross>{job * kCount, count, threads, space});
  };
  const Threads team = available.worth(matrix_cost, bands);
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

// One of the caller's row-major buffers, with room for `height` x `columns` of it.
template <typename T, bool kAcross>
class Staged {
 public:
  using R = Real<T>;
  using S = Sheet<T, kAcross>;

  static int64_t reals(int64_t height, int64_t columns) {
    return max(S::reals(height, columns), S::reals(columns, height));
  }

  // Takes that room from the job's workspace for each of `workers`. The buffer's rows have `stride`
  // entries.
  Staged(const Batch::Buffer& buffer, int64_t stride, Job<T, kAcross>& job, int64_t height,
         int64_t columns, int workers)
      : matrix_(reinterpret_cast<R*>(buffer.data + job.first * buffer.bytes_per_matrix)),
        size_(buffer.bytes_per_matrix / sizeof(R)),
        stride_(stride),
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
    move<true>(top, s);
    return s;
  }

  // Fills columns of blank_transposed() with the entries from (top, left).
  NOINLINE S read_transposed(int64_t top, int64_t left, const S s) {
    if constexpr (kAcross) return read(top, s), s;
    const T* const from = reinterpret_cast<const T*>(matrix_) + top * stride_ + left;
    s.assign([=, stride = stride_, width = s.rows](int64_t j, int64_t i) {
      const T* const row = from + i * stride + j;
      return j + kLanes<T> <= width ? load<Vector<T>>(row) : load<Vector<T>>(row, int(width - j));
    });
    return s;
  }

  // `s` came from blank() of an operand with as many columns.
  NOINLINE void write(int64_t top, const S& s) const { move<false>(top, s); }

  // The inverse of read_transposed. Not for `kAcross`.
  NOINLINE void write_transposed(int64_t top, int64_t left, const S s) const {
    for (int64_t i = 0; i < s.columns; ++i) {
      T* const row = reinterpret_cast<T*>(matrix_) + (top + i) * stride_ + left;
      int64_t j = 0;
      for (; j + kLanes<T> <= s.rows; j += kLanes<T>) store(row + j, s.vector(j, i));
      if (j < s.rows) store(row + j, s.vector(j, i), int(s.rows - j));
    }
  }

 private:
  template <bool kRead>
  INLINE void move(int64_t top, const S& s) const {
    using Reals = typename Simd<R>::Reals;
    const int64_t size = kAcross ? size_ : columns_ * kReals<T>;
    const int64_t stride = kAcross ? size_ : stride_ * kReals<T>;
    const int64_t step = kAcross ? 1 : s.imaginary / kLanes<T>;
    R* const rows = matrix_ + top * stride;
    int64_t i = 0;
    if (!kAcross && size == stride)
      i = transpose_narrow<kRead>(rows, s.rows, size, s.data, s.imaginary);
    for (; i < (kAcross ? 1 : s.rows); i += kLanes<T>) {
      Reals* const first = reinterpret_cast<Reals*>(s.data + i);
      const int count = kAcross ? count_ : static_cast<int>(min<int64_t>(kLanes<T>, s.rows - i));
      const auto place = [=](int64_t e) -> Reals& { return first[e * step]; };
      if constexpr (kRead) {
        load_across(rows + i * stride, stride, count, size, place);
      } else {
        store_across(rows + i * stride, stride, count, size, place);
      }
    }
  }

  R* matrix_;
  int64_t size_, stride_, columns_, room_;
  int count_;
  R* space_;
  bool read_ = false;
};

}  // namespace metalqr::cpu::VARIANT
