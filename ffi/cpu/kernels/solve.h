// Operation::kSolve. A thread takes whole matrices.
#pragma once

#include "ffi/cpu/kernels/sheets.h"

namespace metalqr::cpu::VARIANT {

template <typename T, bool kAcross>
void solve(const Problem& p, const Batch& batch, const Threads& threads) {
  using S = Sheet<T, kAcross>;
  using Buffer = Staged<T, kAcross>;
  const int64_t m = p.rows, n = p.columns, height = strip_height<kAcross>(m);
  const int64_t reals[] = {Buffer::reals(n, n), Buffer::reals(height, n), S::reals(n, 1)};
  const auto work = [&](int64_t first, int count, Real<T>* const* spaces) {
    Buffer r(batch.buffers[kInput0], first, count, n, spaces[0]);
    Buffer b(batch.buffers[kInput1], first, count, n, spaces[1]);
    const Buffer x(batch.buffers[kOutput0], first, count, n, nullptr);
    const S lower = r.read_transposed(0, n, n), pivots = S::in(spaces[2], n, 1);
    for (int64_t j = 0; j < n; ++j) pivots.set_entry(j, 0, lower.entry(j, j));
    lower.flip(-1, p.adjoint ? 1 : -1);
    for (int64_t top = 0; top < m; top += height) {
      const S strip = b.read(top, min(height, m - top));
      p.adjoint ? SheetAlgebra<T, kAcross>::solve_transposed(strip, lower.transposed(), pivots)
                : SheetAlgebra<T, kAcross>::solve(strip, lower.transposed(), pivots);
      x.write(top, strip);
    }
  };
  for_each_group<T, kAcross>(batch, threads, cost<T>(1.0 * m * n * n, n * (2 * m + n)), reals,
                             work);
}

}  // namespace metalqr::cpu::VARIANT
