"""Shows that the stand-in runtime notices each mistake that a host could make."""

import ctypes
import mmap
import re

import pytest
from controls import RUNTIME, isolated

Word = ctypes.c_uint64
SOURCE = b"""
#include <metal_stdlib>
kernel void copy(const device float* x [[buffer(1)]], device float* y [[buffer(2)]],
                 uint group [[threadgroup_position_in_grid]],
                 uint lane [[thread_index_in_simdgroup]]) {
  if (lane == 0) y[group] = x[2 * group];
}
"""


class Size(ctypes.Structure):
    _fields_ = (("width", Word), ("height", Word), ("depth", Word))


def send(target, selector, *arguments):
    words = [Word(x) if isinstance(x, int) else x for x in arguments]
    return RUNTIME.objc_msgSend(Word(target), selector.encode(), *words)


def host(offset=0, scratch=16, threads=32, groups=2, finish="endEncoding", leak=False, fast=0):
    """A small host, right by default."""
    for function in (RUNTIME.objc_msgSend, RUNTIME.objc_lookUpClass, RUNTIME.MTLCopyAllDevices):
        function.restype = Word

    def new(name):
        return send(send(RUNTIME.objc_lookUpClass(name), "alloc"), "init")

    def string(text):
        return send(RUNTIME.objc_lookUpClass(b"NSString"), "stringWithCString:encoding:", text, 4)

    pool, options, error = new(b"NSAutoreleasePool"), new(b"MTLCompileOptions"), (Word * 1)()
    device = send(devices := RUNTIME.MTLCopyAllDevices(), "objectAtIndex:", 0)
    send(options, "setLanguageVersion:", (3 << 16) + 1)
    send(options, "setFastMathEnabled:", fast)
    library = send(device, "newLibraryWithSource:options:error:", string(SOURCE), options, error)
    function = send(library, "newFunctionWithName:", string(b"copy"))
    pipeline = send(device, "newComputePipelineStateWithFunction:error:", function, error)
    page = ctypes.c_char.from_buffer(mmap.mmap(-1, 2 * mmap.PAGESIZE))
    wrap = "newBufferWithBytesNoCopy:length:options:deallocator:"
    x = send(device, wrap, ctypes.addressof(page) + offset, mmap.PAGESIZE, 0, 0)
    y = send(device, "newBufferWithLength:options:", mmap.PAGESIZE, 0)
    commands = send(queue := send(device, "newCommandQueue"), "commandBuffer")
    encoder = send(commands, "computeCommandEncoderWithDispatchType:", 0)
    send(encoder, "setComputePipelineState:", pipeline)
    send(encoder, "setBytes:length:atIndex:", bytes(256), 256, 0)
    for index in range(1, 9):
        send(encoder, "setBuffer:offset:atIndex:", x if index == 1 else y, 0, index)
    send(encoder, "setThreadgroupMemoryLength:atIndex:", scratch, 0)
    sizes = Size(groups, 1, 1), Size(threads, 1, 1)
    send(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", *sizes)
    for target, selector in (
        (encoder, finish),
        (commands, "commit"),
        (commands, "waitUntilCompleted"),
    ):
        send(target, selector)
    for owned in (options, function, pipeline, x, y, queue, devices, pool, library)[: 9 - leak]:
        send(owned, "release")


@isolated
def test_right_host_passes():
    host()


@pytest.mark.parametrize(
    ("mistake", "report"),
    [
        ({"finish": "finishEncoding"}, "unknown selector"),
        ({"offset": 64}, "not whole pages"),
        ({"scratch": 32 * 1024 + 16}, "above 32 KB"),
        ({"threads": 1056}, "too many threads"),
        ({"groups": mmap.PAGESIZE // 8 + 1}, "bounds|outside"),
        ({"fast": 1}, "fast math"),
        ({"leak": True}, "live MTLLibrary"),
    ],
)
def test_mistake_is_reported(mistake, report, capfd):
    with pytest.raises(AssertionError):
        isolated(host)(**mistake)
    assert re.search(f"AssertionError: .*({report})", capfd.readouterr().err, re.DOTALL)
