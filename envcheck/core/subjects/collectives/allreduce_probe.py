"""One rank of an all-reduce, or for NCCL all of them. It runs in the job's Python too, which may be 3.6.

Its argument is a JSON request, or a file that holds one. It names each step before it takes it, in lines of JSON.
Launchers close descriptors and cut their ranks' output in mid-line, so a rank appends to the file that the
request names, one write for each line. Across nodes there is no such file: a line then goes to stdout, after the
request's mark, and names the node. Each line says how many seconds had passed, which tells a slow run from a hang.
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

PERIOD = 256  # element i of rank r is (r + 1) * (i % PERIOD + 1), and every sum is exact in float32
NCCL_BYTES, NCCL_ROUNDS = 64 << 20, 5
NCCL_FLOAT32, NCCL_SUM, NCCL_ID_BYTES = 7, 0, 128
LINGER = 10  # seconds that a rank across nodes may take to leave, once it is done
HEARTBEAT_INTERVAL = 0.5  # seconds
# MPI_COMM_WORLD, MPI_FLOAT and MPI_SUM
MPICH_HANDLES = (0x44000000, 0x4C00040A, 0x58000003)
STANDARD_HANDLES = (0x101, 0x210, 0x21)
OPEN_MPI_HANDLES = ("ompi_mpi_comm_world", "ompi_mpi_float", "ompi_mpi_op_sum")

ctypes: Any = None  # imported only where it is needed: a Python can be built without it


class Unable(Exception):
    """The test cannot be made, which says nothing of the library."""


class NoGpu(Exception):
    pass


class Refused(Exception):
    """A call returned an error."""


class Report:
    def __init__(self, path: str, mark: str, began: float) -> None:
        if mark:
            self.out = os.dup(1)
        else:
            self.out = (
                os.open(path, os.O_WRONLY | os.O_APPEND)
                if path
                else int(os.environ.pop("ENVCHECK_ANSWER_FD"))
            )
        self.name, self.mark = os.urandom(8).hex(), mark
        self.node = (os.environ.get("SLURMD_NODENAME") or socket.gethostname()) if mark else ""
        self.began = self.last_said = began

    def say(self, **fields: object) -> None:
        self.last_said = time.monotonic()
        fields["elapsed"] = round(self.last_said - self.began, 2)
        os.write(
            self.out,
            (
                self.mark + json.dumps({"id": self.name, "node": self.node, **fields}) + "\n"
            ).encode(),
        )
        if self.mark and fields.get("step") == "done":
            signal.alarm(LINGER)


class Heartbeat:
    """A finder that finds nothing, and reports while the number of modules grows."""

    def __init__(self, report: Report) -> None:
        self.report, self.modules = report, 0

    def find_spec(self, *_: object) -> None:
        if (
            len(sys.modules) > self.modules
            and time.monotonic() - self.report.last_said >= HEARTBEAT_INTERVAL
        ):
            self.modules = len(sys.modules)
            self.report.say()


def own_rank(request: "dict[str, Any]", report: Report) -> int:
    """Where no launcher gives one."""
    if "order" in request:
        return int(request["order"].index(report.node))
    return int(request["rank"] if "rank" in request else os.environ["RANK"])


def fork_ranks(count: int, report: Report) -> None:
    """Returns in each rank. This process stays, to end the run as soon as one of them ends."""
    for rank in range(count):
        if os.fork() == 0:
            os.environ["RANK"] = str(rank)
            report.name += "+" * rank
            return
    os.wait()
    os._exit(1)


def pattern(factor: float, size: int = 4 * PERIOD) -> bytes:
    return array.array("f", [factor * (index + 1) for index in range(PERIOD)]).tobytes() * (
        size // (4 * PERIOD)
    )


def outcome(data: bytes) -> "dict[str, Any]":
    first = array.array("f", data[:4])[0]
    if not math.isfinite(first):
        return {"sum": 0.0, "uniform": False}
    return {"sum": first, "uniform": data == pattern(first, len(data))}


def load(request: "dict[str, Any]", report: Report) -> Any:
    """What it needs comes first and by path, since the job may find that through the RPATH of another file."""
    global ctypes
    try:
        ctypes = importlib.import_module("ctypes")
    except ImportError:
        raise Unable(f"{sys.executable} has no ctypes") from None
    report.say(step="dlopen")
    # A launcher may put its own libraries first on its ranks' search path, and then the job loads those.
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if "soname" in request else ():
        path = os.path.join(folder, request["soname"])
        if folder and os.path.exists(path):
            if folder in request["searched"]:
                break
            return ctypes.CDLL(path, os.RTLD_GLOBAL)
    for name, path in request["needs"]:
        for attempt, mode in ((name, os.RTLD_NOLOAD), (path, os.RTLD_GLOBAL)):
            try:
                ctypes.CDLL(attempt, mode)
                break
            except OSError:
                continue
    return ctypes.CDLL(request["library"], os.RTLD_GLOBAL)


class Gpus:
    """Device memory, through CUDA's driver or HIP's runtime."""

    def __init__(self, stack: str, runtime: str) -> None:
        self.cuda = stack == "cuda"
        self.contexts: dict[int, Any] = {}
        count = ctypes.c_int()
        try:
            self.library = ctypes.CDLL(runtime)
            self.call("cuInit", "hipInit", 0)
            self.call("cuDeviceGetCount", "hipGetDeviceCount", ctypes.byref(count))
        except (OSError, Unable) as error:
            raise NoGpu(str(error)) from None
        self.count = count.value
        if self.count < 1:
            raise NoGpu("the driver shows no GPU")

    def call(self, cuda: str, hip: str, *arguments: object, error: type = Unable) -> None:
        name = cuda if self.cuda else hip
        if not hasattr(self.library, name):
            raise Unable(f"the GPU's runtime has no {name}")
        code = getattr(self.library, name)(*arguments)
        if code:
            raise error(f"{name} returned {code}")

    def use(self, index: int) -> None:
        if self.cuda and index not in self.contexts:
            device, self.contexts[index] = ctypes.c_int(), ctypes.c_void_p()
            self.call("cuDeviceGet", "", ctypes.byref(device), index)
            self.call("cuDevicePrimaryCtxRetain", "", ctypes.byref(self.contexts[index]), device)
        self.call("cuCtxSetCurrent", "hipSetDevice", self.contexts.get(index, index))

    def put(self, data: bytes) -> Any:
        pointer, size = ctypes.c_void_p(), ctypes.c_size_t(len(data))
        self.call("cuMemAlloc_v2", "hipMalloc", ctypes.byref(pointer), size)
        self.call("cuMemcpyHtoD_v2", "hipMemcpyHtoD", pointer, data, size)
        self.wait(Unable)
        return pointer

    def get(self, pointer: Any, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self.call(
            "cuMemcpyDtoH_v2", "hipMemcpyDtoH", data, pointer, ctypes.c_size_t(size), error=Refused
        )
        return bytes(data.raw)

    def wait(self, error: type = Refused) -> None:
        self.call("cuCtxSynchronize", "hipDeviceSynchronize", error=error)


def mpi_handles(library: Any, abi: str) -> "list[Any]":
    if abi == "openmpi":
        return [ctypes.byref(ctypes.c_char.in_dll(library, name)) for name in OPEN_MPI_HANDLES]
    if abi == "standard":
        return [ctypes.c_void_p(value) for value in STANDARD_HANDLES]
    return [ctypes.c_int(value) for value in MPICH_HANDLES]


def mpi(request: "dict[str, Any]", report: Report) -> None:
    library = load(request, report)
    world, datatype, operation = mpi_handles(library, request["abi"])

    def call(name: str, *arguments: object, step: str = "") -> None:
        report.say(step=step or name)
        code = getattr(library, name)(*arguments)
        if code:
            raise Refused(f"{name} returned {code}")

    # Some MPIs bind to the GPU that is current in MPI_Init, before the rank is known.
    gpus = Gpus(request["stack"], request["runtime"]) if request.get("stack") else None
    if gpus:
        local = (
            os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") or os.environ.get("MPI_LOCALRANKID") or "0"
        )
        gpus.use(int(local) % gpus.count)
    rank, size, received = (
        ctypes.c_int(-1),
        ctypes.c_int(-1),
        ctypes.create_string_buffer(4 * PERIOD),
    )
    call("MPI_Init", None, None)
    call("MPI_Comm_rank", world, ctypes.byref(rank))
    call("MPI_Comm_size", world, ctypes.byref(size))
    report.say(rank=rank.value, size=size.value)
    sent = pattern(rank.value + 1)
    call("MPI_Allreduce", sent, received, PERIOD, datatype, operation, world)
    data = received.raw
    if gpus:
        buffers = gpus.put(sent), gpus.put(bytes(len(sent)))
        call(
            "MPI_Allreduce",
            *buffers,
            PERIOD,
            datatype,
            operation,
            world,
            step="MPI_Allreduce on GPU buffers",
        )
        gpus.wait()
        data = gpus.get(buffers[1], len(sent))
    report.say(step="done", **outcome(data))
    library.MPI_Finalize()


def call_nccl(library: Any, name: str, *arguments: object) -> None:
    code = getattr(library, name)(*arguments)
    if code:
        describe = getattr(library, "ncclGetErrorString", None)
        if describe is not None:
            describe.restype = ctypes.c_char_p
        text = describe(code) if describe is not None else None
        raise Refused(
            f"{name} returned {code}" + (f": {text.decode('utf-8', 'replace')}" if text else "")
        )


class Nccl:
    """One rank for each GPU."""

    def __init__(self, library: Any, gpus: Gpus, report: Report) -> None:
        self.library, self.gpus, self.report = library, gpus, report
        self.buffers = []
        for index in range(gpus.count):
            gpus.use(index)
            self.buffers.append(
                (gpus.put(pattern(index + 1, NCCL_BYTES)), gpus.put(bytes(NCCL_BYTES)))
            )
        handles = (ctypes.c_void_p * gpus.count)()
        report.say(step="ncclCommInitAll")
        self.call(
            "ncclCommInitAll", handles, gpus.count, (ctypes.c_int * gpus.count)(*range(gpus.count))
        )
        self.comms = [ctypes.c_void_p(handle) for handle in handles]

    def call(self, name: str, *arguments: object) -> None:
        call_nccl(self.library, name, *arguments)

    def reduce(self, rounds: int) -> float:
        """Seconds for each round."""
        started, count = time.perf_counter(), ctypes.c_size_t(NCCL_BYTES // 4)
        for _ in range(rounds):
            self.call("ncclGroupStart")
            for index, comm in enumerate(self.comms):
                self.gpus.use(index)
                self.call(
                    "ncclAllReduce", *self.buffers[index], count, NCCL_FLOAT32, NCCL_SUM, comm, None
                )
            self.call("ncclGroupEnd")
        for index in range(len(self.comms)):
            self.gpus.use(index)
            self.gpus.wait()
        return (time.perf_counter() - started) / rounds

    def result(self, index: int) -> "dict[str, Any]":
        rank, size = ctypes.c_int(-1), ctypes.c_int(-1)
        self.call("ncclCommUserRank", self.comms[index], ctypes.byref(rank))
        self.call("ncclCommCount", self.comms[index], ctypes.byref(size))
        self.gpus.use(index)
        return {
            "rank": rank.value,
            "size": size.value,
            **outcome(self.gpus.get(self.buffers[index][1], NCCL_BYTES)),
        }


def nccl(request: "dict[str, Any]", report: Report) -> None:
    library = load(request, report)
    gpus = Gpus(request["stack"], request["runtime"])
    if "master" in request:
        return nccl_across(request, report, library, gpus)
    report.say(step="the allocation of buffers", gpus=gpus.count)
    ranks = Nccl(library, gpus, report)
    report.say(step="ncclAllReduce")
    ranks.reduce(1)  # it connects at first use
    if gpus.count > 1:
        report.say(
            bandwidth=NCCL_BYTES
            / ranks.reduce(NCCL_ROUNDS)
            / 1e9
            * 2
            * (gpus.count - 1)
            / gpus.count
        )
    for index, result in enumerate([ranks.result(index) for index in range(gpus.count)]):
        report.say(id=f"gpu{index}" if index else report.name, step="done", **result)
    ctypes.CDLL(None).fflush(None)  # its log
    os._exit(0)


def hand_round(request: "dict[str, Any]", data: bytes) -> bytes:
    """Rank 0 has the data, and serves it to each other rank."""
    place = request["master"], request["port"]
    if data:
        with socket.socket(socket.getaddrinfo(*place)[0][0]) as server:
            server.bind(("", place[1]))
            server.listen(request["ranks"])
            for _ in range(request["ranks"] - 1):
                with server.accept()[0] as peer:
                    peer.sendall(data)
    while not data:
        try:
            with socket.create_connection(place) as peer:
                data = peer.recv(NCCL_ID_BYTES, socket.MSG_WAITALL)
        except ConnectionRefusedError:  # rank 0 is not there yet
            time.sleep(0.2)
    return data


def nccl_across(request: "dict[str, Any]", report: Report, library: Any, gpus: Gpus) -> None:
    """One rank for each node, on its first GPU."""
    identity = type(
        "Id", (ctypes.Structure,), {"_fields_": [("internal", ctypes.c_ubyte * NCCL_ID_BYTES)]}
    )()
    own, comm, rank, size = (
        own_rank(request, report),
        ctypes.c_void_p(),
        ctypes.c_int(-1),
        ctypes.c_int(-1),
    )
    gpus.use(0)
    buffers = gpus.put(pattern(own + 1, NCCL_BYTES)), gpus.put(bytes(NCCL_BYTES))
    report.say(step=f"the meeting at {request['master']}, port {request['port']}")
    if own == 0:
        call_nccl(library, "ncclGetUniqueId", ctypes.byref(identity))
    identity = type(identity).from_buffer_copy(
        hand_round(request, bytes(identity) if own == 0 else b"")
    )
    report.say(step="ncclCommInitRank")
    call_nccl(library, "ncclCommInitRank", ctypes.byref(comm), request["ranks"], identity, own)
    call_nccl(library, "ncclCommUserRank", comm, ctypes.byref(rank))
    call_nccl(library, "ncclCommCount", comm, ctypes.byref(size))
    report.say(step="ncclAllReduce", rank=rank.value, size=size.value)
    for is_last in (
        False,
        True,
    ):  # the second keeps each rank there until all have the first's result
        count = ctypes.c_size_t(1 if is_last else NCCL_BYTES // 4)
        call_nccl(library, "ncclAllReduce", *buffers, count, NCCL_FLOAT32, NCCL_SUM, comm, None)
        gpus.wait()
        if not is_last:
            ctypes.CDLL(None).fflush(None)  # its log
            report.say(step="done", **outcome(gpus.get(buffers[1], NCCL_BYTES)))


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
        return own_rank(self.request, self.report)

    def values(self, rank: int) -> "list[float]":
        return array.array("f", pattern(rank + 1)).tolist()

    def finish(self, result: "list[float]") -> None:
        self.report.say(step="done", **outcome(array.array("f", result).tobytes()))


def in_framework(request: "dict[str, Any]", report: Report) -> None:
    """Run the code that came with the request."""
    definitions: Any = {"Any": Any, "Rank": Rank, "importlib": importlib, "time": time}
    exec(request["code"], definitions)
    definitions["run_rank"](Rank(request, report))


def hello(request: "dict[str, Any]", report: Report) -> None:
    """Shows only that the launcher gets here."""
    report.say(step="started")
    time.sleep(1)  # Hydra dies if it passes on an end of input to ranks that have left


def apply_variables(paths: "list[str]") -> None:
    """Set the variables that were kept from the launcher. One of the paths is this node's file."""
    for path in paths:
        if os.path.exists(path) and os.lstat(path).st_uid == os.geteuid():
            with open(path) as file:
                os.environ.update(json.load(file))
            return
    if paths:
        raise Unable("the launcher's login does not see the file that holds the values of --env")


def main() -> None:
    text = sys.argv.pop()
    if not text.startswith("{"):
        with open(text) as file:
            text = file.read()
    request = json.loads(text)
    report = Report(
        request.get("report", ""), request.get("mark", ""), request.get("began", time.monotonic())
    )
    sys.meta_path.insert(0, Heartbeat(report))
    signal.alarm(request.get("seconds", 0))  # on another node, nothing else may be left to end it
    if not sys.flags.isolated:
        sys.path[0] = ""  # as for the job's own imports
    try:
        apply_variables(request.get("variable_files", []))
        run = {"mpi": mpi, "nccl": nccl, "hello": hello}.get(request["kind"], in_framework)
        run(request, report)
    except Unable as error:
        report.say(ended="skipped", detail=str(error))
    except NoGpu as error:
        report.say(ended="no-gpu", detail=str(error))
    except Exception as error:
        report.say(
            error=(
                str(error) if isinstance(error, Refused) else f"{type(error).__name__}: {error}"
            )[:1000]
        )
    else:
        os._exit(0)
    os._exit(1)


if __name__ == "__main__":
    main()
