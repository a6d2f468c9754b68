// Real vectors. This is the only file that knows the instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#ifdef __OPTIMIZE__
#define INLINED __attribute__((always_inline))
#else
#define INLINED  // which would only make a debug or sanitized build take minutes
#endif
#define INLINE inline INLINED
#define NOINLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")

namespace metalqr::cpu::VARIANT {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__x86_64__)
inline constexpr int kVectorBytes = 16, kRegisters = 16;
#else
inline constexpr int kVectorBytes = 16, kRegisters = 32;
#endif

template <typename R>
struct Register {
  using Integer = std::conditional_t<sizeof(R) == 4, int32_t, int64_t>;
  typedef R Reals __attribute__((vector_size(kVectorBytes)));
  typedef Integer Integers __attribute__((vector_size(kVectorBytes)));
  static constexpr int kLanes = kVectorBytes / sizeof(R);
};

using Floats = Register<float>::Reals;
using Doubles = Register<double>::Reals;

#if defined(__AVX512F__)
INLINE Floats sqrt(Floats x) { return _mm512_maskz_sqrt_ps(-1, x); }
INLINE Doubles sqrt(Doubles x) { return _mm512_maskz_sqrt_pd(-1, x); }
INLINE Floats larger(Floats a, Floats b) { return _mm512_maskz_max_ps(-1, b, a); }
INLINE Doubles larger(Doubles a, Doubles b) { return _mm512_maskz_max_pd(-1, b, a); }
INLINE bool any_less(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE bool any_less(Doubles a, Doubles b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
INLINE Floats permute(Floats x, int lane) {
  return _mm512_maskz_permutexvar_ps(-1, _mm512_set1_epi32(lane), x);
}
INLINE Doubles permute(Doubles x, int lane) {
  return _mm512_maskz_permutexvar_pd(-1, _mm512_set1_epi64(lane), x);
}
INLINE unsigned first_lanes(int n) { return (1u << n) - 1; }
INLINE Floats load_first(const float* p, int n) { return _mm512_maskz_loadu_ps(first_lanes(n), p); }
INLINE Doubles load_first(const double* p, int n) {
  return _mm512_maskz_loadu_pd(first_lanes(n), p);
}
INLINE void store_first(float* p, Floats x, int n) { _mm512_mask_storeu_ps(p, first_lanes(n), x); }
INLINE void store_first(double* p, Doubles x, int n) {
  _mm512_mask_storeu_pd(p, first_lanes(n), x);
}
#elif defined(__AVX2__)
INLINE Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
INLINE Doubles sqrt(Doubles x) { return _mm256_sqrt_pd(x); }
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(b, a); }
INLINE Doubles larger(Doubles a, Doubles b) { return _mm256_max_pd(b, a); }
INLINE bool any_less(Floats a, Floats b) { return _mm256_movemask_ps(Floats(a < b)); }
INLINE bool any_less(Doubles a, Doubles b) { return _mm256_movemask_pd(Doubles(a < b)); }
INLINE __m256i first_words(int n) {
  return __m256i(Register<float>::Integers{0, 1, 2, 3, 4, 5, 6, 7} < n);
}
INLINE Floats load_first(const float* p, int n) { return _mm256_maskload_ps(p, first_words(n)); }
INLINE Doubles load_first(const double* p, int n) {
  return _mm256_maskload_pd(p, first_words(2 * n));
}
INLINE void store_first(float* p, Floats x, int n) { _mm256_maskstore_ps(p, first_words(n), x); }
INLINE void store_first(double* p, Doubles x, int n) {
  _mm256_maskstore_pd(p, first_words(2 * n), x);
}
#else
#if defined(__x86_64__)
INLINE Floats sqrt(Floats x) { return _mm_sqrt_ps(x); }
INLINE Doubles sqrt(Doubles x) { return _mm_sqrt_pd(x); }
INLINE Floats larger(Floats a, Floats b) { return _mm_max_ps(b, a); }
INLINE Doubles larger(Doubles a, Doubles b) { return _mm_max_pd(b, a); }
INLINE bool any_less(Floats a, Floats b) { return _mm_movemask_ps(Floats(a < b)); }
INLINE bool any_less(Doubles a, Doubles b) { return _mm_movemask_pd(Doubles(a < b)); }
#else
INLINE Floats sqrt(Floats x) { return Floats(vsqrtq_f32(float32x4_t(x))); }
INLINE Doubles sqrt(Doubles x) { return Doubles(vsqrtq_f64(float64x2_t(x))); }
INLINE Floats larger(Floats a, Floats b) { return a < b ? b : a; }
INLINE Doubles larger(Doubles a, Doubles b) { return a < b ? b : a; }
INLINE bool any_less(Floats a, Floats b) { return vmaxvq_u32(uint32x4_t(a < b)); }
INLINE bool any_less(Doubles a, Doubles b) { return vmaxvq_u32(uint32x4_t(a < b)); }
#endif
INLINE Floats load_first(const float* p, int n) {
  return Floats{n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, n > 3 ? p[3] : 0};
}
INLINE Doubles load_first(const double* p, int n) {
  return Doubles{n > 0 ? p[0] : 0, n > 1 ? p[1] : 0};
}
template <typename R>
INLINE void store_first(R* p, typename Register<R>::Reals x, int n) {
  UNROLL for (int lane = 0; lane < Register<R>::kLanes; ++lane) {
    if (lane < n) p[lane] = x[lane];
  }
}
#endif

// A scalar has the operations of a vector, so that one formula serves both.
INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
INLINE double sqrt(double x) { return __builtin_sqrt(x); }
INLINE float abs(float x) { return __builtin_fabsf(x); }
INLINE double abs(double x) { return __builtin_fabs(x); }
INLINE float copysign(float x, float sign) { return __builtin_copysignf(x, sign); }
INLINE double copysign(double x, double sign) { return __builtin_copysign(x, sign); }

INLINE bool any_less(float a, float b) { return a < b; }
INLINE bool any_less(double a, double b) { return a < b; }

template <typename X>
INLINE X if_less(X a, X b, X then, X otherwise) {
  return a < b ? then : otherwise;
}

template <typename X>
INLINE X min(X a, X b) {
  return if_less(b, a, b, a);
}

template <typename X>
INLINE X max(X a, X b) {
  return if_less(a, b, b, a);
}

// `kParts` registers of reals.
template <typename R, int kParts = 1>
struct Simd {
  using Reals = typename Register<R>::Reals;
  using Integers = typename Register<R>::Integers;
  static constexpr int kPartLanes = Register<R>::kLanes, kLanes = kParts * kPartLanes;

  Reals part[kParts];

  Simd() = default;
  INLINE Simd(R x) { UNROLL for (int p = 0; p < kParts; ++p) part[p] = x - Reals{}; }

#define EACH_PART(expression)                                          \
  Simd result;                                                         \
  UNROLL for (int p = 0; p < kParts; ++p) result.part[p] = expression; \
  return result

  // 0, 1, 2, ...
  static INLINE Simd lane_numbers() {
    EACH_PART(numbers(std::make_index_sequence<kPartLanes>()) + R(p * kPartLanes));
  }

  static INLINE Simd load(const R* from) {
    EACH_PART(*reinterpret_cast<const Unaligned*>(from + p * kPartLanes));
  }

  // Reads the first `count` lanes, if any, and zeroes the rest.
  static INLINE Simd load(const R* from, int count) {
    EACH_PART(load_first(from + p * kPartLanes, lanes_in_part(count, p)));
  }

  INLINE void store(R* to) const {
    UNROLL for (int p = 0; p < kParts; ++p) * reinterpret_cast<Unaligned*>(to + p * kPartLanes) =
        part[p];
  }

  INLINE void store(R* to, int count) const {
    UNROLL for (int p = 0; p < kParts; ++p) {
      store_first(to + p * kPartLanes, part[p], lanes_in_part(count, p));
    }
  }

  INLINE R operator[](int lane) const { return reinterpret_cast<const R*>(part)[lane]; }

  // One lane's value in every lane.
  INLINE Simd spread(int lane) const {
#if defined(__AVX512F__)
    EACH_PART(permute(part[p], lane));
#else
    return (*this)[lane];
#endif
  }

  friend INLINE Simd operator-(const Simd& a) { EACH_PART(-a.part[p]); }
  friend INLINE Simd operator+(const Simd& a, const Simd& b) { EACH_PART(a.part[p] + b.part[p]); }
  friend INLINE Simd operator-(const Simd& a, const Simd& b) { EACH_PART(a.part[p] - b.part[p]); }
  friend INLINE Simd operator*(const Simd& a, const Simd& b) { EACH_PART(a.part[p] * b.part[p]); }
  friend INLINE Simd operator/(const Simd& a, const Simd& b) { EACH_PART(a.part[p] / b.part[p]); }
  // As for scalars, this is `a` if either is NaN.
  friend INLINE Simd max(const Simd& a, const Simd& b) { EACH_PART(larger(a.part[p], b.part[p])); }
  friend INLINE Simd sqrt(const Simd& a) { EACH_PART(VARIANT::sqrt(a.part[p])); }
  friend INLINE Simd abs(const Simd& a) {
    EACH_PART(Reals(Integers(a.part[p]) & ~Integers(-Reals{})));
  }

  friend INLINE Simd copysign(const Simd& a, const Simd& sign) {
    EACH_PART(Reals(Integers(abs(a).part[p]) | (Integers(sign.part[p]) & Integers(-Reals{}))));
  }

  // Each lane's bits, masked by those of `mask`.
  friend INLINE Simd operator&(const Simd& a, const Simd& mask) {
    EACH_PART(Reals(Integers(a.part[p]) & Integers(mask.part[p])));
  }

  friend INLINE Simd if_less(const Simd& a, const Simd& b, const Simd& then,
                             const Simd& otherwise) {
    EACH_PART(a.part[p] < b.part[p] ? then.part[p] : otherwise.part[p]);
  }

  friend INLINE bool any_less(const Simd& a, const Simd& b) {
    static_assert(kParts == 1);
    return VARIANT::any_less(a.part[0], b.part[0]);
  }

  // Folds the lanes into one with `combine`, pairwise.
  template <int kBlock = kPartLanes / 2, typename Combine>
  INLINE R reduce(Combine combine) const {
    static_assert(kParts == 1);
    if constexpr (kBlock == 0) {
      return part[0][0];
    } else {
      Simd upper;
      upper.part[0] = shuffle<Swap<kBlock, 1>>(part[0], part[0]);
      return combine(*this, upper).template reduce<kBlock / 2>(combine);
    }
  }

  // The even lanes of a and then b for `kOdd` = 0, else the odd lanes.
  template <int kOdd>
  static INLINE Simd unzip(const Simd& a, const Simd& b) {
    const Simd both[] = {a, b};
    EACH_PART(shuffle<Unzip<kOdd>>(both[2 * p / kParts].part[2 * p % kParts],
                                   both[(2 * p + 1) / kParts].part[(2 * p + 1) % kParts]));
  }

  // The first half of a[0], b[0], a[1], b[1], ... for `kHalf` = 0, else the second.
  template <int kHalf>
  static INLINE Simd zip(const Simd& a, const Simd& b) {
    constexpr int kFirst = kHalf * kParts;
    EACH_PART((kFirst + p) % 2
                  ? shuffle<Zip<1>>(a.part[(kFirst + p) / 2], b.part[(kFirst + p) / 2])
                  : shuffle<Zip<0>>(a.part[(kFirst + p) / 2], b.part[(kFirst + p) / 2]));
  }

#undef EACH_PART

  // Transposes a square of registers, by swapping off-diagonal blocks of halving size.
  template <int kBlock = kPartLanes / 2>
  static INLINE void transpose(Reals (&x)[kPartLanes]) {
    UNROLL for (int i = 0; i < kPartLanes; ++i) {
      if (i & kBlock) continue;
      const Reals a = x[i], b = x[i | kBlock];
      x[i] = shuffle<Swap<kBlock, 0>>(a, b);
      x[i | kBlock] = shuffle<Swap<kBlock, 1>>(a, b);
    }
    if constexpr (kBlock > 1) transpose<kBlock / 2>(x);
  }

  // Register `kTarget` of the transpose of a row-major matrix of `kRows` that fills registers x.
  template <int kRows, int kTarget, int kCount, int kSource = kCount - 1>
  static INLINE Reals transposed(const Reals (&x)[kCount]) {
    if constexpr (kSource == 0) {
      return x[0];
    } else {
      return shuffle<Gather<kRows, kCount * kPartLanes / kRows, kTarget, kSource>>(
          transposed<kRows, kTarget, kCount, kSource - 1>(x), x[kSource]);
    }
  }

 private:
  typedef R Unaligned __attribute__((vector_size(kVectorBytes), aligned(alignof(R))));

  // Shuffles: the lane of a and then b that each lane of the result takes.
  template <int kOdd>
  struct Unzip {
    static constexpr int source(int i) { return 2 * i + kOdd; }
  };
  template <int kHalf>
  struct Zip {
    static constexpr int source(int i) { return (kHalf * kPartLanes + i) / 2 + i % 2 * kPartLanes; }
  };
  template <int kBlock, int kSecond>
  struct Swap {
    static constexpr int source(int i) {
      return (i & kBlock ? kPartLanes + i - kBlock : i) + kSecond * kBlock;
    }
  };

  template <int kRows, int kColumns, int kTarget, int kSource>
  struct Gather {  // keeps the lanes gathered so far, and adds those that register kSource has
    static constexpr int source(int i) {
      const int to = kTarget * kPartLanes + i, from = to % kRows * kColumns + to / kRows;
      if (from / kPartLanes == kSource) return kPartLanes + from % kPartLanes;
      return kSource == 1 && from < kPartLanes ? from : i;
    }
  };

  template <typename Pattern, size_t... kLane>
  static INLINE Reals shuffle(Reals a, Reals b, std::index_sequence<kLane...>) {
    return __builtin_shufflevector(a, b, Pattern::source(kLane)...);
  }
  template <typename Pattern>
  static INLINE Reals shuffle(Reals a, Reals b) {
    return shuffle<Pattern>(a, b, std::make_index_sequence<kPartLanes>());
  }

  template <size_t... kLane>
  static INLINE Reals numbers(std::index_sequence<kLane...>) {
    return Reals{R(kLane)...};
  }

  static INLINE int lanes_in_part(int count, int p) {
    return min(max(count - p * kPartLanes, 0), kPartLanes);
  }
};

}  // namespace metalqr::cpu::VARIANT
