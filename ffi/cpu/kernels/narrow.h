// Transposes dense rows so short that two or more fit a register.
#pragma once

#include "ffi/cpu/kernels/simd.h"

namespace metalqr::cpu::VARIANT {

template <bool kToColumns, typename R, size_t... kColumn>
NOINLINE int64_t transpose_registers(R* rows, int64_t height, R* columns, int64_t stride,
                                     std::index_sequence<kColumn...>) {
  using X = Simd<R>;
  constexpr int kWidth = sizeof...(kColumn);
  int64_t i = 0;
  for (; i + X::kLanes <= height; i += X::kLanes) {
    R* const in_rows[] = {rows + i * kWidth + kColumn * X::kLanes...};
    R* const in_columns[] = {columns + i + kColumn * stride...};
    const typename X::Reals x[] = {
        X::load((kToColumns ? in_rows : in_columns)[kColumn]).part[0]...};
    const typename X::Reals y[] = {
        X::template transposed<(kToColumns ? X::kLanes : kWidth), kColumn>(x)...};
    (__builtin_memcpy((kToColumns ? in_columns : in_rows)[kColumn], y + kColumn, kVectorBytes),
     ...);
  }
  return i;
}

// Copies `rows` of `width` reals to columns that are `stride` apart, or back. Returns the number of
// rows copied: none if they are too wide, and otherwise all but those short of a whole register.
template <bool kToColumns, typename R, int kWidth = Simd<R>::kLanes / 2>
INLINE int64_t transpose_narrow(R* rows, int64_t height, int64_t width, R* columns,
                                int64_t stride) {
  if (width >= kWidth) {
    return width > kWidth ? 0
                          : transpose_registers<kToColumns>(rows, height, columns, stride,
                                                            std::make_index_sequence<kWidth>());
  }
  if constexpr (kWidth > 1)
    return transpose_narrow<kToColumns, R, kWidth - 1>(rows, height, width, columns, stride);
  return 0;
}

}  // namespace metalqr::cpu::VARIANT
