"""Writes the shaders as C++ string literals. Usage: embed_shaders.py FOLDER OUTPUT"""

import pathlib
import sys

folder, output = map(pathlib.Path, sys.argv[1:])
entries = "".join(
    f'{{"{path.relative_to(folder).as_posix()}", R"shader({path.read_text("utf-8")})shader"}},\n'
    for path in sorted(folder.rglob("*"))
    if path.suffix in (".h", ".metal")
)
output.write_text(
    '#include "ffi/gpu/shader_source.h"\n'
    "const metalqr::ShaderFiles& metalqr::shader_files() {\n"
    f"static const ShaderFiles files = {{{entries}}};\n"
    "return files;\n}\n",
    "utf-8",
)
