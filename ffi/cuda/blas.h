// Runs products (shaders/product.metal) on cuBLAS. Its API is declared here, like the driver's.
#pragma once

#include <array>
#include <functional>
#include <mutex>

#include "ffi/cuda/driver.h"
#include "ffi/gpu/program.h"

namespace metalqr::cuda {

// One for each GPU, and never destroyed. Thread-safe. Failures throw std::runtime_error.
class Blas {
 public:
  // Whether cuBLAS can express this product, for any batch.
  static bool takes(const Params& product);

  // Makes a handle in the calling thread's context.
  explicit Blas(Library cublas);

  // Enqueues a product that cuBLAS takes. The stream may be capturing.
  void multiply(const Dispatch& product, int64_t batch, const std::array<char*, kSlots>& buffers,
                Stream stream);

  // A new graph of all that `enqueue` puts on a stream: cuBLAS enters a graph only by capture.
  Graph record(const std::function<void(Stream)>& enqueue);

 private:
  using Handle = struct HandleTag*;

  void check(const char* function, int status) const;

  const Library cublas_;
  const char* (*const status_text_)(int) = cublas_["cublasGetStatusString"];
  int (*const create_)(Handle*) = cublas_["cublasCreate_v2"];
  int (*const set_stream_)(Handle, Stream) = cublas_["cublasSetStream_v2"];
  int (*const set_workspace_)(Handle, void*, size_t) = cublas_["cublasSetWorkspace_v2"];
  int (*const gemm_)(Handle, int a_operation, int b_operation, int m, int n, int k,
                     const void* alpha, const void* a, int a_type, int a_pitch, long long a_stride,
                     const void* b, int b_type, int b_pitch, long long b_stride, const void* beta,
                     void* c, int c_type, int c_pitch, long long c_stride, int count,
                     int compute_type, int algorithm) = cublas_["cublasGemmStridedBatchedEx"];

  std::mutex handle_mutex_, recorder_mutex_;
  Handle handle_ = nullptr;
  Stream recorder_ = nullptr;  // our own, because other threads may enqueue on XLA's
};

}  // namespace metalqr::cuda
