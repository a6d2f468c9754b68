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

// Scalars that are moved together, by default as many as one memory instruction takes.
template <typename T, int Count = 16 / sizeof(T)>
struct alignas(Count * sizeof(T) % 16 == 0 ? 16 : sizeof(T)) Pack {
  T at[Count];
};

// A real T drops `im`.
template <typename T>
INLINE T scalar(Real<T> re, Real<T> im = 0) {
  if constexpr (sizeof(T) == sizeof(Real<T>)) {
    return re;
  } else {
    return T{re, im};
  }
}

template <typename R>
INLINE R real_part(R x) {
  return x;
}
template <typename R>
INLINE R real_part(Complex<R> x) {
  return x.re;
}

template <typename R>
INLINE R imaginary_part(R) {
  return 0;
}
template <typename R>
INLINE R imaginary_part(Complex<R> x) {
  return x.im;
}

template <typename T>
INLINE T conjugate(T x) {
  return scalar<T>(real_part(x), -imaginary_part(x));
}

template <typename R>
INLINE Complex<R> operator-(Complex<R> x) {
  return {-x.re, -x.im};
}
template <typename R>
INLINE Complex<R> operator+(Complex<R> x, Complex<R> y) {
  return {x.re + y.re, x.im + y.im};
}
template <typename R>
INLINE Complex<R> operator*(Complex<R> x, R y) {
  return {x.re * y, x.im * y};
}
template <typename R>
INLINE Complex<R> operator*(Complex<R> x, Complex<R> y) {
  return {gpu::fma(x.re, y.re, -x.im * y.im), gpu::fma(x.re, y.im, x.im * y.re)};
}

// x y + z
template <typename R>
INLINE R multiply_add(R x, R y, R z) {
  return gpu::fma(x, y, z);
}
template <typename R>
INLINE Complex<R> multiply_add(Complex<R> x, Complex<R> y, Complex<R> z) {
  return {gpu::fma(x.re, y.re, gpu::fma(-x.im, y.im, z.re)),
          gpu::fma(x.re, y.im, gpu::fma(x.im, y.re, z.im))};
}

// |x|^2 + sum
template <typename R>
INLINE R add_square(R x, R sum) {
  return gpu::fma(x, x, sum);
}
template <typename R>
INLINE R add_square(Complex<R> x, R sum) {
  return gpu::fma(x.re, x.re, gpu::fma(x.im, x.im, sum));
}

// Within a factor of sqrt(2) of |x|, with no risk of overflow.
template <typename R>
INLINE R magnitude(R x) {
  return gpu::fabs(x);
}
template <typename R>
INLINE R magnitude(Complex<R> x) {
  return gpu::fmax(gpu::fabs(x.re), gpu::fabs(x.im));
}

// 1 / x for a normal x, refined by one Newton step.
template <typename R>
INLINE R reciprocal(R x) {
  const R rough = gpu::rough_reciprocal(x);
  return gpu::fma(gpu::fma(-x, rough, R(1)), rough, rough);
}
// |x|^2 must be normal too.
template <typename R>
INLINE Complex<R> reciprocal(Complex<R> x) {
  return conjugate(x) * reciprocal(add_square(x, R(0)));
}

template <typename R>
INLINE R from_lane(R x, int lane) {
  return gpu::shuffle(x, lane);
}
template <typename R>
INLINE Complex<R> from_lane(Complex<R> x, int lane) {
  return {gpu::shuffle(x.re, lane), gpu::shuffle(x.im, lane)};
}

// The value of lane j, modulo `Width`, in the run of `Width` lanes that holds thread `index`.
template <int Width, typename T>
INLINE T from_neighbour(int index, int j, T value) {
  if constexpr (Width == 1) {
    return value;
  } else {
    return from_lane(value, (index & 31 & -Width) | (j & (Width - 1)));
  }
}

template <typename R>
INLINE R from_lane_xor(R x, int mask) {
  return gpu::shuffle_xor(x, mask);
}
template <typename R>
INLINE Complex<R> from_lane_xor(Complex<R> x, int mask) {
  return {gpu::shuffle_xor(x.re, mask), gpu::shuffle_xor(x.im, mask)};
}

INLINE constexpr int smaller(int x, int y) { return x < y ? x : y; }
INLINE constexpr int larger(int x, int y) { return x < y ? y : x; }
INLINE constexpr int divide_up(int x, int y) { return (x + y - 1) / y; }
