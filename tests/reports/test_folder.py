import hashlib
import json

import pytest

from profcollect.errors import FolderError
from profcollect.reports import page
from profcollect.reports.folder import write_files, write_report
from profcollect.results.folder import LEDGER

from .synthetic import case, hostile, report


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LEDGER)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_report_folder_holds_the_page_the_cases_and_each_table_and_chart(
    tmp_path, cached_bundle, monkeypatch
):
    monkeypatch.setenv("A_SECRET", "not-for-sharing")
    write_report(report([case({"n": n}, n / 3) for n in (1, 2)]), tmp_path, ["svg", "png", "json"])
    files = contents(tmp_path)
    assert sorted(files) == [
        "cases.csv", "charts/duration_ns.png", "charts/duration_ns.svg", "charts/duration_ns.vl.json",
        "index.html", "tables/duration_ns.csv", "tables/status.csv", "tables/summary.csv",
    ]  # fmt: skip
    assert files["tables/duration_ns.csv"].decode() == (
        "n,Time (µs),origin\n"
        '1,333.3333333333333,"Synthetic GPU, timed by the program"\n'
        '2,666.6666666666666,"Synthetic GPU, timed by the program"\n'
    )
    assert files["charts/duration_ns.png"].startswith(b"\x89PNG")
    assert "vega-lite" in json.loads(files["charts/duration_ns.vl.json"])["$schema"]
    assert files["index.html"].count(page.vega_bundle()[0].encode()) == 1
    assert not any(b"not-for-sharing" in content for content in files.values())


def test_a_parameter_cannot_name_a_file_outside_the_folder(tmp_path, cached_bundle):
    write_report(
        report(hostile(), group="kind", metrics="duration_ns"), tmp_path / "a" / "b" / "out", ["json"]
    )
    assert all(name.startswith("a/b/out/") for name in contents(tmp_path))
    assert "a/b/out/tables/up-duration_ns.csv" in contents(tmp_path)


def test_of_too_many_charts_the_first_are_drawn_and_every_table_is_kept(tmp_path, cached_bundle, monkeypatch):
    monkeypatch.setattr("profcollect.reports.page.MAX_ITEMS", 2)
    made = report([case({"k": k, "n": n}, n) for k in "abc" for n in (1, 2)], group="k", bars=[])
    written = write_report(made, tmp_path, ["json"])
    assert [name for name in written.paths if name.startswith("charts/")] == ["charts/a-duration_ns.vl.json"]
    assert "tables/c-duration_ns.csv" in written.paths
    assert written.warnings[0].startswith("drew the first 1 of 3 charts")
    assert "Cases by status" in (tmp_path / "index.html").read_text("utf-8")


def test_a_redraw_removes_its_own_stale_files_and_nothing_else(tmp_path):
    write_files(tmp_path, {"tables/old.csv": b"1", "tables/edited.csv": b"2", "index.html": b"3"})
    (tmp_path / "tables/edited.csv").write_bytes(b"mine now")
    (tmp_path / "tables/notes.csv").write_bytes(b"mine")
    assert write_files(tmp_path, {"index.html": b"4"}).warnings == []
    assert contents(tmp_path) == {
        "index.html": b"4",
        "tables/edited.csv": b"mine now",
        "tables/notes.csv": b"mine",
    }


def test_a_file_in_the_way_is_kept_and_ours_goes_beside_it(tmp_path):
    (tmp_path / "index.html").write_bytes(b"mine")
    for content in (b"first", b"second"):
        written = write_files(tmp_path, {"index.html": content})
    assert contents(tmp_path) == {"index.html": b"mine", "index--new1.html": b"second"}
    assert written.paths == {"index.html": tmp_path / "index--new1.html"}
    assert "kept" in written.warnings[0]


@pytest.mark.parametrize("listing", ['[["../keep.txt", "%s"]]', "{%s", '[[1, 2, "%s"]]'])
def test_a_damaged_list_of_files_removes_nothing(tmp_path, listing):
    (tmp_path / "out").mkdir()
    (tmp_path / "keep.txt").write_bytes(b"x")
    (tmp_path / "out" / LEDGER).write_text(listing % hashlib.sha256(b"x").hexdigest())
    write_files(tmp_path / "out", {"index.html": b"1"})
    assert contents(tmp_path) == {"keep.txt": b"x", "out/index.html": b"1"}


def test_nothing_is_written_through_a_link(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/index.html").symlink_to(tmp_path / "elsewhere")
    write_files(tmp_path / "out", {"index.html": b"1"})
    assert not (tmp_path / "elsewhere").exists()
    (tmp_path / "out/tables").symlink_to(tmp_path)
    with pytest.raises(FolderError, match="tables is a link"):
        write_files(tmp_path / "out", {"tables/a.csv": b"1"})


def test_a_file_that_cannot_be_written_leaves_the_others_as_they_were(tmp_path):
    write_files(tmp_path, {"index.html": b"old"})
    (tmp_path / "charts").write_bytes(b"in the way")
    with pytest.raises(FolderError, match="charts: File exists"):
        write_files(tmp_path, {"index.html": b"new", "charts/a.svg": b"new"})
    assert contents(tmp_path) == {"index.html": b"old", "charts": b"in the way"}


def test_a_redraw_leaves_a_hard_linked_copy_alone(tmp_path):
    write_files(tmp_path / "out", {"index.html": b"old"})
    (tmp_path / "copy.html").hardlink_to(tmp_path / "out/index.html")
    write_files(tmp_path / "out", {"index.html": b"new"})
    assert contents(tmp_path) == {"copy.html": b"old", "out/index.html": b"new"}


def test_the_bundle_is_built_once_and_again_if_its_cache_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    builds = iter([b"first('</script>')", b"second()"])
    monkeypatch.setattr(page, "render", lambda _: ([next(builds)], ""))
    assert page.vega_bundle() == page.vega_bundle() == (r"first('<\/script>')", "")
    (cached,) = (tmp_path / "profcollect").iterdir()
    cached.write_bytes(cached.read_bytes()[:-3])
    assert page.vega_bundle() == ("second()", "")
