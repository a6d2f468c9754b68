"""The checks that read the text, for what the compiled ones cannot see.

They count on clang-format, which sets a declarator's `*` or `&` against its type.
"""

import re

SPACES = {"device", "threadgroup", "thread", "constant"}

# Of the arguments of a kernel function: the attribute, and the most indices that it has.
INDEXED = {"buffer": 31, "threadgroup": 31}
PLAIN = {
    "threadgroup_position_in_grid",
    "threads_per_threadgroup",
    "thread_index_in_threadgroup",
    "simdgroup_index_in_threadgroup",
    "thread_index_in_simdgroup",
}

FORBIDDEN = {
    "is not in Metal": r"\b(goto|new|delete|virtual|typeid|dynamic_cast|try|throw|noexcept|register"
    r"|thread_local|asm|std|long\s+long|long\s+double|\d+[uU]?(ll|LL))\b",
    "is a name that Metal reserves": r"\b(vertex|fragment|main|ray_data|object_data"
    r"|threadgroup_imageblock|half|bfloat|size_t(?=\s*[=;,])|(u?(char|short|int|long)|float|half|bool)"
    r"[234](?=\s*[=;,)\[]))\b",
    "is a lambda": r"[=(,]\s*\[[^\[\]]*\]\s*[({]",
    "is a derived class": r"\b(struct|class)\s+\w+(<[^;{]*>)?\s*:[^:]",
    "needs the constant address space": r"\bstatic\s+(?![^;(=]*\bconstant\b)[^;(=]*[=;]",
    "is a member function with no address space": r"\)\s*const\s*\{|\bthis\b",
    "is a fork between platforms": r"#\s*(if|ifdef|ifndef|elif)\b",
}


def _code(source):
    """The text without comments and strings, and with the dialect's address spaces spelt out."""
    code = re.sub(r'//.*|/\*[\s\S]*?\*/|"[^"\n]*"', "", source)
    for macro, words in re.findall(r"^#define (\w+) ([a-z ]+)$", code, re.MULTILINE):
        code = re.sub(rf"\b{macro}\b", words, code)
    return code


def words(source):
    """Keywords and constructs that C++ has and Metal lacks."""
    code = _code(source)
    return [
        f"`{found[0].strip()}` {why}"
        for why, pattern in FORBIDDEN.items()
        for found in re.finditer(pattern, code)
    ]


def _type_before(code, end):
    """The words of the type that ends at `end`, outside its template arguments."""
    depth, outer = 0, []
    for character in reversed(code[max(0, end - 400) : end]):
        if depth == 0 and character in "<(,;{}":
            break
        depth += (character == ">") - (character == "<")
        outer.append(character if depth == 0 else " ")
    return re.findall(r"\w+", "".join(reversed(outer)))


def declarators(source):
    """Every pointer and reference names its address space."""
    code = _code(source)
    return [
        f"`{' '.join(names)}{found[0]}` has no address space"
        for found in re.finditer(r"(?<=[\w>])[*&]|(?<=[\w>]) \([*&]\w*\)[\[(]", code)
        if not (names := _type_before(code, found.start()))[-1].startswith("operator")
        and not SPACES.intersection(names)
    ]


def attributes(source):
    """Attributes are Metal's, every argument of the kernel has one, and none stands twice."""
    code = _code(source)
    messages, seen = [], set()
    for name, index in re.findall(r"\[\[(\w+)(?:\((\w+)\))?\]\]", code):
        if name in INDEXED:
            known = index.isdigit() and int(index) < INDEXED[name]
        else:
            known = name == "max_total_threads_per_threadgroup" if index else name in PLAIN
        if not known or (name, index) in seen:
            messages.append(f"[[{name}({index})]] is {'repeated' if known else 'unknown'}")
        seen.add((name, index))
    (arguments,) = re.findall(r"\bkernel void \w+\(([^{]*)\)\s*\{", code)
    messages += [f"`{x.strip()}` has no attribute" for x in arguments.split(",") if "[[" not in x]
    if "max_total_threads_per_threadgroup" not in dict(seen):
        messages.append("the kernel does not declare its most threads")
    return messages
