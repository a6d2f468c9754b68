// A shared library that is loaded at run time and never unloaded.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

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

}  // namespace metalqr::cuda
