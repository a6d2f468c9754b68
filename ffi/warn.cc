#include <Python.h>  // first, since it configures the system's headers

#include <mutex>
#include <set>

#include "ffi/warn.h"

namespace metalqr {

void warn_once(const std::string& text) {
  static auto* const mutex = new std::mutex;
  static auto* const given = new std::set<std::string>;
  const std::lock_guard lock(*mutex);
  const auto [kept, is_new] = given->insert(text);
  if (!is_new || !Py_IsInitialized()) return;
  // The main thread runs this. Taking the GIL here could deadlock with a thread that awaits XLA.
  const auto warn = [](void* message) {
    return PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "jax_metalqr: %s",
                            static_cast<char*>(message));
  };
  if (Py_AddPendingCall(warn, const_cast<char*>(kept->c_str())) != 0) given->erase(kept);
}

}  // namespace metalqr
