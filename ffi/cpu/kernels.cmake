# The library `cpu_kernels`: the CPU backend without XLA. The tests build it too.

set(cpu_folder ${CMAKE_CURRENT_LIST_DIR})
add_library(cpu_kernels STATIC
            ${cpu_folder}/factor_kernel.cc ${cpu_folder}/memory.cc ${cpu_folder}/threads.cc
            ${cpu_folder}/variants.cc)
target_include_directories(cpu_kernels PUBLIC ${cpu_folder}/../..)
target_compile_options(cpu_kernels PRIVATE -Wall -Wextra)

# Compiles the kernels for the instruction set that the further arguments turn on.
function(add_cpu_variant name)
  add_library(cpu_${name} OBJECT ${cpu_folder}/kernels/kernels.cc)
  target_include_directories(cpu_${name} PRIVATE ${cpu_folder}/../..)
  target_compile_definitions(cpu_${name} PRIVATE VARIANT=${name})
  # The kernels are unrolled and vectorised by hand: -O3 would only lengthen the build.
  target_compile_options(
    cpu_${name} PRIVATE ${ARGN} -Wall -Wextra $<$<CONFIG:Release>:-O2> -ffp-contract=fast
                        -fno-math-errno -fno-strict-aliasing)
  target_sources(cpu_kernels PRIVATE $<TARGET_OBJECTS:cpu_${name}>)
endfunction()

add_cpu_variant(baseline)

# The compiler is asked, since CMAKE_SYSTEM_PROCESSOR is the host's in a macOS cross build.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" CPU_IS_X86_64)
if(CPU_IS_X86_64)
  add_cpu_variant(avx2 -mavx2 -mfma)
  add_cpu_variant(avx512 -mavx512f -mavx512dq -mavx512vl -mfma)
endif()
