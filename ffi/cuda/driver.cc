#include "ffi/cuda/driver.h"

namespace metalqr::cuda {

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

void throw_driver_error(const char* function, int status) {
  const char* text = nullptr;
  driver().error_text.unchecked(status, &text);
  throw std::runtime_error(std::string(function) + " failed with CUDA error " +
                           std::to_string(status) + ": " + (text ? text : "unknown error"));
}

bool is_capturing(Stream stream) {
  CaptureStatus status;
  driver().capture_status(stream, &status);
  return status != kNotCapturing;
}

}  // namespace metalqr::cuda
