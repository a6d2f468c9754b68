// The entry point of every kernel on Metal. The host defines the KERNEL_ macros.

[[max_total_threads_per_threadgroup(KERNEL_THREADS)]] kernel void metalqr_kernel(
    constant Params& params [[buffer(0)]], const device KERNEL_SCALAR* input0 [[buffer(1)]],
    const device KERNEL_SCALAR* input1 [[buffer(2)]],
    const device KERNEL_SCALAR* input2 [[buffer(3)]],
    const device KERNEL_SCALAR* input3 [[buffer(4)]],
    const device KERNEL_SCALAR* input4 [[buffer(5)]], device KERNEL_SCALAR* output0 [[buffer(6)]],
    device KERNEL_SCALAR* output1 [[buffer(7)]], device KERNEL_SCALAR* workspace [[buffer(8)]],
    threadgroup float4* scratch [[threadgroup(0)]],
    uint group_index [[threadgroup_position_in_grid]],
    uint simd_index [[simdgroup_index_in_threadgroup]],
    uint lane_index [[thread_index_in_simdgroup]]) {
  const Context<KERNEL_SCALAR> context = {input0,
                                          input1,
                                          input2,
                                          input3,
                                          input4,
                                          output0,
                                          output1,
                                          workspace,
                                          reinterpret_cast<threadgroup KERNEL_SCALAR*>(scratch),
                                          params.first_group + group_index,
                                          static_cast<int>(simd_index * 32 + lane_index)};
  KERNEL_FUNCTION(params, context);
}
