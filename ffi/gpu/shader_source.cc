#include "ffi/gpu/shader_source.h"

#include <algorithm>
#include <set>

namespace metalqr {
namespace {

// Appends a file with its local includes in their places, each once.
void append(std::string_view path, std::set<std::string_view>& seen, std::string& source) {
  constexpr std::string_view kInclude = "#include \"";
  const auto& [name, whole] = *shader_files().find(path);
  if (!seen.insert(name).second) return;
  for (std::string_view text = whole; !text.empty();) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.substr(0, kInclude.size()) == kInclude) {
      append(line.substr(kInclude.size(), line.rfind('"') - kInclude.size()), seen, source);
    } else if (line != "#pragma once") {
      source.append(line).push_back('\n');
    }
  }
}

}  // namespace

std::string shader_source(const Kernel& kernel, std::string_view dialect) {
  std::string source = "#define KERNEL_SCALAR " + std::string(info(kernel.dtype).shader_name) +
                       "\n#define KERNEL_FUNCTION " + kernel.function +
                       "\n#define KERNEL_THREADS " + std::to_string(kernel.threads) +
                       "\n#define KERNEL_REGISTERS " + std::to_string(kernel.registers) + "\n";
  const std::string stem = "dialect/" + std::string(dialect);
  std::set<std::string_view> seen;
  for (const std::string& path : {stem + ".h", kernel.file, stem + "_entry.h"}) {
    append(path, seen, source);
  }
  return source;
}

}  // namespace metalqr
