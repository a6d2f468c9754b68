// A GPU backend's work for one call, as data. Backends write programs; devices run them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ffi/problem.h"
#include "shaders/params.h"

namespace metalqr {

// What a device allows a kernel.
struct Limits {
  int scratch_bytes;  // of a threadgroup
  int threads;        // of a threadgroup
  int registers;      // of a thread, 32 bits each
};

// One specialisation of a shader.
struct Kernel {
  std::string file;      // in shaders/, such as "on_chip.metal"
  std::string function;  // with its template arguments, such as "on_chip<float, 4, 8>"
  Dtype dtype;
  int threads;        // of a threadgroup, a multiple of 32
  int scratch_bytes;  // of a threadgroup, a multiple of 16
  int registers;      // the most that a thread should get, where the compiler takes such a bound
};

struct Dispatch {
  Kernel kernel;
  Params params;  // `batch` and `first_group` are left to the device
  // At least one of these two is 1.
  int64_t matrices_per_group = 1;
  int64_t groups_per_matrix = 1;
  double flops_per_group = 0;  // an estimate from above, for devices with a watchdog
  // Whether this is a product (shaders/product.metal) that a device may give to its BLAS instead.
  bool suits_library = false;

  int64_t groups(int64_t batch) const {
    return (batch + matrices_per_group - 1) / matrices_per_group * groups_per_matrix;
  }
};

// A dispatch sees all that earlier ones wrote. Its threadgroups are independent, so a device may
// run it in pieces; and a program is right for any batch, so a device may run that in slices.
struct Program {
  std::vector<Dispatch> dispatches;
  int64_t workspace_bytes = 0;  // for each matrix, a multiple of 16; its contents are arbitrary
};

}  // namespace metalqr
