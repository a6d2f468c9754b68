// All that the handlers know of a GPU. Failures are exceptions, and every method is thread-safe.
#pragma once

#include <memory>
#include <string>

#include "ffi/gpu/program.h"
#include "ffi/problem.h"

namespace metalqr {

struct DeviceInfo {
  std::string name;
  int cores;
  Limits limits;
};

// A program whose kernels are compiled.
class Executable {
 public:
  virtual ~Executable() = default;

  // Runs a batch of at least one matrix, and brings its own workspace if the batch's is too small.
  // CUDA enqueues the work on `stream`. Metal has no streams, and returns when the work is done.
  virtual void run(const Batch& batch, void* stream) = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceInfo& info() const = 0;

  // Compiles those of the program's kernels that this device has not seen.
  virtual std::unique_ptr<Executable> load(Program program) = 0;
};

// Lowers each kernel's bound on registers to the limit. Throws if a kernel exceeds another limit.
void fit(Program& program, const Limits& limits);

}  // namespace metalqr
