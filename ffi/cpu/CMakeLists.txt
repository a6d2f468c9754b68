target_sources(_native PRIVATE cpu.cc handlers.cc)

include(kernels.cmake)
target_link_libraries(_native PRIVATE cpu_kernels)
