// Operation::kSolve. Each band of B is solved by itself.
#pragma once

#include "ffi/cpu/kernels/staging.h"

namespace metalqr::cpu::VARIANT {

template <typename T, bool kAcross>
void solve(const Problem& p, const Batch& batch, const Threads& threads) {
  using S = Sheet<T, kAcross>;
  using Buffer = Staged<T, kAcross>;
  using Algebra = SheetAlgebra<T, kAcross>;
  const int64_t m = p.rows, n = p.columns, height = band_height<T, kAcross>(m, n);
  const auto work = [&](Job<T, kAcross> job) {
    Buffer r(batch.buffers[kInput0], n, job, n, n, 1);
    Buffer b(batch.buffers[kInput1], n, job, height, n, job.threads.size());
    const Buffer x(batch.buffers[kOutput0], n, job, height, n, 0);
    const S lower = r.read_transposed(0, 0, r.blank_transposed(n, n));
    const S pivots = S::in(job.take(S::reals(n, 1)), n, 1);
    for (int64_t j = 0; j < n; ++j) pivots.set_entry(j, 0, lower.entry(j, j));
    lower.flip(-1, p.adjoint ? 1 : -1);
    job.for_each_band(m, n, n, [&](int64_t top, int64_t rows, int worker) {
      const S band = b.read(top, b.blank(rows, worker));
      (p.adjoint ? Algebra::solve_transposed : Algebra::solve)(band, lower.transposed(), pivots);
      x.write(top, band);
    });
  };
  for_each_job<T, kAcross>(batch, threads, ceil_div(m, height),
                           cost<T>(1.0 * m * n * n, n * (2 * m + n)),
                           Buffer::reals(n, n) + S::reals(n, 1), Buffer::reals(height, n), work);
}

}  // namespace metalqr::cpu::VARIANT
