"""A pass over a dask collection, as one graph, so that each partition is computed once."""

from __future__ import annotations

import sys
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import dask.base
import dask.optimization
import dask.threaded
from dask.task_spec import DataNode, Task, TaskRef

from streamfit.execution import worker
from streamfit.execution.progress import Progress
from streamfit.execution.tree import Tree
from streamfit.sources.base import Request
from streamfit.sources.collection import Collection

if TYPE_CHECKING:
    from streamfit.execution.cluster import Cluster


def has_default_client() -> bool:
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_client() is not None
    return False


def reduce(
    source: Collection,
    request: Request,
    work: worker.PortionWork,
    cluster: Cluster | None,
    threads: int,
    progress: Progress,
) -> Any:
    token, members = uuid.uuid4().hex, source.partitions(request)
    graph = {key: task for member in members for key, task in member[0].dask.items()}
    shared = f"streamfit_shared-{token}"
    graph[shared] = DataNode(shared, worker.packed(worker.Task(token, None, request, work)))
    functions = {"partition": worker.partition, "merge": worker.merge}
    if cluster is not None:
        from streamfit.execution.cluster import on_worker

        functions = {name: on_worker(name) for name in functions}

    def task(name: str, *arguments: Any) -> Any:
        key = (f"streamfit_{name}-{token}", len(graph))
        graph[key] = Task(key, functions[name], *arguments)
        return TaskRef(key)

    root = Tree(lambda left, right: task("merge", left, right)).over(
        task("partition", TaskRef(shared), number, *(TaskRef(value.key) for value in values))
        for number, values in enumerate(zip(*members, strict=True))
    )
    graph = dask.optimization.cull(graph, [root.key])[0]
    if cluster is not None:
        with cluster.explained():
            cluster.wait(future := cluster.client.get(graph, root.key, sync=False))
            return future.result()

    def advance(key: Any, *_: Any) -> None:
        progress.advance(key[0] == f"streamfit_partition-{token}", 0)

    try:
        get = dask.base.get_scheduler() or dask.threaded.get
        return get(
            graph, root.key, num_workers=threads, callbacks=[(None, None, None, advance, None)]
        )
    finally:
        worker.forget()
