"""The CUDA device's checks. They replace the driver, so test_cuda_device.py runs them apart."""

import multiprocessing
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
from standin import ADDRESSES, Case, Driver, handler

import jax_metalqr as mq
from jax_metalqr import _devices, _lowering, _native

SHORT = Case("register", 3, 2)
LONG = Case("streaming", 600, 300)


def configure(folder, ceiling=None):
    _native.configure_cuda(_devices._NVRTC, [], os.fsencode(folder), ceiling)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("driver")), tmp_path_factory.mktemp("kernels")


@pytest.fixture
def driver(loaded):
    driver, kernels = loaded
    configure(kernels)
    driver.new_gpu()
    driver.fail("")
    driver.log()
    return driver


def named(log, call):
    return [entry for entry in log if entry["call"] == call]


def assert_ran(log, case, batch=3, addresses=ADDRESSES):
    a, q, r, workspace = addresses
    expected = [
        (d.groups(batch), d.kernel.threads, d.kernel.scratch_bytes, batch, 0)
        for d in case.program.dispatches
    ]
    launches = named(log, "launch")
    fields = ("groups", "threads", "scratch", "batch", "first_group")
    assert [tuple(launch[name] for name in fields) for launch in launches] == expected
    for launch in launches:
        used_workspace = case.program.workspace_bytes and workspace
        assert launch["buffers"] == [a, 0, 0, 0, 0, q, r, used_workspace]


def test_gpu_is_described(driver):
    driver.new_gpu(86, 99 * 1024)
    gpu = _devices._cuda_gpu()
    assert (gpu.name, gpu.family, gpu.cores) == ("Stand-in", "nvidia", 114)
    assert (gpu.limits.scratch_bytes, gpu.limits.threads) == (99 * 1024, 1024)


def test_export_without_a_gpu_assumes_an_h100(driver):
    driver.fail("cuInit")
    assert _devices._cuda_gpu().limits.scratch_bytes == 227 * 1024


@pytest.mark.parametrize("case", [SHORT, LONG], ids=lambda case: case.backend)
def test_initialize_compiles_and_a_capture_only_launches(driver, case):
    driver.call(case, stage="initialize")
    sources = [d.kernel.source("cuda") for d in case.program.dispatches]
    assert [entry["call"] for entry in driver.log()] == ["cuModuleLoadData"] * len(set(sources))
    assert driver.library.standin_can_be_captured(handler(f"metalqr_{case.backend}", "execute"))
    driver.capture(case)
    log = driver.log()
    assert_ran(log, case)
    assert len(set(zip(sources, (entry["image"] for entry in log), strict=True))) == len(
        set(sources)
    )


def test_empty_batch_does_nothing(driver):
    driver.call(SHORT, 0)
    assert driver.log() == []


def test_grid_above_2_to_the_31_is_split(driver):
    driver.call(SHORT, 2**41)
    launches, done = named(driver.log(), "launch"), 0
    assert len(launches) > 1
    for launch in launches:
        assert (launch["first_group"], launch["batch"]) == (done, 2**41)
        done += launch["groups"]
    assert done == SHORT.program.dispatches[0].groups(2**41)


def test_kernel_may_take_all_of_the_shared_memory(driver):
    driver.call(SHORT)
    assert named(driver.log(), "launch")[0]["allowed_scratch"] == 227 * 1024


def test_ceiling_lowers_the_limits_and_the_registers(driver, tmp_path):
    configure(tmp_path, _native.Limits(32 * 1024, 1024, 40))
    driver.new_gpu()
    assert _devices._cuda_gpu().limits.scratch_bytes == 32 * 1024
    driver.call(SHORT)
    assert b"#define KERNEL_REGISTERS 40\n" in next(tmp_path.iterdir()).read_bytes()


def test_unknown_plan_is_replaced(driver):
    case = Case("register", 5, 4)
    case.plan = "version=0 from=another release"
    driver.call(case)
    assert named(driver.log(), "launch")


def test_long_program_replays_with_the_buffers_of_each_call(driver):
    built = 0
    for turn in [0, 1, 0, 1, 2, 3, 4, 5, 0, 5]:
        addresses = [address + 256 * turn for address in ADDRESSES]
        driver.call(LONG, addresses=addresses)
        log = driver.log()
        assert len(named(log, "cuGraphLaunch")) == 1
        assert_ran(log, LONG, addresses=addresses)
        built += len(named(log, "cuGraphInstantiate"))
    assert built == 4
    driver.call(LONG, 7)
    log = driver.log()
    assert_ran(log, LONG, 7)
    assert len(named(log, "cuGraphExecDestroy")) == 1


def test_missing_workspace_is_borrowed_in_stream_order(driver):
    driver.call(LONG, stage="initialize")
    driver.log()
    driver.call(LONG, workspace=16)
    first, *middle, last = driver.log()
    assert (first["call"], first["bytes"]) == ("cuMemAllocAsync", 3 * LONG.program.workspace_bytes)
    assert last == {"call": "cuMemFreeAsync", "address": first["address"]}
    assert_ran(middle, LONG, addresses=(*ADDRESSES[:3], first["address"]))


def test_captured_graph_owns_its_missing_workspace(driver):
    def capture():
        graph = driver.capture(LONG, workspace=0)
        return graph, named(driver.log(), "launch")[0]["buffers"][-1]

    (graph, first), (_, second) = capture(), capture()
    assert first != second
    driver.library.cuGraphDestroy(graph)
    assert capture()[1] == first


@pytest.mark.parametrize(
    ("function", "case"),
    [
        ("cuModuleLoadData", SHORT),
        ("cuLaunchKernel", SHORT),
        ("cuMemAllocAsync", LONG),
        ("cuGraphAddKernelNode_v2", LONG),
        ("cuGraphInstantiateWithFlags", LONG),
        ("cuGraphLaunch", LONG),
    ],
)
def test_driver_failure_is_an_error_and_the_next_call_works(driver, function, case):
    driver.fail(function)
    with pytest.raises(RuntimeError, match=f"jax_metalqr: {function} failed .* 2: refused"):
        driver.call(case, workspace=0)
    driver.fail("")
    driver.log()
    driver.call(case)
    assert_ran(driver.log(), case)


def test_compiler_failure_is_an_error(driver):
    driver.new_gpu(capability=11)
    with pytest.raises(RuntimeError, match=r"NVRTC .* could not compile .* for sm_11"):
        driver.call(SHORT, stage="initialize")


def test_misaligned_buffer_is_refused(driver):
    with pytest.raises(RuntimeError, match="not aligned"):
        driver.call(SHORT, addresses=(ADDRESSES[0] + 4, *ADDRESSES[1:]))


def fresh_run(driver, capability=90):
    """Runs SHORT on a new GPU, and returns a hash of the code that ran."""
    driver.new_gpu(capability)
    driver.call(SHORT)
    return named(driver.log(), "launch")[0]["image"]


def test_disk_cache_is_private_and_keyed_by_gpu(driver, tmp_path):
    folder = tmp_path / "new" / "cache"
    configure(folder)
    image = fresh_run(driver)
    (file,) = folder.iterdir()
    inode = file.stat().st_ino
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]
    assert fresh_run(driver) == image and file.stat().st_ino == inode
    assert fresh_run(driver, 80) != image and len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-100], lambda b: b.replace(b"\x7fELF", b"\x7fELG")],
    ids=["empty", "truncated", "altered"],
)
def test_damaged_cache_file_is_replaced(driver, tmp_path, damage):
    configure(tmp_path)
    image = fresh_run(driver)
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert fresh_run(driver) == image and file.read_bytes() == whole


def test_cache_folder_that_others_can_write_is_not_used(driver, tmp_path):
    tmp_path.chmod(0o777)
    configure(tmp_path)
    fresh_run(driver)
    assert not list(tmp_path.iterdir())


def test_cache_folder_that_cannot_be_made_does_no_harm(driver, tmp_path):
    image = fresh_run(driver)
    (tmp_path / "file").touch()
    configure(tmp_path / "file" / "cache")
    assert fresh_run(driver) == image


def test_full_disk_leaves_no_file(driver, tmp_path):
    configure(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        fresh_run(driver)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_cache_evicts_its_own_stalest_files(driver, tmp_path):
    for time, name in enumerate(["notes", "kernel-old", "kernel-new"]):
        with (tmp_path / name).open("wb") as file:
            file.truncate(150 << 20)
        os.utime(tmp_path / name, (time, time))
    configure(tmp_path)
    fresh_run(driver)
    names = {path.name for path in tmp_path.iterdir()}
    assert len(names) == 3 and names > {"notes", "kernel-new"}


def test_concurrent_writers_leave_one_whole_file(driver, tmp_path):
    def run(_):
        driver.new_gpu()
        driver.call(SHORT)

    configure(tmp_path)
    other = multiprocessing.get_context("fork").Process(target=run, args=[0])
    other.start()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    other.join()
    assert other.exitcode == 0
    (image,) = {launch["image"] for launch in named(driver.log(), "launch")}
    (file,) = tmp_path.iterdir()
    inode = file.stat().st_ino
    assert fresh_run(driver) == image and file.stat().st_ino == inode


def test_a_kernel_compiled_ahead_is_not_compiled_again(driver, tmp_path):
    configure(tmp_path)
    _native.cuda_compile_ahead(SHORT.program)
    (file,) = tmp_path.iterdir()
    inode = file.stat().st_ino
    assert not named(driver.log(), "cuModuleLoadData")
    fresh_run(driver)
    assert [path.stat().st_ino for path in tmp_path.iterdir()] == [inode]


def lowered_for_cuda(function, *shape):
    traced = jax.jit(function).trace(jax.ShapeDtypeStruct(shape, "float32"))
    return traced.lower(lowering_platforms=("cuda",))


def every_operation(a):
    def both_modes(a):
        return *mq.qr(a), mq.qr(a[:, 1:], "r")

    factors, pull_back = jax.vjp(both_modes, a)
    h, tau = mq.qr(a, "raw")
    products = [mq.ormqr(h.mT, tau, a[..., :1], transpose=x) for x in (False, True)]
    solutions = mq.lstsq(a, a[..., 0]), mq.lstsq(a.mT, a[:, 0])
    return pull_back(factors), jax.jvp(both_modes, (a,), (a,)), products, solutions


def test_lowering_compiles_the_kernels_that_the_handlers_load(driver, tmp_path, monkeypatch):
    calls, lowering = [], jax.ffi.ffi_lowering

    def recording(target, **options):
        def rule(ctx, *operands, **attributes):
            shapes = [[x.shape for x in avals] for avals in (ctx.avals_in, ctx.avals_out)]
            calls.append((target, "initialize", "float32", *shapes, attributes))
            return lowering(target, **options)(ctx, *operands, **attributes)

        return rule

    configure(tmp_path)
    monkeypatch.setattr(jax.ffi, "ffi_lowering", recording)
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(_lowering, "_COMPILERS", pool)
        lowered_for_cuda(every_operation, 1 << 20, 3, 2)
    ahead = set(tmp_path.iterdir())
    for call in calls:
        driver.send(*call)
    assert set(tmp_path.iterdir()) == ahead
    assert len(named(driver.log(), "cuModuleLoadData")) == len(ahead) == 11


def test_lowering_outlives_the_compilers(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(_lowering, "_COMPILERS", pool)
    assert "metalqr_" in lowered_for_cuda(mq.qr, 9, 70, 5).as_text()
