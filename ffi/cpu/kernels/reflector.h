// The Householder reflector, and the scaling that keeps it accurate.
#pragma once

#include "ffi/cpu/kernels/numbers.h"

namespace metalqr::cpu::VARIANT {

// Long sums are added up in pieces of this many terms, so that errors grow slowly with length.
inline constexpr int kSumPiece = 64;

// Kahan's summation, for sums of very many pieces. `excess` starts at zero.
template <typename V>
INLINE void add_compensated(V& sum, V& excess, const V& term) {
  const V corrected = term - excess, next = sum + corrected;
  excess = (next - sum) - corrected;
  sum = next;
}

template <typename R>
struct Range;

// kScaled: the binade that a column's largest entry is scaled to. The squares of 2^30 such entries
// have a finite sum, and most of the exponent range is left for cancellation.
// kSafeSquare: from here up, the squares that underflow in such a sum add less than its rounding.
template <>
struct Range<float> {
  static constexpr float kTiny = 0x1p-126f, kScaled = 0x1p32f, kSafeSquare = 0x1p-70f;
};
template <>
struct Range<double> {
  static constexpr double kTiny = 0x1p-1022, kScaled = 0x1p256, kSafeSquare = 0x1p-930;
};

// The power of two to divide a column by, given its largest magnitude. It and its reciprocal are
// normal numbers, unless the column is not finite.
template <typename R, int kParts>
INLINE Simd<R, kParts> unit_for(const Simd<R, kParts>& largest) {
  using X = Simd<R, kParts>;
  const X binade = largest & X(__builtin_inff());  // the exponent's bits
  return max(binade * (1 / Range<R>::kScaled), X(Range<R>::kTiny));
}

template <typename R>
INLINE R unit_for(R largest) {
  return unit_for(Simd<R>(largest))[0];
}

// H = I - tau v v^H, with v = [1, tail * scale], for which H^H [alpha, tail] = [beta, 0].
template <typename Z>
struct Reflector {
  Real<Z> beta;
  Z tau, scale;

  // LAPACK's choice of sign. |alpha|^2 + `tail_square` must be at least kSafeSquare.
  static INLINE Reflector of(const Z& alpha, const Real<Z>& tail_square) {
    const Real<Z> beta = -copysign(sqrt(square(alpha) + tail_square), real(alpha));
    const Z pivot = alpha - Z(beta);
    if constexpr (kIsComplex<Z>) {
      return {beta, -pivot / beta, conj(pivot) / square(pivot)};
    } else {
      return {beta, -pivot / beta, 1 / pivot};
    }
  }

  // As LAPACK, where alpha is real and the tail is zero.
  static INLINE Reflector identity(const Z& alpha) { return {real(alpha), Z(0), Z(0)}; }
};

// What row j of R and column j of Q are multiplied by, for `positive`.
template <typename X>
INLINE X sign_of(const X& beta) {
  return if_less(beta, X(0), X(-1), X(1));
}

}  // namespace metalqr::cpu::VARIANT
