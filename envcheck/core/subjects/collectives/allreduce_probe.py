"""One rank of an all-reduce, or for NCCL on one machine all of the ranks.

This script is sent as text, so it must be one file. It also runs in the job's Python, which may be
3.6. Its argument is a JSON request, or a file that holds one.

It reports each step before it takes it, in lines of JSON. Launchers close descriptors and cut their
ranks' output in mid-line, so a rank appends to the file that the request names, with one write for
each line. Across nodes there is no such file: a line then goes to stdout, after the request's mark,
and names the node. Each line says how many seconds had passed, which tells a slow run from a hang.
"""

import array
import importlib
import json
import math
import os
import signal
import socket
import sys
import time
from typing import Any

# Element i of rank r is (r + 1) * (i % PERIOD + 1), so that every sum is exact in float32.
PERIOD = 256
FLOAT_BYTES = 4
PERIOD_BYTES = PERIOD * FLOAT_BYTES

EXIT_TIMEOUT = 10  # seconds that a rank across nodes may take to exit, once it is done
HEARTBEAT_INTERVAL = 0.5  # seconds
CONNECT_INTERVAL = 0.2  # seconds between attempts to reach rank 0
MAX_ERROR_LENGTH = 1000

NCCL_BUFFER_BYTES = 64 << 20
NCCL_TIMED_ROUNDS = 5
# From nccl.h
NCCL_FLOAT32 = 7
NCCL_SUM = 0
NCCL_ID_BYTES = 128

# MPI_COMM_WORLD, MPI_FLOAT and MPI_SUM, in each ABI
MPICH_HANDLES = (0x44000000, 0x4C00040A, 0x58000003)
STANDARD_HANDLES = (0x101, 0x210, 0x21)
OPEN_MPI_HANDLES = ("ompi_mpi_comm_world", "ompi_mpi_float", "ompi_mpi_op_sum")

ctypes: Any = None  # `load_library` imports it, because a Python can be built without it


class Unable(Exception):
    """The test cannot be run here, which says nothing about the library."""


class NoGpu(Exception):
    """The driver does not start, or shows no GPU."""


class CallFailed(Exception):
    """A call of the library under test returned an error."""


class Report:
    """Writes this process's lines of JSON to wherever the request wants them."""

    def __init__(self, request: "dict[str, Any]") -> None:
        self.began = request.get("began", time.monotonic())
        self.last_write = self.began
        self.mark = request.get("mark", "")
        self.process_id = os.urandom(8).hex()
        self.node = ""

        if self.mark:
            self.descriptor = os.dup(1)
            self.node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        elif request.get("report"):
            self.descriptor = os.open(request["report"], os.O_WRONLY | os.O_APPEND)
        else:
            self.descriptor = int(os.environ.pop("ENVCHECK_ANSWER_FD"))

    def say(self, **fields: object) -> None:
        self.last_write = time.monotonic()
        fields["elapsed"] = round(self.last_write - self.began, 2)

        line = json.dumps({"id": self.process_id, "node": self.node, **fields})
        os.write(self.descriptor, f"{self.mark}{line}\n".encode())

        if self.mark and fields.get("step") == "done":
            signal.alarm(EXIT_TIMEOUT)


class Heartbeat:
    """An import finder that finds nothing, and reports while the number of modules grows."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.module_count = 0

    def find_spec(self, *_: object) -> None:
        if len(sys.modules) <= self.module_count:
            return

        if time.monotonic() - self.report.last_write >= HEARTBEAT_INTERVAL:
            self.module_count = len(sys.modules)
            self.report.say()


def find_rank(request: "dict[str, Any]", report: Report) -> int:
    """Return this process's rank, where no launcher assigns one."""
    if "order" in request:
        return int(request["order"].index(report.node))
    if "rank" in request:
        return int(request["rank"])
    return int(os.environ["RANK"])


def make_pattern(factor: float, size: int = PERIOD_BYTES) -> bytes:
    """Return `size` bytes of floats: 1 to PERIOD, times `factor`, over and over."""
    period = array.array("f", [factor * (index + 1) for index in range(PERIOD)])
    return period.tobytes() * (size // PERIOD_BYTES)


def summarize_result(data: bytes) -> "dict[str, Any]":
    """Return the first element of a result, and whether the other elements agree with it."""
    first = array.array("f", data[:FLOAT_BYTES])[0]
    if not math.isfinite(first):
        return {"sum": 0.0, "uniform": False}
    return {"sum": first, "uniform": data == make_pattern(first, len(data))}


def load_library(request: "dict[str, Any]", report: Report) -> Any:
    """Load the MPI or NCCL library that the job would load."""
    global ctypes
    try:
        ctypes = importlib.import_module("ctypes")
    except ImportError:
        raise Unable(f"{sys.executable} has no ctypes") from None

    report.say(step="dlopen")
    launchers_copy = find_launchers_copy(request)
    if launchers_copy:
        return ctypes.CDLL(launchers_copy, os.RTLD_GLOBAL)

    # Its dependencies come first and by path: the job may find them by the RPATH of another file.
    for soname, path in request["needs"]:
        if not try_dlopen(soname, os.RTLD_NOLOAD):
            try_dlopen(path, os.RTLD_GLOBAL)
    return ctypes.CDLL(request["library"], os.RTLD_GLOBAL)


def find_launchers_copy(request: "dict[str, Any]") -> str:
    """Return the copy of the library that the launcher put first on the search path, if any."""
    if "soname" not in request:
        return ""

    for directory in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        path = os.path.join(directory, request["soname"])
        if directory and os.path.exists(path):
            return "" if directory in request["searched"] else path
    return ""


def try_dlopen(name: str, mode: int) -> bool:
    try:
        ctypes.CDLL(name, mode)
    except OSError:
        return False
    return True


class Gpus:
    """Device memory, through CUDA's driver or HIP's runtime."""

    def __init__(self, stack: str, runtime: str) -> None:
        self.is_cuda = stack == "cuda"
        self.contexts: dict[int, Any] = {}  # of CUDA, by the GPU's index

        count = ctypes.c_int()
        try:
            self.library = ctypes.CDLL(runtime)
            self.call(("cuInit", "hipInit"), 0)
            self.call(("cuDeviceGetCount", "hipGetDeviceCount"), ctypes.byref(count))
        except (OSError, Unable) as error:
            raise NoGpu(str(error)) from None

        self.count = count.value
        if self.count < 1:
            raise NoGpu("the driver shows no GPU")

    def call(self, names: "tuple[str, str]", *arguments: object, raises: type = Unable) -> None:
        """Call a function, given its names in CUDA and in HIP."""
        cuda_name, hip_name = names
        name = cuda_name if self.is_cuda else hip_name
        if not hasattr(self.library, name):
            raise Unable(f"the GPU's runtime has no {name}")

        code = getattr(self.library, name)(*arguments)
        if code:
            raise raises(f"{name} returned {code}")

    def select(self, index: int) -> None:
        """Make a GPU the current one."""
        if self.is_cuda and index not in self.contexts:
            device = ctypes.c_int()
            context = ctypes.c_void_p()
            self.call(("cuDeviceGet", ""), ctypes.byref(device), index)
            self.call(("cuDevicePrimaryCtxRetain", ""), ctypes.byref(context), device)
            self.contexts[index] = context

        self.call(("cuCtxSetCurrent", "hipSetDevice"), self.contexts.get(index, index))

    def make_buffers(self, data: bytes) -> "tuple[Any, Any]":
        """Return a send buffer that holds `data`, and a receive buffer of zeros."""
        return self.upload(data), self.upload(bytes(len(data)))

    def upload(self, data: bytes) -> Any:
        pointer = ctypes.c_void_p()
        size = ctypes.c_size_t(len(data))

        self.call(("cuMemAlloc_v2", "hipMalloc"), ctypes.byref(pointer), size)
        self.call(("cuMemcpyHtoD_v2", "hipMemcpyHtoD"), pointer, data, size)
        self.synchronize(raises=Unable)
        return pointer

    def download(self, pointer: Any, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        names = ("cuMemcpyDtoH_v2", "hipMemcpyDtoH")
        self.call(names, data, pointer, ctypes.c_size_t(size), raises=CallFailed)
        return bytes(data.raw)

    def synchronize(self, raises: type = CallFailed) -> None:
        self.call(("cuCtxSynchronize", "hipDeviceSynchronize"), raises=raises)


class Mpi:
    """An MPI library, each of whose calls is reported as a step."""

    def __init__(self, library: Any, abi: str, report: Report) -> None:
        self.library = library
        self.report = report

        if abi == "openmpi":
            symbols = [ctypes.c_char.in_dll(library, name) for name in OPEN_MPI_HANDLES]
            handles = map(ctypes.byref, symbols)
        elif abi == "standard":
            handles = map(ctypes.c_void_p, STANDARD_HANDLES)
        else:
            handles = map(ctypes.c_int, MPICH_HANDLES)
        self.world, self.datatype, self.operation = handles

    def call(self, name: str, *arguments: object, step: str = "") -> None:
        self.report.say(step=step or name)
        code = getattr(self.library, name)(*arguments)
        if code:
            raise CallFailed(f"{name} returned {code}")

    def query_world(self, name: str) -> int:
        value = ctypes.c_int(-1)
        self.call(name, self.world, ctypes.byref(value))
        return int(value.value)

    def all_reduce(self, send: Any, receive: Any, step: str = "") -> None:
        arguments = (send, receive, PERIOD, self.datatype, self.operation, self.world)
        self.call("MPI_Allreduce", *arguments, step=step)


def run_mpi(request: "dict[str, Any]", report: Report) -> None:
    """Run one MPI rank on host buffers, and then on GPU buffers if the request names a stack."""
    mpi = Mpi(load_library(request, report), request["abi"], report)

    # Some MPIs bind to the GPU that is current in MPI_Init, before the rank is known.
    gpus = None
    if request.get("stack"):
        gpus = Gpus(request["stack"], request["runtime"])
        env = os.environ
        local_rank = env.get("OMPI_COMM_WORLD_LOCAL_RANK") or env.get("MPI_LOCALRANKID") or "0"
        gpus.select(int(local_rank) % gpus.count)

    mpi.call("MPI_Init", None, None)
    rank = mpi.query_world("MPI_Comm_rank")
    size = mpi.query_world("MPI_Comm_size")
    report.say(rank=rank, size=size)

    values = make_pattern(rank + 1)
    received = ctypes.create_string_buffer(PERIOD_BYTES)
    mpi.all_reduce(values, received)
    result = received.raw

    if gpus:
        send, receive = gpus.make_buffers(values)
        mpi.all_reduce(send, receive, step="MPI_Allreduce on GPU buffers")
        gpus.synchronize()
        result = gpus.download(receive, len(values))

    report.say(step="done", **summarize_result(result))
    mpi.library.MPI_Finalize()


class Nccl:
    """An NCCL or RCCL library."""

    def __init__(self, library: Any) -> None:
        self.library = library

    def call(self, name: str, *arguments: object) -> None:
        code = getattr(self.library, name)(*arguments)
        if not code:
            return

        message = f"{name} returned {code}"
        describe = getattr(self.library, "ncclGetErrorString", None)
        if describe is not None:
            describe.restype = ctypes.c_char_p
            description = describe(code)
            if description:
                message += ": " + description.decode("utf-8", "replace")
        raise CallFailed(message)

    def query_communicator(self, communicator: Any) -> "dict[str, int]":
        """Return the rank of a communicator and the size of its world."""
        rank = ctypes.c_int(-1)
        size = ctypes.c_int(-1)
        self.call("ncclCommUserRank", communicator, ctypes.byref(rank))
        self.call("ncclCommCount", communicator, ctypes.byref(size))
        return {"rank": rank.value, "size": size.value}

    def all_reduce(self, communicator: Any, buffers: "tuple[Any, Any]", size: int) -> None:
        """Start the sum of the first `size` bytes of a send buffer into a receive buffer."""
        count = ctypes.c_size_t(size // FLOAT_BYTES)
        default_stream = None
        arguments = (*buffers, count, NCCL_FLOAT32, NCCL_SUM, communicator, default_stream)
        self.call("ncclAllReduce", *arguments)

    def flush_log(self) -> None:
        ctypes.CDLL(None).fflush(None)


class LocalNcclRanks:
    """One NCCL rank for each GPU, all in this process."""

    def __init__(self, nccl: Nccl, gpus: Gpus, report: Report) -> None:
        self.nccl = nccl
        self.gpus = gpus

        self.buffers = []
        for index in range(gpus.count):
            gpus.select(index)
            self.buffers.append(gpus.make_buffers(make_pattern(index + 1, NCCL_BUFFER_BYTES)))

        handles = (ctypes.c_void_p * gpus.count)()
        devices = (ctypes.c_int * gpus.count)(*range(gpus.count))
        report.say(step="ncclCommInitAll")
        nccl.call("ncclCommInitAll", handles, gpus.count, devices)
        self.communicators = [ctypes.c_void_p(handle) for handle in handles]

    def all_reduce(self, rounds: int) -> float:
        """Run some rounds of the all-reduce, and return the seconds that one took on average."""
        started = time.perf_counter()

        for _ in range(rounds):
            self.nccl.call("ncclGroupStart")
            for index, communicator in enumerate(self.communicators):
                self.gpus.select(index)
                self.nccl.all_reduce(communicator, self.buffers[index], NCCL_BUFFER_BYTES)
            self.nccl.call("ncclGroupEnd")

        for index in range(self.gpus.count):
            self.gpus.select(index)
            self.gpus.synchronize()

        return (time.perf_counter() - started) / rounds

    def read_result(self, index: int) -> "dict[str, Any]":
        world = self.nccl.query_communicator(self.communicators[index])

        _, receive = self.buffers[index]
        self.gpus.select(index)
        result = self.gpus.download(receive, NCCL_BUFFER_BYTES)
        return {**world, **summarize_result(result)}


def run_nccl(request: "dict[str, Any]", report: Report) -> None:
    nccl = Nccl(load_library(request, report))
    gpus = Gpus(request["stack"], request["runtime"])

    if "master" in request:
        run_nccl_across_nodes(request, report, nccl, gpus)
    else:
        run_nccl_locally(report, nccl, gpus)


def run_nccl_locally(report: Report, nccl: Nccl, gpus: Gpus) -> None:
    """Run one rank for each GPU, and measure the bus bandwidth if there are several."""
    report.say(step="the allocation of buffers", gpus=gpus.count)
    ranks = LocalNcclRanks(nccl, gpus, report)

    report.say(step="ncclAllReduce")
    ranks.all_reduce(rounds=1)  # not timed, because NCCL connects at first use
    if gpus.count > 1:
        seconds = ranks.all_reduce(rounds=NCCL_TIMED_ROUNDS)
        algorithm_bandwidth = NCCL_BUFFER_BYTES / seconds / 1e9
        report.say(bandwidth=algorithm_bandwidth * 2 * (gpus.count - 1) / gpus.count)

    # Each GPU after the first reports as if it were a process of its own.
    results = [ranks.read_result(index) for index in range(gpus.count)]
    for index, result in enumerate(results):
        report.say(id=f"gpu{index}" if index else report.process_id, step="done", **result)

    nccl.flush_log()
    os._exit(0)


def run_nccl_across_nodes(
    request: "dict[str, Any]", report: Report, nccl: Nccl, gpus: Gpus
) -> None:
    """Run this node's one rank, on its first GPU."""
    rank = find_rank(request, report)
    gpus.select(0)
    buffers = gpus.make_buffers(make_pattern(rank + 1, NCCL_BUFFER_BYTES))

    report.say(step=f"the meeting at {request['master']}, port {request['port']}")
    unique_id = share_unique_id(request, nccl, rank)

    report.say(step="ncclCommInitRank")
    communicator = ctypes.c_void_p()
    arguments = (ctypes.byref(communicator), request["ranks"], unique_id, rank)
    nccl.call("ncclCommInitRank", *arguments)

    report.say(step="ncclAllReduce", **nccl.query_communicator(communicator))
    nccl.all_reduce(communicator, buffers, NCCL_BUFFER_BYTES)
    gpus.synchronize()
    nccl.flush_log()

    _, receive = buffers
    result = gpus.download(receive, NCCL_BUFFER_BYTES)
    report.say(step="done", **summarize_result(result))

    # A second all-reduce keeps each rank here until all have the result of the first.
    nccl.all_reduce(communicator, buffers, FLOAT_BYTES)
    gpus.synchronize()


def share_unique_id(request: "dict[str, Any]", nccl: Nccl, rank: int) -> Any:
    """Return the ncclUniqueId, which rank 0 makes and serves to each other rank."""

    class UniqueId(ctypes.Structure):  # type: ignore[misc]
        _fields_ = (("internal", ctypes.c_ubyte * NCCL_ID_BYTES),)

    if rank != 0:
        return UniqueId.from_buffer_copy(fetch_unique_id(request["master"], request["port"]))

    unique_id = UniqueId()
    nccl.call("ncclGetUniqueId", ctypes.byref(unique_id))
    serve_unique_id(request, bytes(unique_id))
    return unique_id


def serve_unique_id(request: "dict[str, Any]", data: bytes) -> None:
    address_family = socket.getaddrinfo(request["master"], request["port"])[0][0]

    with socket.socket(address_family) as server:
        server.bind(("", request["port"]))
        server.listen(request["ranks"])
        for _ in range(request["ranks"] - 1):
            with server.accept()[0] as peer:
                peer.sendall(data)


def fetch_unique_id(master: str, port: int) -> bytes:
    data = b""
    while not data:
        try:
            with socket.create_connection((master, port)) as peer:
                data = peer.recv(NCCL_ID_BYTES, socket.MSG_WAITALL)
        except ConnectionRefusedError:  # rank 0 is not there yet
            time.sleep(CONNECT_INTERVAL)
    return data


class Rank:
    """What a framework's `run_rank` is given. frameworks/protocols.py describes each method."""

    Unable = Unable
    NoGpu = NoGpu

    def __init__(self, request: "dict[str, Any]", report: Report) -> None:
        self.request = request
        self.report = report

    def say(self, **fields: object) -> None:
        self.report.say(**fields)

    def start(self) -> int:
        if self.request.get("fork"):
            fork_ranks(self.request["ranks"], self.report)
        return find_rank(self.request, self.report)

    def values(self, rank: int) -> "list[float]":
        return array.array("f", make_pattern(rank + 1)).tolist()

    def finish(self, result: "list[float]") -> None:
        self.report.say(step="done", **summarize_result(array.array("f", result).tobytes()))


def fork_ranks(count: int, report: Report) -> None:
    """Fork the ranks, and return in each. This process ends the run as soon as one of them ends."""
    for rank in range(count):
        if os.fork() == 0:
            os.environ["RANK"] = str(rank)
            report.process_id += "+" * rank  # rank 0 continues this process's report
            return

    os.wait()
    os._exit(1)


def run_framework(request: "dict[str, Any]", report: Report) -> None:
    """Run the framework's `run_rank`, whose code came with the request."""
    namespace: Any = {"Any": Any, "Rank": Rank, "importlib": importlib, "time": time}
    exec(request["code"], namespace)
    namespace["run_rank"](Rank(request, report))


def run_hello(request: "dict[str, Any]", report: Report) -> None:
    """Show only that the launcher can start a process here."""
    report.say(step="started")
    time.sleep(1)  # Hydra dies if it passes on an end of input to ranks that have exited


def apply_variables(paths: "list[str]") -> None:
    """Set the variables that were kept from the launcher. One of the paths is this node's file."""
    for path in paths:
        if os.path.exists(path) and os.lstat(path).st_uid == os.geteuid():
            with open(path) as file:
                os.environ.update(json.load(file))
            return

    if paths:
        raise Unable(
            "the launcher's login session cannot see the file that holds the values of --env"
        )


def read_request(argument: str) -> Any:
    if argument.startswith("{"):
        return json.loads(argument)
    with open(argument) as file:
        return json.load(file)


def main() -> None:
    request = read_request(sys.argv.pop())
    report = Report(request)

    sys.meta_path.insert(0, Heartbeat(report))
    signal.alarm(request.get("seconds", 0))  # on another node, nothing else may be left to end it
    if not sys.flags.isolated:
        sys.path[0] = ""  # as for the job's own imports

    runners = {"mpi": run_mpi, "nccl": run_nccl, "hello": run_hello}
    try:
        apply_variables(request.get("variable_files", []))
        run = runners.get(request["kind"], run_framework)
        run(request, report)
    except Unable as error:
        report.say(ended="skipped", detail=str(error))
    except NoGpu as error:
        report.say(ended="no-gpu", detail=str(error))
    except CallFailed as error:
        report.say(error=str(error)[:MAX_ERROR_LENGTH])
    except Exception as error:
        report.say(error=f"{type(error).__name__}: {error}"[:MAX_ERROR_LENGTH])
    else:
        os._exit(0)
    os._exit(1)


if __name__ == "__main__":
    main()
