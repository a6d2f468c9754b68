// Stand-ins for cuBLAS, which refuses what its manual forbids and logs the rest as launches, and
// for an NVRTC that takes no time.

#include <cuda.h>
#include <library_types.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <sstream>

extern "C" CUresult standin_library_call(const char* name, CUstream stream, const char* launch);

namespace {

// From cublas_api.h, which comes only with half a gigabyte of code.
enum { kSuccess = 0, kInvalidValue = 7, kExecutionFailed = 13, kNotSupported = 15 };
enum { kOpN = 0, kOpC = 2, kCompute32FPedantic = 69, kCompute64F = 70, kGemmDefault = -1 };

struct Handle {
  CUcontext context;
  CUstream stream = nullptr;
  bool shares_workspace = true;
};

}  // namespace

extern "C" {

const char* cublasGetStatusString(int) { return "refused"; }

int cublasCreate_v2(Handle** handle) {
  *handle = new Handle;
  cuCtxGetCurrent(&(*handle)->context);
  return standin_library_call("cublasCreate", nullptr, nullptr) ? kExecutionFailed : kSuccess;
}

int cublasSetStream_v2(Handle* handle, CUstream stream) {
  return handle->stream = stream, handle->shares_workspace = true, kSuccess;
}

int cublasSetWorkspace_v2(Handle* handle, void*, size_t bytes) {
  return handle->shares_workspace = bytes > 0, kSuccess;
}

int cublasGemmStridedBatchedEx(Handle* handle, int transa, int transb, int m, int n, int k,
                               const void* alpha, const void* a, cudaDataType a_type, int lda,
                               long long stride_a, const void* b, cudaDataType b_type, int ldb,
                               long long stride_b, const void* beta, void* c, cudaDataType type,
                               int ldc, long long stride_c, int count, int compute, int algorithm) {
  if (std::min({transa, transb, m, n, k, count}) < 0 || std::max(transa, transb) > kOpC ||
      lda < std::max(1, transa == kOpN ? m : k) || ldb < std::max(1, transb == kOpN ? k : n) ||
      ldc < std::max(1, m)) {
    return kInvalidValue;
  }
  const bool single = type == CUDA_R_32F || type == CUDA_C_32F;
  const bool complex = type == CUDA_C_32F || type == CUDA_C_64F;
  CUcontext context;
  cuCtxGetCurrent(&context);
  // The real one takes some of these, but they would cost accuracy or safety.
  if ((!single && !complex && type != CUDA_R_64F) || a_type != type || b_type != type ||
      compute != (single ? kCompute32FPedantic : kCompute64F) || algorithm != kGemmDefault ||
      handle->shares_workspace || handle->context != context) {
    return kNotSupported;
  }

  std::ostringstream out;
  out << ", \"dtype\": \"" << (complex ? "c" : "f") << (4 << !single << complex)
      << "\", \"gemm\": [" << m << ", " << n << ", " << k << ", " << count << "]";
  const auto scalar = [&](const char* name, const void* x) {
    const auto part = [&](int i) {
      return single ? static_cast<const float*>(x)[i] : static_cast<const double*>(x)[i];
    };
    out << ", \"" << name << "\": [" << part(0) << ", " << (complex ? part(1) : 0) << "]";
  };
  const auto matrix = [&](const char* name, const void* x, int op, int ld, long long stride) {
    out << ", \"" << name << "\": [" << reinterpret_cast<uintptr_t>(x) << ", " << op << ", " << ld
        << ", " << stride << "]";
  };
  scalar("alpha", alpha);
  scalar("beta", beta);
  matrix("a", a, transa, lda, stride_a);
  matrix("b", b, transb, ldb, stride_b);
  matrix("c", c, kOpN, ldc, stride_c);
  return standin_library_call(__func__, handle->stream, out.str().c_str()) ? kExecutionFailed
                                                                           : kSuccess;
}

const char* nvrtcGetErrorString(int) { return "refused"; }
int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0; }
int nvrtcCreateProgram(void**, const char*, const char*, int, const char* const*,
                       const char* const*) {
  return 0;
}
int nvrtcCompileProgram(void*, int, const char* const*) { return 0; }
int nvrtcDestroyProgram(void**) { return 0; }
int nvrtcGetProgramLogSize(void*, size_t* size) { return *size = 1, 0; }
int nvrtcGetProgramLog(void*, char* log) { return *log = 0; }
int nvrtcGetCUBINSize(void*, size_t* size) { return *size = 1024, 0; }
int nvrtcGetCUBIN(void*, char* cubin) { return std::strcpy(cubin, "\177ELF"), 0; }

}  // extern "C"
