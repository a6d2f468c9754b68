// The stand-in's barriers, SIMD-group functions and SIMD-group matrices.
#pragma once

namespace metal {

enum class mem_flags {
  mem_none = 0,
  mem_device = 1 << sim::kDevice,
  mem_threadgroup = 1 << sim::kScratch
};
constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }

SIM_INLINE void simdgroup_barrier(mem_flags flags) { sim::simdgroup_barrier(int(flags)); }
SIM_INLINE void threadgroup_barrier(mem_flags flags) { sim::threadgroup_barrier(int(flags)); }

SIM_INLINE bool simd_any(bool x) { return sim::ballot(x) != 0; }
SIM_INLINE bool simd_all(bool x) { return sim::ballot(!x) == 0; }

// The bits of a type that Metal's SIMD-group functions take: never bool, long or a struct.
template <typename T>
struct ShuffledBits;
template <>
struct ShuffledBits<float> {
  using Type = uint;
};
template <>
struct ShuffledBits<int> : ShuffledBits<float> {};
template <>
struct ShuffledBits<uint> : ShuffledBits<float> {};
template <>
struct ShuffledBits<float2> {
  using Type = ulong;
};
#ifndef __OPENCL_CPP_VERSION__
template <>
struct ShuffledBits<double> : ShuffledBits<float2> {};
#endif

template <typename T>
SIM_INLINE T simd_shuffle(T x, ushort lane) {
  using Bits = typename ShuffledBits<T>::Type;
  return as_type<T>(static_cast<Bits>(sim::shuffle(as_type<Bits>(x), lane)));
}
template <typename T>
SIM_INLINE T simd_broadcast(T x, ushort lane) {
  return simd_shuffle(x, sim::uniform(lane));
}
template <typename T>
SIM_INLINE T simd_shuffle_xor(T x, ushort mask) {
  return simd_shuffle(x, sim::lane() ^ mask);
}
template <typename T>
SIM_INLINE T simd_shuffle_down(T x, ushort delta) {
  return simd_shuffle(x, sim::lane() + (sim::lane() + delta < 32 ? delta : 0));
}
template <typename T>
SIM_INLINE T simd_shuffle_up(T x, ushort delta) {
  return simd_shuffle(x, sim::lane() - (sim::lane() >= delta ? delta : 0));
}
template <typename T>
SIM_INLINE T simd_sum(T x) {
  for (ushort mask = 1; mask < 32; mask *= 2) x += simd_shuffle_xor(x, mask);
  return x;
}
template <typename T>
SIM_INLINE T simd_max(T x) {
  for (ushort mask = 1; mask < 32; mask *= 2) x = max(x, simd_shuffle_xor(x, mask));
  return x;
}

template <typename T, int Columns, int Rows = Columns>
class simdgroup_matrix {
  static_assert(Columns == 8 && Rows == 8, "Metal has only 8 x 8 matrices");

 public:
  simdgroup_matrix() = default;
  SIM_INLINE explicit simdgroup_matrix(T diagonal) {
    const int offset = sim::tile_row(sim::lane()) - sim::tile_column(sim::lane());
    for (int i = 0; i < 2; ++i) elements_[i] = offset == i ? diagonal : 0;
  }
  SIM_INLINE thread vec<T, 2>& thread_elements() thread { return elements_; }
  SIM_INLINE const thread vec<T, 2>& thread_elements() const thread { return elements_; }

 private:
  vec<T, 2> elements_;
};
using simdgroup_float8x8 = simdgroup_matrix<float, 8, 8>;

template <typename T, int Columns, int Rows = Columns>
SIM_INLINE simdgroup_matrix<T, Columns, Rows> make_filled_simdgroup_matrix(T value) {
  simdgroup_matrix<T, Columns, Rows> m;
  m.thread_elements() = vec<T, 2>(value, value);
  return m;
}

// Where a lane's element `i` lies, for a load or store that the whole SIMD-group must agree on.
template <typename Pointer>
SIM_INLINE Pointer tile_element(Pointer data, ulong stride, ulong2 origin, bool transpose, int i) {
  data += origin.y * stride + origin.x;
  if (i == 0) sim::uniform(reinterpret_cast<ulong>(data) ^ stride << 40);
  const int row = sim::tile_row(sim::lane()), column = sim::tile_column(sim::lane()) + i;
  return data + (transpose ? column * stride + row : row * stride + column);
}

template <typename T, typename Pointer>
SIM_INLINE void simdgroup_load(thread simdgroup_matrix<T, 8, 8>& m, Pointer data, ulong stride = 8,
                               ulong2 origin = ulong2(0, 0), bool transpose = false) {
  static_assert(sizeof(*data) == sizeof(T), "a matrix is loaded from its own element type");
  m.thread_elements().x = *tile_element(data, stride, origin, transpose, 0);
  m.thread_elements().y = *tile_element(data, stride, origin, transpose, 1);
}

template <typename T, typename Pointer>
SIM_INLINE void simdgroup_store(simdgroup_matrix<T, 8, 8> m, Pointer data, ulong stride = 8,
                                ulong2 origin = ulong2(0, 0), bool transpose = false) {
  static_assert(sizeof(*data) == sizeof(T), "a matrix is stored as its own element type");
  *tile_element(data, stride, origin, transpose, 0) = m.thread_elements().x;
  *tile_element(data, stride, origin, transpose, 1) = m.thread_elements().y;
}

template <typename T>
SIM_INLINE void simdgroup_multiply_accumulate(thread simdgroup_matrix<T, 8, 8>& d,
                                              simdgroup_matrix<T, 8, 8> a,
                                              simdgroup_matrix<T, 8, 8> b,
                                              simdgroup_matrix<T, 8, 8> c) {
  const vec<T, 2> x = a.thread_elements(), y = b.thread_elements(), z = c.thread_elements();
  sim::TileProduct<T> product = {{x.x, x.y}, {y.x, y.y}, {z.x, z.y}, {}};
  sim::multiply(&product);
  d.thread_elements() = vec<T, 2>(product.d[0], product.d[1]);
}

template <typename T>
SIM_INLINE void simdgroup_multiply(thread simdgroup_matrix<T, 8, 8>& d, simdgroup_matrix<T, 8, 8> a,
                                   simdgroup_matrix<T, 8, 8> b) {
  simdgroup_multiply_accumulate(d, a, b, make_filled_simdgroup_matrix<T, 8, 8>(0));
}

}  // namespace metal
