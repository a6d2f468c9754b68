#include "ffi/cpu/cpu.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <vector>

#include "ffi/cpu/threads.h"
#include "xla/ffi/api/ffi.h"

namespace metalqr::cpu {
namespace {

using Wide = std::complex<long double>;

template <typename T>
T narrow(Wide x) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(x.real());
  } else {
    return T(x.real(), x.imag());
  }
}

// x -= tau v (v^H x), where v[0] stands for 1.
void reflect(const Wide* v, Wide tau, Wide* x, int64_t size) {
  Wide w = x[0];
  for (int64_t i = 1; i < size; ++i) w += std::conj(v[i]) * x[i];
  w *= tau;
  x[0] -= w;
  for (int64_t i = 1; i < size; ++i) x[i] -= v[i] * w;
}

template <typename T>
void factor(const Problem& p, const T* a, T* out0, T* out1) {
  const int64_t m = p.rows, n = p.columns, k = std::min(m, n), q = p.mode == kComplete ? m : k;
  std::vector<Wide> h(m * n), tau(k), x(m);
  for (int64_t i = 0; i < m * n; ++i) h[i % n * m + i / n] = Wide(a[i]);
  for (int64_t j = 0; j < k; ++j) {
    Wide* v = &h[j * m + j];
    long double tail = 0;
    for (int64_t i = 1; i < m - j; ++i) tail += std::norm(v[i]);
    if (tail == 0 && v[0].imag() == 0) continue;
    const long double beta = -std::copysign(std::sqrt(tail + std::norm(v[0])), v[0].real());
    tau[j] = (beta - v[0]) / beta;
    for (int64_t i = 1; i < m - j; ++i) v[i] /= v[0] - beta;
    v[0] = beta;
    for (int64_t c = j + 1; c < n; ++c) reflect(v, std::conj(tau[j]), &h[c * m + j], m - j);
  }
  if (p.mode == kRaw) {
    std::transform(h.begin(), h.end(), out0, narrow<T>);
    std::transform(tau.begin(), tau.end(), out1, narrow<T>);
    return;
  }
  for (int64_t c = 0; c < q; ++c) {
    const long double sign = p.positive && c < k && h[c * m + c].real() < 0 ? -1 : 1;
    for (int64_t j = 0; j < n; ++j) out1[c * n + j] = j < c ? T() : narrow<T>(sign * h[j * m + c]);
    if (p.mode == kTriangle) continue;
    std::fill(x.begin(), x.end(), Wide());
    x[c] = sign;
    for (int64_t j = std::min(c, k - 1); j >= 0; --j) reflect(&h[j * m + j], tau[j], &x[j], m - j);
    for (int64_t i = 0; i < m; ++i) out0[i * q + c] = narrow<T>(x[i]);
  }
}

template <typename T>
void apply(const Problem& p, const T* reflectors, const T* tau, const T* c, T* out) {
  const int64_t m = p.rows, n = p.columns, k = p.reflectors;
  std::vector<Wide> h(reflectors, reflectors + k * m), x(m);
  for (int64_t column = 0; column < n; ++column) {
    for (int64_t i = 0; i < m; ++i) x[i] = Wide(c[i * n + column]);
    for (int64_t step = 0; step < k; ++step) {
      const int64_t j = p.adjoint ? step : k - 1 - step;
      reflect(&h[j * m + j], p.adjoint ? std::conj(Wide(tau[j])) : Wide(tau[j]), &x[j], m - j);
    }
    for (int64_t i = 0; i < m; ++i) out[i * n + column] = narrow<T>(x[i]);
  }
}

template <typename T>
void run_typed(const Problem& p, const Batch& batch, const Threads& threads) {
  threads.for_each(batch.count, [&](int64_t index, int) {
    const auto at = [&](Slot slot) {
      const Batch::Buffer& buffer = batch.buffers[slot];
      return reinterpret_cast<T*>(buffer.data + index * buffer.bytes_per_matrix);
    };
    if (p.operation == Operation::kFactor)
      return factor(p, at(kInput0), at(kOutput0), at(kOutput1));
    apply(p, at(kInput0), at(kInput1), at(kInput2), at(kOutput0));
  });
}

Threads threads_of(xla::ffi::ThreadPool* pool) {
  if (!pool) return {};
  return {std::max(1, static_cast<int>(pool->num_threads())),
          [pool](std::function<void()> work) { pool->Schedule(std::move(work)); }};
}

}  // namespace

void run(const Problem& problem, const Batch& batch, xla::ffi::ThreadPool* pool) {
  const Threads threads = threads_of(pool);
  if (problem.operation == Operation::kSolve) {
    throw std::invalid_argument("jax_metalqr: the CPU backend has no triangular solve");
  }
  constexpr std::array kTyped = {run_typed<float>, run_typed<double>,
                                 run_typed<std::complex<float>>, run_typed<std::complex<double>>};
  kTyped[static_cast<int>(problem.dtype)](problem, batch, threads);
}

}  // namespace metalqr::cpu
