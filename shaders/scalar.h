// Arithmetic that reads the same for real and complex scalars.
#pragma once

template <typename R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
};

template <typename T>
struct RealOf {
  using Type = T;
};
template <typename R>
struct RealOf<Complex<R>> {
  using Type = R;
};
template <typename T>
using Real = typename RealOf<T>::Type;
