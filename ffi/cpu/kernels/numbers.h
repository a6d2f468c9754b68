// Real and complex numbers, and vectors of them, behind one set of operations.
//
// In the kernels T is an element: float, double or a Complex of one. A vector of complex numbers
// is a Complex of two real vectors, so complex arithmetic needs no shuffles.
#pragma once

#include "ffi/cpu/kernels/simd.h"

namespace metalqr::cpu::VARIANT {

template <typename X>
struct Complex {
  X re, im;

  Complex() = default;
  INLINE Complex(X re, X im = X(0)) : re(re), im(im) {}

  INLINE auto operator[](int lane) const { return Complex<decltype(re[0])>(re[lane], im[lane]); }
  INLINE Complex spread(int lane) const { return {re.spread(lane), im.spread(lane)}; }

  friend INLINE Complex operator-(const Complex& a) { return {-a.re, -a.im}; }
  friend INLINE Complex operator+(const Complex& a, const Complex& b) {
    return {a.re + b.re, a.im + b.im};
  }
  friend INLINE Complex operator-(const Complex& a, const Complex& b) {
    return {a.re - b.re, a.im - b.im};
  }
  friend INLINE Complex operator*(const Complex& a, const X& b) { return {a.re * b, a.im * b}; }
  friend INLINE Complex operator/(const Complex& a, const X& b) { return {a.re / b, a.im / b}; }
  friend INLINE Complex operator*(const Complex& a, const Complex& b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  friend INLINE Complex if_less(const X& a, const X& b, const Complex& then,
                                const Complex& otherwise) {
    return {if_less(a, b, then.re, otherwise.re), if_less(a, b, then.im, otherwise.im)};
  }
};

template <typename Z>
inline constexpr bool kIsComplex = false;
template <typename X>
inline constexpr bool kIsComplex<Complex<X>> = true;

template <typename Z>
INLINE auto real(const Z& z) {
  if constexpr (kIsComplex<Z>) {
    return z.re;
  } else {
    return z;
  }
}

template <typename Z>
using Real = decltype(real(std::declval<Z>()));

template <typename Z>
INLINE Real<Z> imag(const Z& z) {
  if constexpr (kIsComplex<Z>) {
    return z.im;
  } else {
    return 0;
  }
}

template <typename Z>
INLINE Z conj(const Z& z) {
  if constexpr (kIsComplex<Z>) {
    return {z.re, -z.im};
  } else {
    return z;
  }
}

// |z|^2
template <typename Z>
INLINE Real<Z> square(const Z& z) {
  if constexpr (kIsComplex<Z>) {
    return z.re * z.re + z.im * z.im;
  } else {
    return z * z;
  }
}

// Within a factor of sqrt(2) of |z|, with no overflow.
template <typename Z>
INLINE Real<Z> magnitude(const Z& z) {
  if constexpr (kIsComplex<Z>) {
    return max(abs(z.re), abs(z.im));
  } else {
    return abs(z);
  }
}

// sum + a b, in an order that becomes fused multiply-adds.
template <typename Z>
INLINE Z add_product(const Z& sum, const Z& a, const Z& b) {
  if constexpr (kIsComplex<Z>) {
    return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
  } else {
    return sum + a * b;
  }
}

// sum + conj(a) b
template <typename Z>
INLINE Z add_conj_product(const Z& sum, const Z& a, const Z& b) {
  if constexpr (kIsComplex<Z>) {
    return {sum.re + a.re * b.re + a.im * b.im, sum.im + a.re * b.im - a.im * b.re};
  } else {
    return sum + a * b;
  }
}

// The reals in an element.
template <typename T>
inline constexpr int kReals = kIsComplex<T> ? 2 : 1;

template <typename T, int kParts = 1>
using Vector =
    std::conditional_t<kIsComplex<T>, Complex<Simd<Real<T>, kParts>>, Simd<Real<T>, kParts>>;

template <typename T>
inline constexpr int kLanes = Register<Real<T>>::kLanes;

template <typename V, typename T>
INLINE V splat(const T& x) {
  if constexpr (kIsComplex<T>) {
    return {x.re, x.im};
  } else {
    return V(x);
  }
}

// Lanes below `count` from `then`, and the others from `otherwise`.
template <typename V>
INLINE V first_lanes_from(int count, const V& then, const V& otherwise) {
  return if_less(Real<V>::lane_numbers(), Real<V>(count), then, otherwise);
}

// x with `value`'s lane `lane`, and zero in the lanes after it.
template <typename V>
INLINE V ending_in(int lane, const V& x, const V& value) {
  return first_lanes_from(lane, x, first_lanes_from(lane + 1, value, V(0)));
}

template <typename V>
INLINE auto sum_of_lanes(const V& x) {
  if constexpr (kIsComplex<V>) {
    return decltype(x[0])(sum_of_lanes(x.re), sum_of_lanes(x.im));
  } else {
    return x.reduce([](const V& a, const V& b) { return a + b; });
  }
}

// Each lane's largest magnitude.
template <typename V>
INLINE Real<V> largest_in_lanes(const V* x, int64_t size) {
  Real<V> even = 0, odd = size % 2 ? magnitude(x[size - 1]) : Real<V>(0);
  for (int64_t i = 0; i + 1 < size; i += 2) {
    even = max(even, magnitude(x[i]));
    odd = max(odd, magnitude(x[i + 1]));
  }
  return max(even, odd);
}

// Reads `count` elements, or a whole vector if no count is given. The other lanes are zero.
template <typename V, typename T, typename... Count>
INLINE V load(const T* from, Count... count) {
  if constexpr (kIsComplex<T>) {
    using X = Real<V>;
    const auto* const reals = reinterpret_cast<const Real<T>*>(from);
    const X a = X::load(reals, 2 * count...),
            b = X::load(reals + X::kLanes, 2 * count - X::kLanes...);
    return {X::template unzip<0>(a, b), X::template unzip<1>(a, b)};
  } else {
    return V::load(from, count...);
  }
}

template <typename V, typename T, typename... Count>
INLINE void store(T* to, const V& x, Count... count) {
  if constexpr (kIsComplex<T>) {
    using X = Real<V>;
    auto* const reals = reinterpret_cast<Real<T>*>(to);
    X::template zip<0>(x.re, x.im).store(reals, 2 * count...);
    X::template zip<1>(x.re, x.im).store(reals + X::kLanes, 2 * count - X::kLanes...);
  } else {
    x.store(to, count...);
  }
}

// Reads `count` sequences of `size` reals, `stride` apart, into the lanes of registers: real e of
// them all goes to place(e). Spare lanes repeat the last sequence.
template <typename R, typename Place>
INLINE void load_across(const R* from, int64_t stride, int count, int64_t size, Place place) {
  constexpr int kSide = kLanes<R>;
  typename Simd<R>::Reals x[kSide];
  int64_t e = 0;
  for (; count == kSide && e + kSide <= size; e += kSide) {
    UNROLL for (int l = 0; l < kSide; ++l) x[l] = Simd<R>::load(from + l * stride + e).part[0];
    Simd<R>::transpose(x);
    UNROLL for (int i = 0; i < kSide; ++i) place(e + i) = x[i];
  }
  for (; e < size; e += kSide) {
    const int reals = min<int64_t>(kSide, size - e);
    UNROLL for (int l = 0; l < kSide; ++l) x[l] =
        load_first(from + min(l, count - 1) * stride + e, reals);
    Simd<R>::transpose(x);
    UNROLL for (int i = 0; i < kSide; ++i) {
      if (i < reals) place(e + i) = x[i];
    }
  }
}

// The inverse of load_across.
template <typename R, typename Place>
INLINE void store_across(R* to, int64_t stride, int count, int64_t size, Place place) {
  constexpr int kSide = kLanes<R>;
  typename Simd<R>::Reals x[kSide];
  int64_t e = 0;
  for (; count == kSide && e + kSide <= size; e += kSide) {
    UNROLL for (int i = 0; i < kSide; ++i) x[i] = place(e + i);
    Simd<R>::transpose(x);
    UNROLL for (int l = 0; l < kSide; ++l) {
      __builtin_memcpy(to + l * stride + e, &x[l], kVectorBytes);
    }
  }
  for (; e < size; e += kSide) {
    const int reals = min<int64_t>(kSide, size - e);
    UNROLL for (int i = 0; i < kSide; ++i) x[i] = place(e + min(i, reals - 1));
    Simd<R>::transpose(x);
    UNROLL for (int l = 0; l < kSide; ++l) {
      if (l < count) store_first(to + l * stride + e, x[l], reals);
    }
  }
}

}  // namespace metalqr::cpu::VARIANT
