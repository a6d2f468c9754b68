cmake_minimum_required(VERSION 3.21)
project(jax_metalqr LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)

# Sets `variable` to the folder of an installed Python package, without importing it.
function(find_python_package variable name)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

find_python_package(nanobind_folder nanobind)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_folder}/cmake)

set(XLA_INCLUDE_DIR "" CACHE PATH "The folder that holds xla/ffi/api; by default jaxlib's")
if(NOT XLA_INCLUDE_DIR)
  find_python_package(jaxlib_folder jaxlib)
  set(XLA_INCLUDE_DIR ${jaxlib_folder}/include)
endif()

file(GLOB_RECURSE shaders CONFIGURE_DEPENDS shaders/*.h shaders/*.metal)
add_custom_command(
  OUTPUT shader_files.cc
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/embed_shaders.py
          ${PROJECT_SOURCE_DIR}/shaders shader_files.cc
  DEPENDS ${shaders} cmake/embed_shaders.py)

file(GLOB sources CONFIGURE_DEPENDS ffi/*.cc ffi/gpu/*.cc ffi/cuda/*.cc ffi/backends/*.cc)
nanobind_add_module(_native NOMINSIZE ${sources} ${PROJECT_BINARY_DIR}/shader_files.cc)
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(_native SYSTEM PRIVATE ${XLA_INCLUDE_DIR})
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(_native PRIVATE -Wall -Wextra)

# Defines `name` in ffi/module.cc as a digest of some sources, which ties a tuning table to them.
function(define_digest name)
  cmake_parse_arguments(PARSE_ARGV 1 "" "" "" "OF;EXCEPT")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${_OF})
  foreach(pattern ${_EXCEPT})
    file(GLOB left_out ${pattern})
    list(REMOVE_ITEM files ${left_out})
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(path ${files})
    file(SHA256 ${path} part)
    string(SHA256 digest "${digest}${part}")
  endforeach()
  string(SUBSTRING ${digest} 0 12 digest)
  set_property(SOURCE ffi/module.cc APPEND PROPERTY COMPILE_DEFINITIONS ${name}="${digest}")
endfunction()

# `tune` times only factorizations, so a table outlives changes to the other operations.
define_digest(GPU_DIGEST
  OF shaders/*.h shaders/*.metal ffi/backends/*.h ffi/backends/*.cc
  EXCEPT shaders/derivative.* shaders/narrow.* shaders/passes.* shaders/pivots.* shaders/pullback*
         shaders/rows.* shaders/small_apply.* shaders/solve.* shaders/substitute.*
         shaders/tangents.* shaders/triangle.* shaders/vectors.* ffi/backends/*apply.*
         ffi/backends/derivative.* ffi/backends/encoders.* ffi/backends/pullback.*
         ffi/backends/rows.* ffi/backends/solve.*)
define_digest(CPU_DIGEST OF ffi/cpu/*.h ffi/cpu/*.cc)

add_subdirectory(ffi/cpu)
add_subdirectory(ffi/metal)

install(TARGETS _native LIBRARY DESTINATION jax_metalqr)
