"""Damages a stored version of each learner, mends its checksums, and then uses it as the commands do."""

import hashlib
import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fuzzing.mutation import mutated
from incdt_core.learners.registry import LEARNERS
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.store.versions import ENCODING, MANIFEST, STATE, ModelStore
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_pipelines.reports.summaries import version_facts
from incdt_schemas import arrays
from incdt_schemas.arrays import Array
from support.exemptions import TWO_CLASS_LEARNERS
from support.learning import learnt

_NUMBERS = (-(2**31), -2, -1, 0, 1, 2, 3, 7, 255, 256, 10_000, 2**31 - 1, 2**62)
_JSON_VALUES = (*_NUMBERS, 10**30, 0.5, 1e308, None, True, "", "x", "../x", "category", "number", "bool", [], [0], {})


def _table(seed: int, rows: int, learner: str) -> pa.Table:
    chance = np.random.default_rng(seed)
    size, kind = chance.integers(0, 40, rows), chance.choice(list("abcd"), rows)
    label = np.where(chance.random(rows) < 0.02, 1 if learner in TWO_CLASS_LEARNERS else 2, (size > 12) & (kind != "c"))
    return pa.table({"size": pa.array(size, mask=chance.random(rows) < 0.05), "kind": kind, "label": label})


class StoredModels:
    def __init__(self, folder: Path, learners: tuple[str, ...] = tuple(LEARNERS)) -> None:
        self.last_input: object = None
        self._store = ModelStore(folder / "damaged")
        self._versions = {}
        for learner in learners:
            store = ModelStore(folder / learner)
            store.publish(learnt(_table(0, 2500, learner), learner, memory="2MB").trained())
            version = {path.name: path.read_bytes() for path in Path(store.version_folder(1)).iterdir()}
            self._versions[learner] = {name: content for name, content in sorted(version.items()) if content}
            self._use(store, learner)

    def run(self, chance: random.Random) -> None:
        learner = chance.choice(list(self._versions))
        contents = dict(self._versions[learner])
        # With all its rows at hand a young model is replayed. Without them, the learner's own state is restored.
        if chance.random() < 0.85:
            contents = {name: content for name, content in contents.items() if RECENT_ROWS_FILE not in name}
        model = next(name for name in contents if name.endswith(".npz"))
        name = chance.choice([*contents, model, ENCODING, STATE, STATE, STATE, STATE])
        contents[name], change = _damaged(chance, name, contents[name])
        self.last_input = learner, name, change
        if name != MANIFEST:
            manifest = json.loads(contents[MANIFEST])
            manifest["checksums"][name] = hashlib.sha256(contents[name]).hexdigest()
            contents[MANIFEST] = json.dumps(manifest).encode()
        folder = Path(self._store.version_folder(1))
        folder.mkdir(parents=True, exist_ok=True)
        for path in folder.glob("*.arrow"):
            path.unlink()
        for name, content in contents.items():
            (folder / name).write_bytes(content)
        self._use(self._store, learner)

    def _use(self, store: ModelStore, learner: str) -> None:
        later_rows = _table(1, 250, learner)
        manifest = store.manifest(1)
        model = store.model(manifest)
        version_facts(manifest, model)
        model.predict(later_rows)
        online = OnlineLearner.resume(store.trained(manifest))
        online.learn(later_rows)
        online.trained().model.predict(later_rows)


def _damaged(chance: random.Random, name: str, content: bytes) -> tuple[bytes, str]:
    if chance.random() < 0.1 or not (name in (MANIFEST, ENCODING, STATE) or name.endswith(".npz")):
        at = chance.randrange(len(content))
        overwritten = content[:at] + chance.randbytes(1) + content[at + 1 :]
        return chance.choice([overwritten, overwritten, mutated(chance, content, ["9999999999", "|O"])]), "bytes"
    if name in (MANIFEST, ENCODING):
        parsed = json.loads(content)
        change = _change_json(chance, parsed)
        return json.dumps(parsed).encode(), change
    stored = arrays.unpack(arrays.decompress(content) if name == STATE else content)
    keys = chance.sample(sorted(stored), min(chance.choice([1, 1, 1, 2]), len(stored)))
    for key in keys:
        stored[key] = _changed(chance, stored[key])
        if chance.random() < 0.03:
            del stored[key]
    packed = arrays.pack(stored)
    return arrays.compress(packed) if name == STATE else packed, " and ".join(keys)


def _changed(chance: random.Random, array: Array) -> Array:
    way, flat = chance.random(), array.flatten()
    if way < 0.08:
        return array.astype(chance.choice(["i1", "u8", "f4", "f8", "?", ">i8", "U1", "c8"]))
    if way < 0.2 or not array.size:
        whole = np.atleast_1d(array)
        return chance.choice(
            [flat, whole[:-1], whole[:0], whole[..., 1:], whole[None], whole[::-1], whole.repeat(2, 0)]
        )
    at = chance.choice([0, chance.randrange(len(flat)), chance.choice(np.flatnonzero(flat).tolist() or [0])])
    odd = [np.nan, np.inf, -np.inf, 1e-300] if array.dtype.kind == "f" else []
    value = chance.choice([*_NUMBERS, *odd, flat[at].item() + 1, flat[at].item() - 1, chance.choice(flat.tolist())])
    flat[slice(None) if way > 0.92 else at] = np.array(value).astype(array.dtype)
    return flat.reshape(array.shape)


def _change_json(chance: random.Random, parsed: Any) -> str:
    places: list[tuple[Any, Any]] = []
    pending = [parsed]
    while pending:
        node = pending.pop()
        keys = list(node) if isinstance(node, dict) else range(min(len(node), 3))
        places += [(node, key) for key in keys]
        pending += [node[key] for key in keys if isinstance(node[key], dict | list)]
    (node, key), (other, other_key) = chance.choices(places, k=2)
    if chance.random() < 0.15:
        del node[key]
        return f"without {key}"
    node[key] = json.loads(json.dumps(other[other_key])) if chance.random() < 0.25 else chance.choice(_JSON_VALUES)
    return f"{key} = {node[key]!r:.60}"
