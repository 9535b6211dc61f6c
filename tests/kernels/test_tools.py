"""Quick questions to other programs."""

import pytest

from profcollect.tools import NoAnswer, ask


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
