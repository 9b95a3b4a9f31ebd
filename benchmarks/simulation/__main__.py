"""Simulates Triga under faults, and checks its promises. The model is scripted.

python benchmarks/simulation --seeds 1000              seeds 0 to 999, on every core
python benchmarks/simulation --partitions 4            the same, over four partitions
python benchmarks/simulation --workflows               the workload of workflows, signals and undo
python benchmarks/simulation --replay 17               one seed, shrunk if it fails, as a timeline
python benchmarks/simulation --bugs --seeds 1000       plants each bug of bugs/ in a copy, and hunts it
python benchmarks/simulation --bugs NAME --replay 17   one seed, with that bug planted
"""

import argparse
import contextlib
import functools
import gc
import hashlib
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import workflows
from workload import Goals, app, check_names, faults_of, workload_of

import triga
from triga.runtime.schema.records import RECORDS
from triga.testing.simulation.checker import Finding, Record, check
from triga.testing.simulation.faults import Fault
from triga.testing.simulation.scheduler import Seed
from triga.testing.simulation.simulator import Simulator, shrink, start_simulator
from triga.testing.simulation.timeline import timeline

HERE = Path(__file__).parent
_CHUNK = 200  # seeds for one process and its Redis
_MOVES = "moves"


class Setting(NamedTuple):
    partitions: int
    has_workflows: bool

    @property
    def goals(self) -> type[Goals]:
        return workflows.WorkflowGoals if self.has_workflows else Goals

    @property
    def blueprint(self) -> Any:
        return (workflows.app if self.has_workflows else app)._blueprint

    def faults_of(self, seed: int) -> list[Fault]:
        return faults_of(seed, self.partitions, self.goals)


def noting_moves(source: str) -> str:
    """Makes a script note each transition. The key expires, so that the checker takes it for no leak."""
    check = "function records.check_move(kind, from, to)"
    note = f"redis.call('SADD', '{_MOVES}', kind .. ' ' .. from .. '>' .. to)"
    return source.replace(check, f"{check} {note} redis.call('EXPIRE', '{_MOVES}', 999)")


def play(
    simulator: Simulator, seed: int, setting: Setting, faults: Sequence[Fault]
) -> tuple[Record, list[Finding]]:
    record = simulator.run(Seed(seed, seed), workload_of(seed, setting.partitions, setting.goals), faults)
    return record, [*check(record), *check_names(record), *workflows.check_steps(record)]


def sweep(seeds: range, setting: Setting, *, stop_at_first: bool = False) -> dict:
    found = {
        "failed": {},
        "moves": Counter(),
        "faults": Counter(),
        "ends": Counter(),
        "digests": {},
        "steps": 0,
    }
    with start_simulator(setting.blueprint, noting_moves) as simulator:
        for seed in seeds:
            record, findings = play(simulator, seed, setting, setting.faults_of(seed))
            found["moves"].update(simulator.redis.ask("SMEMBERS", _MOVES))
            found["faults"].update(each["kind"] for each in record.noted("fault"))
            found["ends"].update(
                (run["error"] or {}).get("code", run["status"]) for run in record.summaries.values()
            )
            found["digests"][seed] = hashlib.sha256(json.dumps(record.journals).encode()).hexdigest()[:12]
            found["steps"] += len(record.steps)
            if findings:
                found["failed"][seed] = f"{findings[0].kind}: {findings[0].message}"
                if stop_at_first:
                    break
    return found


def sweep_in_parallel(seeds: range, setting: Setting, processes: int) -> dict:
    size = min(_CHUNK, -(-len(seeds) // processes))
    chunks, total, began = (
        [seeds[start : start + size] for start in range(0, len(seeds), size)],
        None,
        time.monotonic(),
    )
    with (
        multiprocessing.get_context("fork").Pool(processes, maxtasksperchild=1)
        if processes > 1
        else contextlib.nullcontext() as pool
    ):
        sweep_chunk = functools.partial(sweep, setting=setting)
        for found in pool.imap_unordered(sweep_chunk, chunks) if pool else map(sweep_chunk, chunks):
            total = found if total is None else {name: _add(total[name], found[name]) for name in total}
            print(
                f"{len(total['digests']):,} seeds, {len(total['failed'])} failed {found['failed']}",
                file=sys.stderr,
            )
    legal = {
        f"{kind} {state}>{to}"
        for kind, record in RECORDS.items()
        for state, tos in record.transitions.items()
        for to in tos
    }
    total["unreached"] = sorted(legal - total.pop("moves").keys())
    return total | {"seeds a second": round(len(seeds) / (time.monotonic() - began), 1)}


def _add(one: Any, other: Any) -> Any:
    return one | other if type(one) is dict else one + other


def replay(seed: int, setting: Setting) -> bool:
    with start_simulator(setting.blueprint) as simulator:
        faults = setting.faults_of(seed)
        record, findings = play(simulator, seed, setting, faults)
        if findings:
            kind = findings[0].kind
            faults = shrink(
                faults,
                lambda fewer: any(each.kind == kind for each in play(simulator, seed, setting, fewer)[1]),
            )
            record, findings = play(simulator, seed, setting, faults)
    print(timeline(record))
    print(f"\nSeed {seed}, with {len(faults)} fault(s) and a scripted model:")
    print("\n".join(f"{each.kind}: {each.message}" for each in findings) or "every promise held.")
    return not findings


@contextlib.contextmanager
def with_bug(patch: Path) -> Iterator[dict[str, str]]:
    """Yields the environment of a process that imports a copy of Triga with the bug in it."""
    with tempfile.TemporaryDirectory() as folder:
        ignored = shutil.ignore_patterns(".*", "tests", "benchmarks", "docs", "build")
        copy = shutil.copytree(Path(triga.__file__).parent, Path(folder) / "triga", ignore=ignored)
        subprocess.run(["git", "apply", patch], cwd=copy, check=True)
        yield os.environ | {"PYTHONPATH": folder}


def options_for(patch: Path) -> list[str]:
    kind = patch.stem.partition("-")[0]
    return {"partition": ["--partitions=4"], "workflow": ["--workflows"]}.get(kind, [])


def hunt(seeds: int, names: Sequence[str]) -> bool:
    missed = 0
    for patch in [HERE / "bugs" / f"{name}.patch" for name in names] or sorted(HERE.glob("bugs/*.patch")):
        with with_bug(patch) as environment:
            command = [
                sys.executable,
                HERE,
                f"--seeds={seeds}",
                *options_for(patch),
                "--stop-at-first",
            ]
            failed = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE).stdout)
        seed, finding = next(iter(failed.items()), (None, None))
        print(f"{patch.stem}: " + (f"found by seed {seed}. {finding}" if failed else "NOT FOUND"), flush=True)
        missed += not failed
    return not missed


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = functools.partial(parser.add_argument, type=int)
    add("--seeds", default=1000)
    add("--first", default=0, help="the first seed")
    add("--partitions", default=1)
    add("--processes", default=os.cpu_count())
    add("--replay", metavar="SEED")
    parser.add_argument("--workflows", action="store_true")
    parser.add_argument("--bugs", nargs="*", metavar="NAME")
    parser.add_argument("--digests", action="store_true", help="also print a digest of each seed's journals")
    parser.add_argument("--stop-at-first", action="store_true", help="print only the first seed that fails")
    options = parser.parse_args()
    setting = Setting(options.partitions, options.workflows)
    gc.freeze()
    gc.set_threshold(50_000)  # a seed makes many objects, and most die with it
    seeds = range(options.first, options.first + options.seeds)
    if options.replay is not None and options.bugs:
        with with_bug(patch := HERE / "bugs" / f"{options.bugs[0]}.patch") as environment:
            return not subprocess.run(
                [sys.executable, HERE, f"--replay={options.replay}", *options_for(patch)],
                env=environment,
            ).returncode
    if options.replay is not None:
        return replay(options.replay, setting)
    if options.bugs is not None:
        return hunt(options.seeds, options.bugs)
    if options.stop_at_first:
        print(json.dumps(failed := sweep(seeds, setting, stop_at_first=True)["failed"]))
        return not failed
    found = sweep_in_parallel(seeds, setting, options.processes)
    if not options.digests:
        del found["digests"]
    print(json.dumps({"model": "scripted", "seeds": len(seeds)} | found, indent=1))
    return not found["failed"]


if __name__ == "__main__":
    sys.exit(not main())
