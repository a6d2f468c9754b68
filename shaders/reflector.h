// The scalars of a Householder reflector, as LAPACK's larfg chooses them.
//
// For a column (alpha, tail), H = I - gain u u^H with u = (head, tail) gives H^H (alpha, tail) =
// (beta, 0). The tail serves as it is, so it can be put to use before the scalars are known.
// LAPACK's form of the same H is v = u / head and tau = -head / beta.
#pragma once

#include "scaling.h"

template <typename T>
struct Reflector {
  T head, gain;  // both zero where H = I
  Real<T> beta;
};

// Whether a sum of squares may have lost terms to underflow.
template <typename R>
INLINE bool is_tiny(R squares) {
  return squares < power_of_two<R>(Format<sizeof(R)>::kTiny);
}

// The exponent by which to scale a column before its tail's squares are summed again. Beside an
// alpha that is not tiny, what they lost does not count.
template <typename T>
INLINE int rescue_exponent(bool tiny_tail, T alpha) {
  return tiny_tail && is_tiny(add_square(alpha, Real<T>(0))) ? Format<sizeof(Real<T>)>::kRescue : 0;
}

template <typename T>
INLINE Reflector<T> reflector_for(T alpha, Real<T> tail_squares, bool has_tail) {
  using R = Real<T>;
  const R square = add_square(alpha, tail_squares), rough = gpu::rough_rsqrt(square);
  const R estimate = square * rough;
  const R norm = gpu::fma(gpu::fma(-estimate, estimate, square), rough / 2, estimate);
  const R beta = -gpu::copysign(norm, real_part(alpha));
  const T head = scalar<T>(real_part(alpha) - beta, imaginary_part(alpha));
  const T gain = sizeof(T) == sizeof(R) ? reciprocal(head * -beta)
                                        : reciprocal(conjugate(head)) * reciprocal(-beta);
  const bool reflects = has_tail || imaginary_part(alpha) != 0;
  return {reflects ? head : scalar<T>(0), reflects ? gain : scalar<T>(0),
          reflects ? beta : real_part(alpha)};
}

template <typename T>
INLINE Real<T> sign_of(Reflector<T> h) {
  return h.beta < 0 ? -1 : 1;
}

template <typename T>
INLINE T tau_of(Reflector<T> h) {
  const Real<T> inverse = reciprocal(-h.beta);
  const T rough = h.head * inverse;
  const T tau = rough + multiply_add(rough, scalar<T>(h.beta), h.head) * inverse;
  return real_part(h.head) == 0 ? scalar<T>(0) : tau;
}

// What turns the tail into LAPACK's v.
template <typename T>
INLINE T normalizer_of(Reflector<T> h) {
  return real_part(h.head) == 0 ? scalar<T>(1) : reciprocal(h.head);
}
