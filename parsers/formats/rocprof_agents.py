"""Facts about AMD GPUs, from rocprofv3's agent file or rocprof-compute's sysinfo.csv."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from profcollect.parsers.counters.rocprof import chip_of
from profcollect.parsers.header import Header, key_of
from profcollect.parsers.lines import Lines
from profcollect.parsers.source import opened
from profcollect.parsers.table import Table

_FACTS = {
    "Cu_Count": ("cucount", "cupergpu", "numcu"),
    "Max_Waves_Per_Cu": ("maxwavespercu",),
    "Num_Xcc": ("numxcc", "numxcd"),
    "Wave_Size": ("wavefrontsize", "wavesize"),
}
ANY_AGENT = "*"


class Agent(NamedTuple):
    name: str
    chip: str | None
    facts: dict[str, float]

    @classmethod
    def of(cls, described: Mapping[str, Any]) -> "Agent":
        cells = {key_of(key): str(value or "").strip() for key, value in described.items()}

        def first(*keys: str) -> str:
            return next((cells[key] for key in keys if cells.get(key)), "")

        facts = {name: float(first(*keys)) for name, keys in _FACTS.items() if first(*keys).isdecimal()}
        architecture = first("gpuarch", "gpusoc", "name")
        if chip_of(architecture) not in (None, "gfx942", "gfx950"):
            facts.setdefault("Num_Xcc", 1)  # Only MI300 and later have several dies.
        return cls(first("productname", "gpumodel") or architecture, chip_of(architecture), facts)


def is_agents(header: Header) -> bool:
    return header.has("agenttype", "cucount") or header.find("gpuarch", "gpusoc") is not None


def agents_beside(path: Path | None) -> dict[str, Agent]:
    """The GPUs, by agent id, that the files next to a rocprof file describe."""
    if path is None:
        return {}
    stem = re.sub(r"(kernel_trace|counter_collection)\.csv(\.gz)?$", "", path.name)
    names = [f"{stem}agent_info.csv", f"{stem}agent_info.csv.gz", "sysinfo.csv"]
    beside = next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)
    if beside is None:
        return {}
    agents = {}
    with opened(beside) as file:
        header = None
        for line in Lines(file, str(beside)):
            if header is None:
                header = Header.of(line) if is_agents(Header.of(line)) else None
            elif (cells := header.split(line)) and any(cells):
                row = {key: cells[at] for key, at in header.index.items() if at < len(cells)}
                if row.get("agenttype", "GPU").upper() == "GPU":
                    agents[row.get("logicalnodeid", ANY_AGENT).strip()] = Agent.of(row)
    return agents


def describe_devices(table: Table, agents: Mapping[str, Agent]) -> None:
    """Name the device of each label, which holds an agent's id, and add the facts that formulas use."""
    alike = {(agent.name, agent.chip, *agent.facts.values()) for agent in agents.values()}
    only = next(iter(agents.values())) if len(alike) == 1 else None
    used = [agents.get((label.device or "").removeprefix("Agent ")) or only for label in table.labels]
    chips = {agent and agent.chip for agent in used}
    table.chip = (chips.pop() or None) if len(chips) == 1 else None
    table.labels = [
        label._replace(device=f"{agent.name} ({(label.device or '').removeprefix('Agent ')})")
        if agent
        else label
        for label, agent in zip(table.labels, used, strict=True)
    ]
    for name in _FACTS if table.raw else ():
        values = np.array([agent.facts.get(name, math.nan) if agent else math.nan for agent in used])
        if name not in table.raw and not np.isnan(values).all():
            table.raw[name] = values[table.codes]
