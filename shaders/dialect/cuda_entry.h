// The entry point of every kernel on CUDA. The host defines the KERNEL_ macros.

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS)
    metalqr_kernel(const Params params, const KERNEL_SCALAR* input0, const KERNEL_SCALAR* input1,
                   const KERNEL_SCALAR* input2, KERNEL_SCALAR* output0, KERNEL_SCALAR* output1,
                   KERNEL_SCALAR* workspace) {
  extern __shared__ float4 scratch[];
  const Context<KERNEL_SCALAR> context = {input0,
                                          input1,
                                          input2,
                                          output0,
                                          output1,
                                          workspace,
                                          reinterpret_cast<KERNEL_SCALAR*>(scratch),
                                          params.first_group + blockIdx.x,
                                          static_cast<int>(threadIdx.x)};
  KERNEL_FUNCTION(params, context);
}
