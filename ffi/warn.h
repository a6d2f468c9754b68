#pragma once

#include <string>

namespace metalqr {

// Gives Python a RuntimeWarning, unless this text has been given before. Any thread may call it,
// and it does not wait for the interpreter.
void warn_once(const std::string& text);

}  // namespace metalqr
