#include "ffi/gpu/device.h"

#include <algorithm>
#include <stdexcept>

namespace metalqr {

void fit(Program& program, const Limits& limits) {
  for (Dispatch& dispatch : program.dispatches) {
    Kernel& kernel = dispatch.kernel;
    if (kernel.threads > limits.threads || kernel.scratch_bytes > limits.scratch_bytes) {
      throw std::runtime_error(kernel.function + " needs " + std::to_string(kernel.threads) +
                               " threads and " + std::to_string(kernel.scratch_bytes) +
                               " bytes of threadgroup memory, and the GPU allows " +
                               std::to_string(limits.threads) + " and " +
                               std::to_string(limits.scratch_bytes));
    }
    kernel.registers = std::min(kernel.registers, limits.registers);
  }
}

}  // namespace metalqr
