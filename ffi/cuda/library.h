// A shared library that is loaded at run time and never unloaded.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace metalqr::cuda {

class Library {
 public:
  // Converts to a pointer to any function.
  struct Symbol {
    void* address;
    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  explicit Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW)) {
    if (!handle_) throw std::runtime_error(dlerror());
  }

  Symbol operator[](const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) throw std::runtime_error(dlerror());
    return {address};
  }

 private:
  void* handle_;
};

// A place where one of NVIDIA's libraries may be.
struct LibraryFiles {
  int cuda_major;
  std::vector<std::string> paths;  // to load in this order; the library itself is the last
};

// The first that loads, and that a driver for this CUDA version supports.
inline Library load_first(const std::string& name, const std::vector<LibraryFiles>& places,
                          int newest_cuda_major) {
  std::string reasons;
  for (const LibraryFiles& files : places) {
    if (files.cuda_major > newest_cuda_major) continue;
    try {
      return std::vector<Library>(files.paths.begin(), files.paths.end()).back();
    } catch (const std::runtime_error& error) {
      reasons += std::string("\n  ") + error.what();
    }
  }
  throw std::runtime_error("found no " + name +
                           " that this driver supports; install jax[cuda13] or jax[cuda12]" +
                           reasons);
}

}  // namespace metalqr::cuda
