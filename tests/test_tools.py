"""Running outside programs for a quick answer, and the cache folder."""

import pytest

from profcollect.tools import NoAnswer, ask, cache_folder


def test_an_answer_keeps_its_status_and_both_streams_whatever_their_encoding():
    answer = ask(["/bin/sh", "-c", r'cat; printf "$WORD\377"; echo no >&2; exit 3'], 60, {"WORD": "yes"})
    assert (answer, answer.ok) == ((3, "yes\ufffd", "no\n"), False)


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["./absent"], "cannot run ./absent: No such file"),
        (["sleep", "600"], "sleep 600 gave no answer in 0.01 s"),
    ],
)
def test_a_missing_or_silent_program_is_named(argv, cause):
    with pytest.raises(NoAnswer, match=cause):
        ask(argv, 0.01)


def test_the_cache_folder_follows_xdg_and_else_lies_in_the_home(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache_folder() == tmp_path / "xdg/profcollect"
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_folder() == tmp_path / ".cache/profcollect"
