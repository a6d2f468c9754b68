// Compiles shader text with the host's compiler. Kernels are cached beside this library, whose
// folder is already keyed by the simulator's sources and the compiler.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <regex>
#include <sstream>

#include "runtime.h"

namespace sim {
namespace {

namespace fs = std::filesystem;

constexpr char kFlags[] =
    " -std=c++17 -O1 -g1 -fPIC -fno-exceptions -fno-math-errno -fno-strict-aliasing -w"
    " -ftrivial-auto-var-init=pattern -fno-optimize-sibling-calls"
#ifndef __clang__
    " -fno-thread-jumps -fno-tree-ch"
#endif
    ;
constexpr char kCheckFlags[] =
    " -fsanitize=thread,alignment,bounds,integer-divide-by-zero,shift-exponent"
    " -fno-sanitize-recover=alignment,bounds,integer-divide-by-zero,shift-exponent"
#ifdef __clang__
    " -fno-sanitize=local-bounds -fno-sanitize-thread-func-entry-exit";
#else
    " --param tsan-instrument-func-entry-exit=0";
#endif

std::string shell_word(const std::string& path) {
  return "'" + std::regex_replace(path, std::regex("'"), "'\\''") + "'";
}

// What a command prints. Throws that if it fails.
std::string run(const std::string& command) {
  FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  if (!pipe) throw std::runtime_error("cannot run " + command);
  std::string output;
  for (int c; (c = fgetc(pipe)) != EOF;) output.push_back(c);
  if (pclose(pipe)) throw std::runtime_error(output);
  return output;
}

Dl_info library_of(void* function) {
  Dl_info library;
  dladdr(function, &library);
  return library;
}

// Reads the kernel function's signature, and returns code that calls it as its attributes ask.
std::string bind_arguments(const std::string& source, SimKernel& kernel) {
  static const std::regex signature(
      R"((?:\[\[max_total_threads_per_threadgroup\((\w+)\)\]\]\s*)?kernel void (\w+)\(([^{]*)\{)");
  static const std::regex argument(R"(([^,]*?)(\w+) \[\[(\w+)(?:\((\d+)\))?\]\])");
  const size_t line = source.rfind('\n', source.find("kernel void "));
  const auto start = source.begin() + (line == source.npos ? 0 : line);
  std::smatch function;
  if (!std::regex_search(start, source.end(), function, signature)) {
    throw std::runtime_error("the source has no kernel function");
  }
  std::string call;
  for (std::sregex_iterator i(function[3].first, function[3].second, argument), end; i != end;
       ++i) {
    const std::string type = i->str(1), attribute = i->str(3), index = i->str(4);
    if (!call.empty()) call += ", ";
    if (attribute == "buffer") {
      kernel.buffers.push_back({i->str(2), std::stoi(index), type.find("const") == type.npos});
      call += "sim::Binding{a->buffer[" + index + "]}";
    } else {
      call += attribute == "threadgroup" ? "sim::Binding{a->scratch[" + index + "]}"
                                         : "a->" + attribute;
    }
  }
  return "\nextern \"C\" const int sim_most_threads = " +
         (function[1].matched ? function.str(1) : std::to_string(kMostThreads)) +
         ";\nextern \"C\" void sim_entry(const sim::Arguments* a) { " + function.str(2) + "(" +
         call + "); }\n";
}

// Other processes may build the same kernel, so each file takes its name only when it is whole.
void build(const std::string& text, bool checked, const std::string& stem, const char* runtime) {
  const std::string own = stem + "." + std::to_string(getpid()), object = own + ".o";
  std::ofstream(own) << text;
  fs::rename(own, stem + ".cc");
  run(SIM_COMPILER + std::string(kFlags) + (checked ? kCheckFlags : "") + " -I" +
      shell_word(fs::path(runtime).parent_path() / "include") + " -c " + shell_word(stem + ".cc") +
      " -o " + shell_word(object));
  run(SIM_COMPILER " -shared " + shell_word(object) + " " + shell_word(runtime) + " -o " +
      shell_word(own));
  fs::remove(object);
  fs::rename(own, stem + ".so");
}

SimKernel load(const std::string& source, bool checked) {
  SimKernel kernel;
  // The stand-in defines `threadgroup` as a macro, which would swallow the attribute's name.
  const std::string text =
      std::regex_replace(source, std::regex(R"(\[\[threadgroup\()"), "[[scratch(") +
      bind_arguments(source, kernel);
  const char* runtime = library_of(reinterpret_cast<void*>(sim_compile)).dli_fname;
  kernel.stem = fs::path(runtime).parent_path() /
                (std::to_string(std::hash<std::string>()(text)) + (checked ? "-checked" : ""));
  const std::string path = kernel.stem + ".so";
  if (!fs::exists(path)) build(text, checked, kernel.stem, runtime);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw std::runtime_error(dlerror());
  void* entry = dlsym(library, "sim_entry");
  kernel.entry = reinterpret_cast<decltype(kernel.entry)>(entry);
  kernel.base = static_cast<const char*>(library_of(entry).dli_fbase);
  kernel.most_threads =
      std::min(kMostThreads, *static_cast<int*>(dlsym(library, "sim_most_threads")));
  return kernel;
}

}  // namespace

std::string source_lines(const SimKernel& kernel, const void* site) {
  std::ostringstream call;
  call << std::hex << static_cast<const char*>(site) - 1 - kernel.base;
  std::istringstream places;
  try {
    places.str(run("addr2line -i -e " + shell_word(kernel.stem + ".so") + " " + call.str()));
  } catch (const std::runtime_error& error) {
    return "  0x" + call.str() + " of " + kernel.stem + ".so: " + error.what();
  }
  std::string lines;
  for (std::string place, line; std::getline(places, place);) {
    if (place.rfind(kernel.stem, 0) != 0) continue;
    const int number = atoi(&place[place.rfind(':') + 1]);
    std::ifstream file(kernel.stem + ".cc");
    for (int i = 0; i < number; ++i) std::getline(file, line);
    lines += "  " + std::to_string(number) + ": " + line + "\n";
  }
  return lines + "  of " + kernel.stem + ".cc";
}

}  // namespace sim

const SimKernel* sim_compile(const char* source, int checked) try {
  static std::mutex mutex;
  static std::map<std::pair<std::string, bool>, SimKernel> kernels;
  const std::lock_guard lock(mutex);
  const std::pair<std::string, bool> key(source, checked);
  auto found = kernels.find(key);
  if (found == kernels.end()) found = kernels.emplace(key, sim::load(key.first, checked)).first;
  return &found->second;
} catch (const std::exception& error) {
  sim::last_error = error.what();
  return nullptr;
}
