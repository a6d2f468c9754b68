#include "ffi/cuda/compiler.h"

#include <filesystem>
#include <memory>
#include <utility>

#include "ffi/cuda/disk_cache.h"
#include "ffi/cuda/settings.h"
#include "ffi/gpu/shader_source.h"

namespace metalqr::cuda {

Compiler::Compiler(int newest_cuda_major)
    : nvrtc_(load_first("NVRTC", settings().nvrtc, newest_cuda_major)) {
  const Library::Symbol symbol = nvrtc_["nvrtcVersion"];
  int (*get_version)(int*, int*) = symbol;
  int major = 0, minor = 0;
  get_version(&major, &minor);
  // NVRTC reports no patch level, so the size of its file stands in for that.
  Dl_info place;
  dladdr(symbol.address, &place);
  version_ = "NVRTC " + std::to_string(major) + "." + std::to_string(minor) + " (" +
             std::to_string(std::filesystem::file_size(place.dli_fname)) + " bytes)";
  if (std::pair(major, minor) < std::pair(12, 4)) {  // the first with __maxnreg__
    throw std::runtime_error(version_ + " is too old; install 12.4 or later");
  }
  has_own_cache_ = std::pair(major, minor) >= std::pair(12, 9);
}

std::vector<std::string> Compiler::options(int capability) const {
  std::vector<std::string> words = {"--gpu-architecture=sm_" + std::to_string(capability),
                                    "--std=c++17", "--device-as-default-execution-space",
                                    "--ptxas-options=-v"};
  if (has_own_cache_) words.push_back("--no-cache");  // it would start the driver, and repeat ours
  return words;
}

Compilation Compiler::compile(const Kernel& kernel, int capability) const {
  int (*create)(void**, const char*, const char*, int, const char* const*, const char* const*) =
      nvrtc_["nvrtcCreateProgram"];
  int (*run)(void*, int, const char* const*) = nvrtc_["nvrtcCompileProgram"];
  int (*destroy)(void**) = nvrtc_["nvrtcDestroyProgram"];
  const char* (*error_text)(int) = nvrtc_["nvrtcGetErrorString"];

  Compilation result;
  const auto check = [&](int status) {
    if (status == 0) return;
    throw std::runtime_error(version_ + " could not compile " + kernel.function + " for sm_" +
                             std::to_string(capability) + ": " + error_text(status) + "\n" +
                             result.log);
  };
  void* program = nullptr;
  const std::string source = shader_source(kernel, "cuda");
  check(create(&program, source.c_str(), kernel.file.c_str(), 0, nullptr, nullptr));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, destroy);

  const auto fetch = [&](const std::string& function) {
    int (*get_size)(void*, size_t*) = nvrtc_[(function + "Size").c_str()];
    int (*get)(void*, char*) = nvrtc_[function.c_str()];
    size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  };
  const std::vector<std::string> words = options(capability);
  std::vector<const char*> arguments;
  for (const std::string& word : words) arguments.push_back(word.c_str());
  const int status = run(program, static_cast<int>(arguments.size()), arguments.data());
  result.log = fetch("nvrtcGetProgramLog").c_str();  // without its final NUL
  check(status);
  result.cubin = fetch("nvrtcGetCUBIN");
  return result;
}

std::string Compiler::cached_cubin(const Kernel& kernel, int capability) const {
  std::string key = version_;
  for (const std::string& word : options(capability)) key += " " + word;
  key += "\n" + shader_source(kernel, "cuda");

  std::unique_lock lock(mutex_);
  const auto [place, is_first] = under_way_.try_emplace(key);
  if (is_first) {
    place->second = std::async(std::launch::deferred, [&] {
      const DiskCache cache(settings().cache_folder);
      if (std::optional<std::string> stored = cache.read(key)) return *stored;
      std::string cubin = compile(kernel, capability).cubin;
      cache.write(key, cubin);
      return cubin;
    });
  }
  const std::shared_future<std::string> cubin = place->second;
  lock.unlock();
  cubin.wait();
  lock.lock();
  if (is_first) under_way_.erase(place);
  return cubin.get();
}

}  // namespace metalqr::cuda
