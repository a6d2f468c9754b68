// The Python module `jax_metalqr._native`.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <climits>

#include "ffi/cpu/variants.h"
#include "ffi/cuda/compiler.h"
#include "ffi/cuda/device.h"
#include "ffi/cuda/settings.h"
#include "ffi/gpu/backends.h"
#include "ffi/gpu/shader_source.h"
#include "ffi/metal/device.h"
#include "ffi/rounding.h"
#include "ffi/targets.h"

namespace metalqr {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

// (name, platform, handlers by stage) for each target.
nb::list registrations() {
  nb::list all;
  std::vector<Target> targets = cpu_targets();
  for (Target& target : gpu_targets()) targets.push_back(std::move(target));
  for (const Target& target : targets) {
    nb::dict stages;
    for (const auto& [stage, handler] : target.stages) {
      stages[stage.c_str()] = nb::capsule(reinterpret_cast<void*>(handler));
    }
    all.append(nb::make_tuple(target.name, target.platform, stages));
  }
  return all;
}

template <typename Items>
auto named(const Items& items, std::string_view name) {
  const auto found =
      std::find_if(items.begin(), items.end(), [&](const auto& item) { return item.name == name; });
  if (found == items.end()) throw std::invalid_argument("unknown name " + std::string(name));
  return found;
}

Dtype dtype_named(std::string_view name) {
  return static_cast<Dtype>(named(kDtypes, name) - kDtypes.begin());
}

std::optional<Program> program(std::string_view backend, std::string_view plan,
                               const Limits& limits, std::string_view dtype, int64_t rows,
                               int64_t columns, std::string_view mode, bool positive,
                               int64_t reflectors, bool adjoint) {
  const Backend& found = *named(gpu_backends(), backend);
  return found.encode({found.operation, dtype_named(dtype), rows, columns, mode_named(mode),
                       positive, reflectors, adjoint},
                      Plan(plan), limits);
}

void bind_programs(nb::module_& m) {
  nb::class_<Limits>(m, "Limits")
      .def(nb::init<int, int, int>(), "scratch_bytes"_a, "threads"_a, "registers"_a)
      .def_ro("scratch_bytes", &Limits::scratch_bytes)
      .def_ro("threads", &Limits::threads)
      .def_ro("registers", &Limits::registers);
  nb::class_<Kernel>(m, "Kernel")
      .def_ro("function", &Kernel::function)
      .def_ro("threads", &Kernel::threads)
      .def_ro("scratch_bytes", &Kernel::scratch_bytes)
      .def_ro("registers", &Kernel::registers)
      .def("source", &shader_source, "dialect"_a);
  nb::class_<Dispatch>(m, "Dispatch")
      .def_ro("kernel", &Dispatch::kernel)
      .def_ro("suits_library", &Dispatch::suits_library)
      .def("groups", &Dispatch::groups, "batch"_a)
      .def(
          "params",
          [](const Dispatch& dispatch, int64_t batch) {
            Params params = dispatch.params;
            params.batch = batch;
            return nb::bytes(&params, sizeof params);
          },
          "batch"_a);
  nb::class_<Program>(m, "Program")
      .def_ro("dispatches", &Program::dispatches)
      .def_ro("workspace_bytes", &Program::workspace_bytes);
  m.def("program", &program, "backend"_a, "plan"_a, "limits"_a, "dtype"_a, "rows"_a, "columns"_a,
        "mode"_a = "reduced", "positive"_a = false, "reflectors"_a = 0, "adjoint"_a = false,
        "A GPU backend's program for exactly this plan, or None if the plan does not fit.");
}

bool cpu_takes(std::string_view kernel, std::string_view dtype, int64_t rows, int64_t columns,
               std::string_view mode) {
  const auto& names = cpu::kFactorKernelNames;
  const auto found = std::find(names.begin(), names.end(), kernel);
  if (found == names.end()) throw std::invalid_argument("unknown name " + std::string(kernel));
  const Problem problem{Operation::kFactor, dtype_named(dtype), rows, columns, mode_named(mode)};
  return std::min(rows, columns) > 0 && std::max(rows, columns) <= kLongestSide &&
         cpu::takes(static_cast<cpu::FactorKernel>(found - names.begin() + 1), problem);
}

void bind_cpu(nb::module_& m) {
  nb::list names;
  for (const std::string_view name : cpu::kFactorKernelNames) names.append(name);
  m.attr("CPU_KERNELS") = nb::tuple(names);
  m.def(
      "cpu_takes", &cpu_takes, "kernel"_a, "dtype"_a, "rows"_a, "columns"_a, "mode"_a,
      "Whether the CPU follows a plan that names this kernel, by its place in CPU_KERNELS from 1.");
  m.def(
      "cpu_variant", [] { return cpu::supported_variants().front().name; },
      "The instruction set that the CPU's kernels use here.");
}

using Places = std::vector<std::pair<int, std::vector<std::string>>>;

void configure_cuda(const Places& nvrtc, const Places& cublas, const nb::bytes& cache_folder,
                    std::optional<Limits> ceiling) {
  cuda::Settings& settings = cuda::settings() = {{}, {}, cache_folder.c_str(), ceiling};
  for (const auto& [major, paths] : nvrtc) settings.nvrtc.push_back({major, paths});
  for (const auto& [major, paths] : cublas) settings.cublas.push_back({major, paths});
}

void bind_devices(nb::module_& m) {
  nb::class_<DeviceInfo>(m, "DeviceInfo")
      .def_ro("name", &DeviceInfo::name)
      .def_ro("cores", &DeviceInfo::cores)
      .def_ro("limits", &DeviceInfo::limits);
  m.def("configure_cuda", &configure_cuda, "nvrtc"_a, "cublas"_a, "cache_folder"_a,
        "ceiling"_a.none());
  m.attr("HAS_METAL") = metal::kBuilt;
  m.attr("APPLE_LIMITS") = Limits(metal::kLimits);
  m.def(
      "metal_gpu", [] { return metal::system_device().info(); },
      "Raises RuntimeError if there is none.");
  m.def("cuda_gpu", &cuda::describe_first_gpu, "Raises RuntimeError if there is none.");
  m.def("cuda_compile_ahead", &cuda::compile_ahead, "program"_a,
        nb::call_guard<nb::gil_scoped_release>());
  m.def(
      "cuda_compile_log",
      [](const Kernel& kernel, int capability) {
        return cuda::Compiler(INT_MAX).compile(kernel, capability).log;
      },
      "kernel"_a, "capability"_a = 90, nb::call_guard<nb::gil_scoped_release>(),
      "Compiles as the CUDA device does, without a GPU. The log counts registers and spills.");
}

}  // namespace
}  // namespace metalqr

NB_MODULE(_native, m) {
  m.attr("PLAN_VERSION") = metalqr::kPlanVersion;
  m.attr("GPU_DIGEST") = GPU_DIGEST;
  m.attr("CPU_DIGEST") = CPU_DIGEST;
  m.attr("LONGEST_SIDE") = metalqr::kLongestSide;
  m.def("rounding_level", &metalqr::rounding_level, nanobind::arg("rows"));
  m.def("registrations", &metalqr::registrations);
  metalqr::bind_programs(m);
  metalqr::bind_cpu(m);
  metalqr::bind_devices(m);
}
