from typing import Any

# The extension module, which `ffi/module.cc` defines.
def __getattr__(name: str) -> Any: ...
