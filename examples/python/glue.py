"""Turns the batches of wit/map-reduce.wit into calls of the functions in job.py."""

import _strptime  # noqa: F401 - `strptime` imports it on first use, which would be too late.
import functools
import json
import pickle
import sys
import traceback
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import job
from componentize_py_types import Err
from wit_world.imports import context
from wit_world.imports.batches import Column, Failure, Groups, Pairs

MISSING = object()


def split(column: Column) -> list[bytes]:
    data = column.bytes
    return [data[start:end] for start, end in pairwise(accumulate(column.lengths, initial=0))]


def join(items: Iterable[bytes]) -> Column:
    items = list(items)
    return Column(b"".join(items), list(map(len, items)))


def dump(values: Iterable[Any]) -> Column:
    """An integer, the commonest value, is cheaper as digits, which no pickle starts with."""
    return join([b"%x" % value if type(value) is int else pickle.dumps(value) for value in values])


def load(column: Column) -> list[Any]:
    return [pickle.loads(data) if data[0] == 0x80 else int(data, 16) for data in split(column)]


def failure(index: int | None) -> Any:
    return Err(Failure(traceback.format_exc(), index))


def fold(groups: Groups, finish: Callable[[int, Any], Any], first: Any = MISSING) -> list[Any]:
    """Reduces the values of each group, those of the first onto `first`."""
    sys.argv[1:] = context.arguments()
    values, results, end = load(groups.values), [], 0
    for index, count in enumerate(groups.counts):
        own = values[end : (end := end + count)]
        if index == 0 and first is not MISSING:
            own.insert(0, first)
        try:
            results.append(finish(index, functools.reduce(job.reduce, own)))
        except BaseException as error:
            raise failure(index) from error
    return results


class WitWorld:
    # Each export has an instance of its own, so what they keep is in the class.
    # A call into the grid costs far more than a dict, so equal keys are first merged here.
    totals: ClassVar[dict[str, Any]] = {}
    merged_text = 0
    unfinished: Any = MISSING

    def map(self, lines: str) -> Pairs:
        sys.argv[1:] = context.arguments()
        totals, user_map, user_reduce, missing = WitWorld.totals, job.map, job.reduce, MISSING
        index: int | None = None
        try:
            for index, line in enumerate(lines.split("\n")[:-1]):
                for key, value in user_map(line):
                    total = totals.get(key, missing)
                    if total is not missing:
                        totals[key] = user_reduce(total, value)
                    elif isinstance(key, str):
                        totals[key] = value
                    else:
                        raise TypeError(f"the key {key!r} is not a string")
            index, memory = None, context.memory_limit()
            WitWorld.merged_text += len(lines)
            if lines and len(totals) < memory // 400 and WitWorld.merged_text < memory // 8:
                return Pairs(join([]), join([]))
            WitWorld.totals, WitWorld.merged_text = {}, 0
            return Pairs(join(map(str.encode, totals)), dump(totals.values()))
        except BaseException as error:
            raise failure(index) from error

    def combine(self, groups: Groups) -> Column:
        return dump(fold(groups, lambda _, total: total))

    def reduce(self, groups: Groups, continues: bool) -> Pairs:
        keys = split(groups.keys)[: len(groups.counts) - continues]

        def finish(index: int, total: Any) -> bytes:
            if index == len(keys):
                WitWorld.unfinished = total
                return b""
            if hasattr(job, "finish"):
                total = job.finish(keys[index].decode(), total)
            return (str(total) if type(total) in (str, int) else json.dumps(total)).encode()

        first, WitWorld.unfinished = WitWorld.unfinished, MISSING
        return Pairs(join(keys), join(fold(groups, finish, first)[: len(keys)]))
