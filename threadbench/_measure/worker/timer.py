"""Inside a worker: builds the workload, warms it up, and times it."""

from __future__ import annotations

import contextlib
import gc
import math
import random
import sys
from dataclasses import replace
from importlib import import_module
from statistics import median
from time import perf_counter, process_time

from threadbench._builtin import backends
from threadbench._errors import InputError
from threadbench._launch import inside
from threadbench._machine import memory, numa
from threadbench._machine.budget import allowed_cpus
from threadbench._machine.identity import Gpu
from threadbench._measure.messages import Launch, Measurement, Task, Turn
from threadbench._measure.verify import own_code, verified
from threadbench._measure.worker import usage
from threadbench._measure.worker.peers import InstancePeers, Peers, RankPeers
from threadbench._records.environment import loaded_pools
from threadbench._runtimes.pinning import start_on
from threadbench._runtimes.reading import PoolInfo, Reading
from threadbench._runtimes.thread_owners import idle_among
from threadbench._scopes import current
from threadbench._scopes.live import live
from threadbench._scopes.share import share
from threadbench._scopes.stack import own_stack
from threadbench._settings.catalogue import BESIDE_TORCH, KNOBS, read_back_also
from threadbench._settings.settings import Settings, values
from threadbench._settings.values import Params
from threadbench._workloads import device
from threadbench._workloads.build import build
from threadbench._workloads.function import Function
from threadbench._workloads.jobs import Job, JobInfo
from threadbench._workloads.signature import Signature, signature_of

_WARM_SECONDS = 0.1
_SHORTEST_SAMPLE = 2e-5  # the clock's own cost is under 1% of this
_SAMPLES_A_TURN = 10
_MOST_SETTLING_TURNS = 9  # left alone, glibc may not reuse its first seven large aligned blocks
_LONGEST_SETTLING = 8.0
_WORTH_COLLECTING = 16 << 20  # with torch loaded, a collection takes a tenth of a second
_MORE_BLOCKS = 1.1  # Python makes a full collection once a quarter of its objects are new
_SERIAL = 1.1  # CPUs in use, up to which work counts as having one thread
_SETTLED_BYTES_A_SECOND = 50e6  # faulting this much in takes a few percent of the time at most
_SETTLED_SHARE = 0.04  # of a turn, if one thread took all the faults
_PADDING_BITS = range(10, 17)  # up to the size from which malloc maps a block on its own


def _random_blocks() -> list[bytearray]:
    """Allocate blocks of random sizes, which shift the addresses of later allocations.

    Fresh processes of one side would otherwise lay their heaps out alike. A lucky alignment can be
    worth 20%, and would be taken for a difference between the sides.
    """
    rng = random.SystemRandom()
    return [bytearray(rng.randrange(1 << bits, 2 << bits)) for bits in _PADDING_BITS]


class FunctionTimer:
    """Builds, warms up and times one task at a time, inside a worker.

    Its public methods are the requests that a worker answers.
    """

    def __init__(self, wanted: Function, launch: Launch) -> None:
        startup = launch.startup
        member = launch.member
        if wanted.checkout:
            wanted.checkout.enter()
        inside.start(values(startup, "start-up"))
        if launch.preload and wanted.is_built_in:
            import_module("torch")
        self._peers = Peers()
        if member:
            self._share = share(member.beside, member.index)
            self._share.__enter__()  # for the life of the process
            numa.prefer_node_of(allowed_cpus())
            self._peers = (RankPeers if startup.ranks else InstancePeers)(member)
        self._startup = startup
        self._backend = launch.backend
        self._checkout = wanted.checkout
        self._own_pools: list[PoolInfo] = []  # the backend's
        self._open = contextlib.ExitStack()
        self._device = device.Device()
        self._readings: list[Reading] | None = None
        self._proof: tuple[int, list[Reading]] = 0, []  # the modules checked, and their readings
        self.select(wanted)
        self._loaded_bytes = self._collected_bytes = usage.resident()
        self._carried_bytes = 0
        self._collected_blocks = 0
        self._padding: list[bytearray] = []

    def select(self, wanted: Function) -> None:
        """Load another target of the same family in place of the current one."""
        self.release()
        self._built: tuple[object, dict[str, Job]] | None = None
        self._served: tuple[Job, Job] | None = None  # a job, and the same on the backend
        self._warmed: set[tuple[str, Settings]] = set()
        self._function = wanted.load()
        self._is_built_in = wanted.is_built_in
        self._signature = signature_of(self._function)

    def signature(self) -> Signature:
        return self._signature

    def jobs(self, params: Params) -> dict[str, JobInfo]:
        own = self._signature.offered
        # Winograd is this package's kernel, so a user's own `conv` is not expected to have it.
        knobs = {
            k: tuple(c for c in KNOBS[k].choices if c != "winograd") for k in own if k in KNOBS
        }
        infos = {name: job.info() for name, job in self._jobs(Task(params, "")).items()}
        return {
            name: replace(
                info,
                knobs=info.knobs | knobs,
                on_gpu=info.on_gpu or "device" in own,
                own_knobs=tuple(knobs),
                unused=BESIDE_TORCH if info.is_model and self._is_built_in else (),
            )
            for name, info in infos.items()
        }

    def pools(self) -> list[PoolInfo]:
        return [each for each in self._own_pools if each.knob != "inter_op"] or loaded_pools()

    def idle_pools(self) -> set[str]:
        """Return the names of the loaded pools that the calls so far have not used.

        Work in child processes cannot be seen from here, so once a child has run, the threads'
        activity is not used as evidence.
        """
        if self._own_pools:
            return set()
        working = None if usage.children().cpu_seconds else inside.working_pools()
        return idle_among(self.pools(), working) | set(inside.unused_pools())

    def inter_op(self) -> int | None:
        if self._own_pools:
            return next((each.threads for each in self._own_pools if each.knob == "inter_op"), None)
        return inside.stock_inter_op()

    def gpus(self) -> tuple[Gpu, ...]:
        return device.gpus()

    def _jobs(self, task: Task) -> dict[str, Job]:
        knobs = values(task.settings) | {"device": task.device}
        arguments = task.params | {k: knobs[k] for k in self._signature.offered if k in knobs}
        # Processes that the set-up starts keep the limits they were born with.
        key = arguments, task.settings if usage.children().resident else None
        if self._built is None or self._built[0] != key:
            self._built = self._served = None
            if usage.resident() > self._collected_bytes + _WORTH_COLLECTING:
                gc.collect()
                self._device.release()
                self._collected_bytes = usage.resident()
            self._carried_bytes = usage.resident() - self._loaded_bytes
            self._padding = _random_blocks()  # held, or the set-up would take their place
            built = build(self._function, arguments)
            self._built = (arguments, task.settings if usage.children().resident else None), built
        return self._built[1]

    def _prepare(self, task: Task) -> None:
        self.release()
        with live(task.settings):
            jobs = self._jobs(task)
        if task.job not in jobs:
            raise InputError(f"the workload has no phase {task.job} with these parameters")
        self._job = jobs[task.job]
        self._device = device.named(self._peers.device(task.device))
        if self._backend:
            if self._served is None or self._served[0] is not self._job:
                self._served = None
                with live(task.settings):
                    self._served = self._job, backends.job_on(self._backend, self._job)
            self._job = self._served[1]
        self._open.enter_context(live(task.settings))  # anew, in case the set-up changed a count
        passed = dict.fromkeys(name for name in self._signature.offered if name in KNOBS)
        self._open.enter_context(self._job.prepared(replace(task.settings, **passed), self._device))
        self._device.reset_peak()
        self._call_seconds = math.inf
        self._is_serial = False
        self._resident: list[int] = []  # as this task's calls go on
        self._task: Task | None = task

    def _warm_up(self, turn: Turn) -> None:
        # A GPU's first call also loads kernels, and its second may still allocate.
        calls = 1 if self._device.name == "cpu" else 3
        loops = 1
        started = perf_counter()
        peers = self._peers
        seconds = min(turn.seconds or 1, _WARM_SECONDS)
        while peers.in_step(calls > 0 or perf_counter() - started < seconds):
            before = perf_counter()
            self._job.warm(loops)
            self._call_seconds = max(1e-9, perf_counter() - before) / loops  # with any set-up
            loops = peers.in_step(max(1, min(2 * loops, int(0.01 / self._call_seconds))))
            calls -= 1

    def _collect_for_set_up(self) -> None:
        """Run the garbage collection that the set-up has made due, before timing starts.

        It would otherwise hit the same timed call in every process.
        """
        if sys.getallocatedblocks() > _MORE_BLOCKS * self._collected_blocks:
            gc.collect()
            self._collected_blocks = sys.getallocatedblocks()

    def measure(self, task: Task, turn: Turn) -> Measurement:
        if turn.checks:
            self._prepare(task)
            self._job.check()
        if task == self._task:
            return self._turn(task, turn)
        if self._backend:  # it compiles for one size, and has made a call by the time it is ready
            turn = replace(turn, warm_params=None)
        kind = task.job, replace(task.settings, micro_batch=None)
        if turn.warm_params is not None and kind not in self._warmed:
            self._prepare(replace(task, params=turn.warm_params))
            self._warm_up(turn)
        self._prepare(task)
        self._job.prime()
        if turn.warm_params is None:
            self._warm_up(turn)
        self._warmed.add(kind)
        self._collect_for_set_up()
        # A heap that keeps its memory takes a few calls to reach its size. Until then calls pay for
        # page faults that later ones never see, so they count as warm-up if that is affordable.
        give_up_at = perf_counter() + _LONGEST_SETTLING
        for _ in range(_MOST_SETTLING_TURNS):
            before = usage.Paging.now()
            started = perf_counter()
            measurement = self._turn(task, turn)
            took = perf_counter() - started
            after = usage.Paging.now()
            is_growing = (
                after.resident - before.resident > took * _SETTLED_BYTES_A_SECOND
                and after.seconds_growing(before) > took * _SETTLED_SHARE
            )
            if not self._peers.agreed(is_growing and perf_counter() + took < give_up_at):
                break
        return measurement

    def _turn(self, task: Task, turn: Turn) -> Measurement:
        length = _SHORTEST_SAMPLE if turn.each_call else turn.seconds / _SAMPLES_A_TURN
        peers = self._peers
        loops = peers.in_step(math.ceil(max(length, _SHORTEST_SAMPLE) / self._call_seconds) or 1)
        samples: list[tuple[float, ...]] = []
        # Just after a pause a call is slow, and the median of three hides that.
        fewest = 3 if turn.brief and self._call_seconds < _WARM_SECONDS else 1
        if turn.cpu is not None and self._is_serial:
            start_on(turn.cpu)
        calls_a_look = math.ceil(turn.seconds / _SAMPLES_A_TURN / self._call_seconds / loops) or 1
        children_before = usage.children().cpu_seconds
        peers.agreed(0)  # all copies start together
        cpu_before = process_time()
        started = perf_counter()
        while peers.in_step(
            len(samples) < fewest
            or perf_counter() - started + loops * max(samples[-1]) / 2 < turn.seconds
        ):
            samples.append(self._job.time(loops))
            if not turn.each_call or len(samples) % calls_a_look == 0:
                self._resident.append(memory.resident())
        cpu = process_time() - cpu_before
        self._is_serial = cpu < _SERIAL * (perf_counter() - started)
        peers.linger(lambda: self._job.warm(1))
        children_after, children_bytes = usage.children()
        calls = len(samples) * loops
        if turn.brief:
            samples = [tuple(map(median, zip(*samples, strict=True)))]
        peak = self._device.peak()
        work = self._job.work()
        return Measurement(
            {name: [max(1e-9, each[at]) for each in samples] for at, name in enumerate(work)},
            [max(1e-9, cpu + children_after - children_before) / calls],
            peak + children_bytes if task.device == "cpu" else peak,
            self._observe(task),
            work,
            carried_bytes=self._carried_bytes,
            metrics=self._job.finish_turn(),
            resident=list(self._resident),
        )

    def _observe(self, task: Task) -> list[Reading]:
        if self._readings is None:
            self._readings = read_back_also(values(self._startup))
        own = self._job.observe()
        self._own_pools = self._job.pools()
        # Beside a backend with pools of its own, torch is loaded only to check it.
        theirs = {each.knob for each in own} if self._own_pools else set()
        theirs |= {each.library for each in self._own_pools}  # a backend's name is a knob too
        readings = [each for each in current.readings() + self._readings if each.knob not in theirs]
        has_own_precision = any(each.knob == "tf32" for each in own)
        readings += own + ([] if has_own_precision else self._device.observe())
        readings += self._peers.observe()
        pinned = next(
            filter(None, (e.wanted.get("affinity") for e in reversed(own_stack().entries))), None
        )
        if self._checkout and self._proof[0] != len(sys.modules):
            self._proof = len(sys.modules), [own_code(self._checkout, inside.origins())]
        return verified(task.settings, readings + self._proof[1], pinned)

    def release(self) -> None:
        """Drop the task, and give its memory back."""
        self._task = None
        self._open.close()
        vars(self).pop("_job", None)
        self._device.release()
