"""Synthetic launches, written in each large layout and read back in blocks of any size."""

import io
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profcollect.parsers import parse, source
from profcollect.parsers.block import Block
from profcollect.parsers.numerals import Numerals

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=40)
NAMES = st.sampled_from(["k", "Kernel", "void a::b<1, 2>(int, float *)", "unnamed>::k(...)", "név;x", "Name"])
LAUNCHES = st.lists(st.tuples(NAMES, st.integers(1, 10**11), st.integers(1, 10**12)), min_size=1, max_size=40)
LOCALES = st.sampled_from([("", "."), (",", "."), (".", ","), ("\u202f", ","), (" ", ","), ("'", ".")])


def spell(number, locale, places=0):
    return f"{number:,.{places}f}".translate({ord(","): locale[0], ord("."): locale[1]})


def quoted(*cells):
    return ",".join(f'"{cell}"' for cell in cells)


def ncu_details(launches, locale):
    yield quoted(
        "ID",
        "Process ID",
        "Kernel Name",
        "Section Name",
        "Metric Name",
        "Metric Unit",
        "Metric Value",
        "Rule",
    )
    for number, (name, time, count) in enumerate(launches):
        lead = quoted(number, 7, name, "Section")
        yield f"{lead},{quoted('Duration', 'ns', spell(time, locale))},"
        yield f"{lead},{quoted('', '', '', 'Advice, at length')}"
        yield f"{lead},{quoted('Cache', '', 'PreferNone')},"
        yield f"{lead},{quoted('Executed Instructions', 'inst', spell(count, locale))},"
        yield f"{lead},{quoted('Achieved Occupancy', '%', spell(50.25, locale, 2))},"


def ncu_raw(launches, locale):
    yield quoted(
        "ID", "Kernel Name", "gpu__time_duration.sum", "a__text", "sm__inst_executed.sum", "a__b.pct"
    )
    yield quoted("", "", "us", "", "inst", "%")
    for number, (name, time, count) in enumerate(launches):
        yield quoted(number, name, f"{time / 1000:.6f}", "n/a", spell(count, locale), spell(50.25, locale, 2))


def ncu_raw_numbers(launches, locale):
    counters = [f"a__{n}.sum" for n in range(6)]
    yield quoted("ID", "Kernel Name", "gpu__time_duration.sum", "sm__inst_executed.sum", *counters)
    yield quoted("", "", "ns", "inst", *[""] * 6)
    for number, (name, time, count) in enumerate(launches):
        rest = [spell(1234.25, locale, 2)] * 5 + ["n/a" if number == 9 else 1]
        yield quoted(number, name, spell(time, locale), spell(count, locale), *rest)


def nsys_trace(launches, _):
    yield "Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,Bytes (MB),Name"
    for number, (name, time, _) in enumerate(launches):
        yield f"{number}0,{time},{number},1,1,1,32,1,1,8,,{quoted(name) if ',' in name else name}"
        yield f"{number}5,9,{number},,,,,,,,{number}.125,[CUDA memset]"


def rocprof_counters(launches, _):
    yield "Dispatch_Id,grd,Kernel_Name,wgr,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp"
    for number, (name, time, count) in enumerate(launches):
        for counter, value in (("SQ_WAVES", 3), ("SQ_INSTS", count)):
            yield f'{number},64,"{name}",64,"{counter}",{value}.000000,{2**60 + 1},{2**60 + 1 + time}'


def rocprof_requoted(launches, _):
    yield quoted("Dispatch_Id", "Kernel_Name", "Start_Timestamp", "End_Timestamp", "Grid_Size", "SQ_INSTS")
    for number, (name, time, count) in enumerate(launches):
        yield quoted(number, name, 2**60, 2**60 + time, 64, count)


@pytest.mark.parametrize(
    "write", [ncu_details, ncu_raw, ncu_raw_numbers, nsys_trace, rocprof_counters, rocprof_requoted]
)
@SEEDED
@given(LAUNCHES, LOCALES, st.integers(64, 4000), st.sampled_from(["\n", "\r\n"]), st.integers(2, 200))
def test_launches_come_back_exactly(write, launches, locale, chunk, newline, stray):
    lines = list(write(launches, locale))
    lines.insert(stray, "==PROF== Working")
    with mock.patch.object(source, "_CHUNK", chunk):
        profile = parse(io.BytesIO((newline.join(lines) + newline).encode()))
    assert [(r.kernel, r.metrics["duration_ns"]) for r in profile] == [launch[:2] for launch in launches]
    if write is not nsys_trace:
        assert [r.metrics["instructions"] for r in profile] == [launch[2] for launch in launches]
    assert profile.warnings == []
    for record in profile.summary():
        times = [time for name, time, _ in launches if name == record.kernel]
        assert record.metrics["duration_ns"] == pytest.approx(sum(times) / len(times))
        assert (record.metrics["calls"], record.max_duration_ns) == (len(times), max(times))


def block_of(cells):
    return Block("".join(f"{cell}\n" for cell in cells).encode())


SPELLINGS = st.one_of(
    st.from_regex(r"[0-9]{0,4}([.,][0-9]{0,4}){0,3}|[0-9]{14,21}(\.[0-9])?|[0-9a\-/:]{1,4}", fullmatch=True),
    st.builds(spell, st.floats(0, 1e16), LOCALES, st.integers(0, 7)),
)


@settings(SEEDED, max_examples=150)
@given(st.lists(SPELLINGS, min_size=1, max_size=6), st.sampled_from(".,"), st.booleans())
def test_reading_numbers_in_bulk_agrees_with_reading_each(cells, decimal, whole):
    block = block_of(cells)
    values, texts = Numerals(decimal).cells(block, block.starts, block.ends, whole)
    each = [Numerals(decimal).read(cell, whole) for cell in cells]
    np.testing.assert_array_equal(values, np.array(each, dtype=float))
    assert list(texts) == [at for at, value in enumerate(each) if value is None]


# Cells of many lengths that differ in one place, which is the hardest for windows to tell apart.
LOOKALIKES = st.builds(
    lambda before, letter, after: "x" * before + letter + "x" * after,
    st.sampled_from([0, 7, 16, 33, 70, 300]),
    st.sampled_from(["", "x", "y", "\0", ","]),
    st.sampled_from([0, 1, 31, 70]),
)


@settings(SEEDED, max_examples=100)
@given(st.lists(LOOKALIKES, min_size=1, max_size=30))
def test_a_block_compares_groups_and_searches_cells_as_python_does(cells):
    block = block_of(cells)
    places = block.starts, block.ends
    assert block.changes(*places).tolist() == [True, *(a != b for a, b in pairwise(cells))]
    codes, texts = block.texts(*places)
    assert [texts[code] for code in codes] == cells
    for last in (False, True):
        offsets = (block.marks(ord(","), 1, *places, last)[0] - block.starts).tolist()
        found = [at if 0 <= at < len(cell) else -1 for at, cell in zip(offsets, cells, strict=True)]
        assert found == [cell.find(",") for cell in cells]
