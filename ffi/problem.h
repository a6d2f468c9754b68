// What a call asks for, apart from where its buffers are.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "shaders/params.h"

namespace metalqr {

enum class Dtype { kFloat32, kFloat64, kComplex64, kComplex128 };

struct DtypeInfo {
  std::string_view name;         // NumPy's
  std::string_view shader_name;  // the type in a kernel
  int bytes;
};

inline constexpr std::array<DtypeInfo, 4> kDtypes = {{{"float32", "float", 4},
                                                      {"float64", "double", 8},
                                                      {"complex64", "Complex<float>", 8},
                                                      {"complex128", "Complex<double>", 16}}};

constexpr const DtypeInfo& info(Dtype dtype) { return kDtypes[static_cast<int>(dtype)]; }

inline Mode mode_named(std::string_view name) {
  if (name == "reduced") return kReduced;
  if (name == "complete") return kComplete;
  if (name == "r") return kTriangle;
  if (name == "raw") return kRaw;
  throw std::invalid_argument("jax_metalqr: unknown mode '" + std::string(name) + "'");
}

// Kernels hold a row or column number, with padding, in 32 bits. Offsets take 64.
inline constexpr int64_t kLongestSide = 1 << 30;

// All matrices are dense and row-major, and k = min(rows, columns).
enum class Operation {
  // input0 = A [rows, columns].
  //
  //   mode        output0                           output1
  //   kReduced    Q [rows, k]                       R [k, columns]
  //   kComplete   Q [rows, rows]                    R [rows, columns]
  //   kTriangle   empty                             R [k, columns]
  //   kRaw        geqrf's result, [columns, rows]   tau [k]
  kFactor,
  // output0 [rows, columns] = Q C, or Q^H C if `adjoint`, where C = input2 [rows, columns] and Q
  // is the product of the reflectors input0 [reflectors, rows] and input1 [reflectors] of kRaw.
  kApply,
  // output0 [rows, columns] = B R^-1, or B R^-H if `adjoint`, where B = input1 [rows, columns]
  // and R is the upper triangle of input0 [columns, columns], whose diagonal is taken as real.
  kSolve,
  // output0 [rows, columns] = the cotangent of A = input0, whose reduced factors are input1 and
  // input2, from their cotangents input3 and input4. Mode kTriangle has no input3.
  kPullback,
  // output0 and output1 = the tangents of the reduced factors input1 and input2 of A = input0
  // [rows, columns], from its tangent input3. Mode kTriangle leaves output0 empty.
  kTangents,
  // output0 [reflectors, columns] = R^-1 Q^H B for B = input2 [rows, columns], where input0 and
  // input1 are kRaw's results for a tall matrix. With `adjoint`, output0 = Q R^-H B, and the two
  // exchange their shapes. It is all NaN if R is rank-deficient to working precision.
  kPseudoInverse,
};

// Of a buffer, without its batch axes.
struct BufferShape {
  constexpr explicit BufferShape(int64_t length) : rank(1), sizes{length, 1} {}
  constexpr BufferShape(int64_t rows, int64_t columns) : rank(2), sizes{rows, columns} {}

  constexpr int64_t elements() const { return sizes[0] * sizes[1]; }

  size_t rank;
  std::array<int64_t, 2> sizes;
};

// One matrix of a batch. No dimension is zero.
struct Problem {
  Operation operation = Operation::kFactor;
  Dtype dtype = Dtype::kFloat32;
  int64_t rows = 0, columns = 0;
  Mode mode = kReduced;    // kFactor, kPullback, kTangents
  bool positive = false;   // kFactor
  int64_t reflectors = 0;  // kApply, kPseudoInverse
  bool adjoint = false;    // kApply, kSolve, kPseudoInverse

  // Of an input or output. One that the problem does not use is an empty vector.
  constexpr BufferShape shape(Slot slot) const {
    const int64_t m = rows, n = columns, k = mode == kComplete ? m : std::min(m, n);
    switch (operation) {
      case Operation::kFactor:
        if (slot == kInput0) return {m, n};
        if (slot == kOutput0 && mode != kTriangle)
          return mode == kRaw ? BufferShape(n, m) : BufferShape(m, k);
        if (slot == kOutput1) return mode == kRaw ? BufferShape(k) : BufferShape(k, n);
        break;
      case Operation::kPseudoInverse:
        if (slot == (adjoint ? kInput2 : kOutput0)) return {reflectors, n};
        [[fallthrough]];
      case Operation::kApply:
        if (slot == kInput0) return {reflectors, m};
        if (slot == kInput1) return BufferShape(reflectors);
        if (slot == kInput2 || slot == kOutput0) return {m, n};
        break;
      case Operation::kSolve:
        if (slot == kInput0) return {n, n};
        if (slot == kInput1 || slot == kOutput0) return {m, n};
        break;
      case Operation::kPullback:
        if (slot == kInput0 || slot == kOutput0) return {m, n};
        if (slot == kInput1 || (slot == kInput3 && mode != kTriangle)) return {m, k};
        if (slot == kInput2 || slot == kInput4) return {k, n};
        break;
      case Operation::kTangents:
        if (slot == kInput0 || slot == kInput3) return {m, n};
        if (slot == kInput1 || (slot == kOutput0 && mode != kTriangle)) return {m, k};
        if (slot == kInput2 || slot == kOutput1) return {k, n};
        break;
    }
    return BufferShape(0);
  }
};

// The buffers of a call. An unused slot has no bytes.
struct Batch {
  struct Buffer {
    char* data = nullptr;
    int64_t bytes_per_matrix = 0;
  };
  int64_t count = 0;
  std::array<Buffer, kSlots> buffers;
};

}  // namespace metalqr
