// The entry point of every kernel on CUDA. The host defines the KERNEL_ macros.

// Each quarter of a multiprocessor has 512 registers for each lane, which it deals out in eights
// to a quarter of the warps. A kernel that takes more cannot be launched.
constexpr int kLaunchableRegisters = 512 / ((KERNEL_THREADS + 127) / 128) / 8 * 8;
constexpr int kRegisterBound =
    KERNEL_REGISTERS < kLaunchableRegisters ? KERNEL_REGISTERS : kLaunchableRegisters;

extern "C" __global__ void __maxnreg__(kRegisterBound)
    metalqr_kernel(const Params params, const KERNEL_SCALAR* input0, const KERNEL_SCALAR* input1,
                   const KERNEL_SCALAR* input2, const KERNEL_SCALAR* input3,
                   const KERNEL_SCALAR* input4, KERNEL_SCALAR* output0, KERNEL_SCALAR* output1,
                   KERNEL_SCALAR* workspace) {
  __builtin_assume(threadIdx.x < KERNEL_THREADS);
  extern __shared__ float4 scratch[];
  const Context<KERNEL_SCALAR> context = {input0,
                                          input1,
                                          input2,
                                          input3,
                                          input4,
                                          output0,
                                          output1,
                                          workspace,
                                          reinterpret_cast<KERNEL_SCALAR*>(scratch),
                                          params.first_group + blockIdx.x,
                                          static_cast<int>(threadIdx.x)};
  KERNEL_FUNCTION(params, context);
}
