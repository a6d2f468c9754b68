"""The checks that clang makes, with the simulator's stand-in for Metal's library."""

import graphlib
import pathlib
import re
import subprocess

import simulator
import ziglang

CLANG = [pathlib.Path(ziglang.__file__).with_name("zig"), "clang"]
MIXED_OPERANDS = re.compile(
    r"<stdin>:\d+:\d+:\{(\d+):(\d+)-(\d+):(\d+)\}\{(\d+):(\d+)-(\d+):(\d+)\}: "
    r"error: incompatible operand types"
)


def _clang(source, *flags):
    """Its output, and its errors and warnings."""
    # The stand-in defines `threadgroup` as a macro, which would swallow the attribute's name.
    text = source.replace("[[threadgroup(", "[[scratch(")
    common = ["-isystem", simulator.INCLUDE, "-Wno-unknown-attributes", "-ferror-limit=0", "-"]
    done = subprocess.run([*CLANG, *flags, *common], input=text, capture_output=True, text=True)
    messages = re.findall(r"^\S+ (?:fatal error|error|warning): .*", done.stderr, re.MULTILINE)
    if done.returncode and not messages:
        raise RuntimeError(f"clang failed: {done.stderr}")
    return done.stdout, list(dict.fromkeys(messages))


def _quoting(source, messages):
    lines = source.splitlines()
    return [
        re.sub(r"^<stdin>:(\d+)\S*", lambda at: f"`{lines[int(at[1]) - 1].strip()}`:", message)
        for message in messages
    ]


def _check_as_opencl(source):
    return _clang(
        source,
        *("-x", "clcpp", "-cl-std=clc++2021", "-target", "spir64", "-cl-no-stdinc"),
        # Structs are copied through the generic address space. `declarators` forbids its use.
        *("-Xclang", "-cl-ext=-all,+__opencl_c_generic_address_space"),
        *(
            "-fsyntax-only",
            "-cl-single-precision-constant",
            "-fdiagnostics-print-source-range-info",
        ),
    )[1]


def _with_operands_copied(source, messages):
    lines, edits = source.split("\n"), set()
    for found in filter(None, map(MIXED_OPERANDS.match, messages)):
        numbers = [int(number) - 1 for number in found.groups()]
        if not lines[numbers[0]].startswith("by_value(", numbers[1]):
            edits.update(zip(numbers[::2], numbers[1::2], ["by_value(", ")"] * 2, strict=True))
    for line, column, text in sorted(edits, reverse=True):
        lines[line] = lines[line][:column] + text + lines[line][column:]
    return "\n".join(lines)


def address_spaces(source):
    """Type-checks the text as C++ for OpenCL, whose address spaces work much like Metal's.

    Unlike Metal, OpenCL refuses `?:` between a thread's struct and a temporary. So where it refuses
    a `?:`, both operands are copied first; those of different types or address spaces still fail.
    """
    source = "template <typename T> T by_value(T x) { return x; }\n" + source
    while True:  # one refusal can hide another
        messages = _check_as_opencl(source)
        source, before = _with_operands_copied(source, messages), source
        if source == before:
            return _quoting(source, messages)


def language(source):
    """Holds the text to C++14 with `if constexpr`, and to calls that are direct and never recur."""
    code, messages = _clang(
        source,
        *("-x", "c++", "-std=c++14", "-target", "spir64", "-Wc++17-extensions"),
        *("-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o", "-"),
    )
    messages = [message for message in messages if "constexpr if is a C++17" not in message]
    calls = {
        name: set(re.findall(r"call [^@\n]*@([\w.$]+)\(", body))
        for name, body in re.findall(r"^define [^@]*@([\w.$]+)(.*?)^}", code, re.M | re.S)
    }
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as cycle:
        messages.append(f"recursion through {cycle.args[1][0]}")
    if re.search(r"call [^@\n]*%\w+\(", code):
        messages.append("a call through a pointer")
    return _quoting(source, messages)
