#include "ffi/cpu/variants.h"

namespace metalqr::cpu {

// Each is kernels/kernels.cc, under the flags that CMakeLists.txt gives it.
namespace avx512 {
Kernels run;
}
namespace avx2 {
Kernels run;
}
namespace baseline {
Kernels run;
}

std::vector<Variant> supported_variants() {
  std::vector<Variant> variants;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      variants.push_back({"avx512", avx512::run});
    }
    variants.push_back({"avx2", avx2::run});
  }
#endif
  variants.push_back({"baseline", baseline::run});
  return variants;
}

}  // namespace metalqr::cpu
