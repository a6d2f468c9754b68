cmake_minimum_required(VERSION 3.21)
project(cpu_driver LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
find_package(Threads REQUIRED)

include(../../ffi/cpu/kernels.cmake)
add_executable(driver driver.cc)
target_link_libraries(driver PRIVATE cpu_kernels Threads::Threads)
