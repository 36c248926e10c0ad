"""Which nodes of a cluster can work for us: those with cores that import the same kmassets."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple

from kmassets.core.errors import InputError

_PATIENCE_SECONDS = 30
_NAMED = 3


class Node(NamedTuple):
    """A living node."""

    id: str
    name: str
    resources: Mapping[str, float]


def usable_nodes(ray: ModuleType, address: str, device: str, note: Callable[[str], object]) -> list[Node]:
    """List the nodes that can work for us, in a fixed order. The others are named, with the reason."""
    needed = {"CPU", "GPU"} if device.startswith("cuda") else {"CPU"}
    nodes = sorted(
        Node(n["NodeID"], f"{n['NodeManagerHostname']} ({n['NodeManagerAddress']}, node {n['NodeID'][:8]})", resources)
        for n in ray.nodes()
        if n["Alive"] and all((resources := n["Resources"]).get(kind, 0) >= 1 for kind in needed)
    )
    if not nodes:
        lacking = "GPUs" if "GPU" in needed else "cores"
        raise InputError(address, f"no node of the Ray cluster has {lacking}", "Start one with `ray start`")
    if address == "local":  # Its workers are this very program.
        return nodes
    by_fault = defaultdict(list)
    for node, fault in zip(nodes, _faults(ray, nodes, note), strict=True):
        by_fault[fault].append(node)
    usable = by_fault.pop(None, [])
    reasons = [f"{_listed(unfit)}: {fault}" for fault, unfit in by_fault.items()]
    if not usable:
        cause = f"no node of the Ray cluster can be used. {'. '.join(reasons)}"
        raise InputError(address, cause, "Install the same kmassets in the Python that runs `ray start` on each")
    for reason in reasons:
        note(f"Left out {reason}.")
    return usable


def _faults(ray: ModuleType, nodes: list[Node], note: Callable[[str], object]) -> list[str | None]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def installed() -> tuple[str, str]:
        """A digest of the code, or why there is none. Ray sends a nested function whole, so it runs anywhere."""
        import hashlib
        import importlib
        from pathlib import Path

        try:
            importlib.import_module("kmassets.execution.ray.worker")
        except Exception as error:  # noqa: BLE001  A broken installation can raise anything.
            return "", f"{type(error).__name__}: {error}"
        # Copies from a repository share a version number, so the code itself is compared.
        package, code = Path(importlib.import_module("kmassets").__path__[0]), hashlib.sha256()
        for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("[!.]*.py")):
            if "/." not in f"/{name}":
                code.update((package / name).read_bytes().replace(b"\r\n", b"\n"))
        return code.hexdigest()[:8], ""

    task = ray.remote(num_cpus=0)(installed)
    places = (NodeAffinitySchedulingStrategy(node.id, soft=False) for node in nodes)
    answers = [task.options(scheduling_strategy=place).remote() for place in places]
    ours, _ = installed()
    if late := ray.wait(answers, num_returns=len(answers), timeout=_PATIENCE_SECONDS)[1]:
        note(f"Waiting for {_listed([nodes[answers.index(answer)] for answer in late])} to answer.")

    def fault(answer: object) -> str | None:
        try:
            theirs, failure = ray.get(answer)
        except ray.exceptions.RayError as error:
            return f"Ray could not run anything there ({type(error).__name__})"
        if failure:
            return f"kmassets cannot be imported there ({failure})"
        return None if theirs == ours else f"another version of kmassets is there (code {theirs}, and {ours} here)"

    return [fault(answer) for answer in answers]


def _listed(nodes: list[Node]) -> str:
    more = f" and {len(nodes) - _NAMED:,} more" if len(nodes) > _NAMED else ""
    return f"Ray node{'s' * (len(nodes) > 1)} {', '.join(node.name for node in nodes[:_NAMED])}{more}"
