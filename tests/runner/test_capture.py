import pytest

from profcollect.runner.capture import Captured
from profcollect.runner.execution import Output
from profcollect.spec.keys import Capture


def capture(chunks, **keys):
    captured, output = Captured({"x": Capture.model_validate(keys)}), Output()
    output.begin(captured.watches, None)
    for chunk in chunks:
        output.feed(*(chunk if isinstance(chunk, tuple) else (0, chunk)))
    output.end()
    found = captured.read("x")
    return found and found.value


@pytest.mark.parametrize(
    ("regex", "text", "value"),
    [
        (r"T: (\S+)", "T: 9.5e-05", 9.5e-05),
        (r"T: ([\d.]+)", "T: 9.5e-05 ms", 9.5e-05),
        (r"([\d.]+) ms", "took 9.5e-05 ms", 9.5e-05),
        (r"T: (\d+)", "T: 12.75", 12.75),
        (r"T: ([\d.]+)", "T: 1.5D-03", 1.5e-3),
        (r"([\d.]+) ms", "1.5D-03 ms", 1.5e-3),
        (r"([\d.]+) ms", "gpu0:2.5 ms", 2.5),
        (r"([\d.]+) dB", "gain -3.5 dB", -3.5),
        (r"size-(\d+)", "size-64", 64),
        (r"T: ([\d.]+)", "T: 2.5.", 2.5),
        (r"T: (\S+)", "T: 1,234.5", 1234.5),
        (r"T: (\d+)", "T: 1,234,567", 1234567),
        (r"T: (\d+),", "T: 5,7", 5),
        (r"T: ([\d.]+)", "T: 5.5,7", 5.5),
        (r"T: (\S+)", "T: \x1b[1m4\x1b[0m\r\n", 4),
        (r"^T (\S+)$", "a\rT 3\r\nb", 3),
    ],
)
def test_a_number_is_read_whole(regex, text, value):
    assert capture([text.encode()], regex=regex) == value


@pytest.mark.parametrize(
    ("regex", "text"),
    [
        (r"T: (\S+)", "T: 1,5"),
        (r"T: ([\d.]+)", "T: 1.234,5"),
        (r"T: ([\d.]+)", "T: 1:23.5"),
        (r"([\d.]+) ms", "1'250.5 ms"),
        (r"T: (\S+)", "T: 1e205"),
        (r"T: ([\d.]+)", "T: 1,5"),
        (r"([\d.]+) ms", "1,234 ms"),
        (r"T: (\S+)", "T: nan"),
        (r"T: (\S+)", "T: 3x"),
    ],
)
def test_a_doubtful_number_is_refused(regex, text):
    with pytest.raises(ValueError, match=r"comma|nan|not a number|too large"):
        capture([text.encode()], regex=regex, unit="ms")


@pytest.mark.parametrize(
    ("regex", "text", "cause"),
    [
        (r"T ([\d.]+)", "T 5.5it/s", "'it/s' is printed, which cannot be converted to s"),
        (r"T ([\d.]+)", "T 2 min 5 s", "in several units"),
        (r"([\d.]+) s$", "T 2 min 5 s", "in several units"),
        (r"T ([\d.]+)", "T 1s234ms", "in several units"),
        (r"([\d.]+)s$", "1min 5s", "in several units"),
        (r"T ([\d.]+)", "T 1m2.5s", "part of a time in several units"),
        (r"([\d.]+)s", "real 1m2.5s", "part of a time in several units"),
    ],
)
def test_a_time_that_cannot_be_converted_is_refused(regex, text, cause):
    with pytest.raises(ValueError, match=cause):
        capture([text.encode()], regex=regex, unit="s")


@pytest.mark.parametrize("text", ["T 2.5s", "T 2.5 seconds", "T 0m2.5s", "T 2.5 ms=3", "T 2.5 steps"])
def test_a_unit_that_agrees_is_let_be(measure, text):
    (case,) = measure(f"command: echo {text}\ncapture: {{duration: {{regex: '[ m]([\\d.]{{3}})', unit: s}}}}")
    assert (case.metrics["duration_ns"], case.warnings) == (2.5e9, [])


@pytest.mark.parametrize(
    "text",
    [
        *(
            "T 5us",
            "T 5 us",
            "T 5\tµs.",
            "T 5\xa0μs",
            "T 5 usec, ok",
            "T 5 Microseconds",
            "T 5 US",
            "T 5us/step",
        ),
        *(
            "T 5 (us)",
            "T 5[us]",
            "T 5 ± 0.1 us",
            "T 5/6/7 us",
            "T 5,us,x",
            "T 5 us 900 GB/s",
            "T 5 us: passed",
        ),
        *(
            "T (us): 5",
            "T [usec] = 5",
            "T_US=5",
            "T in us: 5",
            "T (s): 5 us",
            "T 5000 ns",
            "T 5e-6 s",
            "T 5 micro-seconds",
            "T 5 (us, mean of 3)",
            "T 5 us(avg)",
            "TimeUs: 5",
            "T microseconds: 5",
            "Time(s): 5e-6",
        ),
    ],
)
def test_a_printed_unit_wins_over_the_declared_one(text):
    assert capture([text.encode()], regex=r"^T\D*([\d.]+)", unit="ms") == pytest.approx(5000)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "T 5 steps",
            "T 5 s=3",
            "T 5 ns: 100",
            "T 5 us-east",
            "T 5 us_total 7",
            "T 5\nus",
            "T 5 s1",
            "T 5 B",
        ),
        *("T 5 min 4 max 6", "T 5 min, 6 max", "T 5 (min)", "T 5 second run 6", "T 5 GB/s 900", "T (min): 5"),
        *(
            "T_per_s: 5",
            "T (GB/s) 5",
            "T 5 h 512 w 512",
            "T 5 s 128 d 64",
            "T 5, GB/s, 3",
            "T of kernel(s): 5",
            "Terms: 5",
        ),
    ],
)
def test_a_word_that_is_no_unit_is_not_taken_for_one(text):
    assert capture([text.encode()], regex=r"^T\D*([\d.]+)", unit="ms") == 5e6


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("1.5 min", "s", 90e9),
        ("850 MB/s", "GB/s", 0.85),
        ("2 GiB", "MiB", 2048),
        ("2048 kB", "MiB", 2),
        ("2 TFLOPs", "GFLOP", 2000),
        ("1.5TFLOPS", "GFLOP/s", 1500),
        ("250 mW", "W", 0.25),
        ("3 Mitems/s", "items/s", 3e6),
        ("7 widgets", "widgets", 7),
    ],
)
def test_other_units_are_converted_too(text, unit, value):
    for regex in (r"([\d.]+)", "(.+)"):
        assert capture([text.encode()], regex=regex, unit=unit) == pytest.approx(value)


@pytest.mark.parametrize("text", ["lag after 10 sec: 5", "copy 3 us 5", "copy 3 (us) 5"])
def test_the_unit_of_an_earlier_number_is_not_taken(text):
    assert capture([text.encode()], regex=r"(\d)$", unit="ms") == 5e6


@pytest.mark.parametrize(
    ("regex", "text"),
    [
        (r"min (\S+)", "size 64 min 5 ms max 6 ms"),
        (r"min (\S+)", "avg 6 min 5 sd 1"),
        (r"(\S+) ms", "w 64 h 5 ms"),
        (r"(\S+) min", "5 min 6 max"),
        (r": (\S+)", "T: 5 min/max 4/6"),
        (r": (\d)", "min/max: 5/6"),
        (r": (\S+)", "T: 5 s.d. 3"),
        (r": (\S+)", "T: 5 h/w counters"),
        (r"T: (\S+)", "T: 5 GB/s achieved: 30"),
        (r": (\S+)", "efficientnet_v2_s: 5"),
        (r": (\S+)", "gemm<s>: 5"),
        (r"_ms (\S+)", "time_ms 5 ns 100"),
        (r"T (\S+) ns \d", "T 5 ns 100"),
    ],
)
def test_a_statistic_a_size_or_a_variant_is_no_unit(regex, text):
    assert capture([text.encode()], regex=regex, unit="ms") == 5e6


@pytest.mark.parametrize("text", ["T 5 ns 4 ns 1000", "T 4 ns 5 ns 1000", "T 5 ns 1000 iterations"])
def test_a_unit_may_stand_before_the_next_figure(text):
    assert capture([text.encode()], regex=r"(5)", unit="ms") == 5


@pytest.mark.parametrize(("text", "unit", "value"), [("5 ns 100", " ns", 5), ("5,s,100", ",s", 5e9)])
def test_a_word_that_may_be_a_unit_or_a_name_is_left_to_the_regex(text, unit, value):
    with pytest.raises(ValueError, match="may be a unit"):
        capture([text.encode()], regex="(5)", unit="ms")
    assert capture([text.encode()], regex=f"(5){unit}", unit="ms") == value


def test_bits_are_not_guessed_to_be_bytes():
    with pytest.raises(ValueError, match="bits or bytes"):
        capture([b"8 Gb/s"], regex=r"(\d+)", unit="GB/s")


@pytest.mark.parametrize(
    ("key", "line"),
    [
        ("t", '{"t": "5 us"}'),
        ("t_us", '{"t_us": 5, "unit": "s"}'),
        ("t", '{"t": 5, "time_unit": "us"}'),
        ("t", '{"t": 5, "tUnits": "us", "unit": "s"}'),
        ("t.value", '{"t": {"value": 5, "unit": "us"}, "unit": "s"}'),
        ("timeUs", '{"timeUs": 5}'),
        ("t_us.mean", '{"t_us": {"mean": 5}}'),
        ("t", '{"t": 0.005, "rate": 3, "unit": "GB/s"}'),
    ],
)
def test_a_unit_in_json_wins_too(key, line):
    assert capture([line.encode()], json=key, unit="ms") == 5000


def test_a_metrics_name_stands_for_its_unit_and_bounds_are_in_the_declared_one(measure):
    (case,) = measure("""
        command: echo T 850 us B 500 MB/s L 2 s
        capture: {duration: {regex: 'T (\\d+)', unit: ms}, bandwidth_gbs: 'B (\\d+)', lag_ms: 'L (\\d+)'}
        validate: {max: {duration: 1}}
        repeats: 1
    """)
    assert [case.metrics[name] for name in ("duration_ns", "bandwidth_gbs", "lag_ms")] == [850e3, 0.5, 2000]
    assert "printed in us" in case.sources["duration_ns"]


def test_a_row_without_its_time_gets_a_warning(measure):
    cases = measure("""
        command: printf 'n,t,e\\n1,2,0\\n2,N/A,0\\n'
        capture: {rows: {params: {n: n}, metrics: {duration: {column: t, unit: ms}, error: e}}}
    """)
    assert [case.warnings for case in cases] == [[], ["its row has no time"]]


def test_matches_are_neither_cut_nor_repeated_across_a_long_output():
    text = b"".join(b"%s T %d\n" % (b"\xff" * 991, n) for n in range(20_000))
    chunks = [text[start : start + 65_536] for start in range(0, len(text), 65_536)]
    assert capture(chunks, regex=r"T (\d+)", take="sum") == sum(range(20_000))


def test_stderr_cannot_split_a_number_on_stdout():
    assert capture([(0, b"T 12"), (1, b"9 warnings\n"), (0, b"34\n")], regex=r"T (\d+)") == 1234


def test_json_lines_are_read_by_key():
    lines = b'{not json}\n{"other": 1}\n{"t": {"ms": 2.5}}\n'
    assert capture([lines], json="t.ms", unit="ms") == 2.5e6


def test_the_median_of_several_matches_is_an_estimate(measure):
    (case,) = measure("command: echo T 1 T 2 T 9\ncapture: {duration: {regex: 'T (.)', unit: s}}\nrepeats: 1")
    assert case.metrics["duration_ns"] == 2e9
    assert "duration_ns" in case.estimates
    assert "choose with `take`" in case.sources["duration_ns"]


def test_repeats_may_be_labelled_differently():
    assert capture([b"warm-up T 9\n[node-a] T 1\n[node-b] T 2\n"], regex=r"T (\d)") == 2
    assert capture([b'{"id": "ab", "t": 3}\n{"id": "cd", "t": 1}\n'], json="t") == 2


def test_repeats_may_differ_in_their_numbers_and_units():
    text = b"[10:01] run 1 took: 900 us\n[10:02] run 2 took: 1.1 ms\n[10:03] run 3 took: 1 ms\n"
    assert capture([text], regex=r"took: (\S+)", unit="ms") == 1e6


def test_a_bounded_capture_keeps_its_worst_match(measure):
    (case,) = measure(
        "command: echo a err 1 b err 4 c err 2\ncapture: {e: 'err (.)'}\nvalidate: {max: {e: 5}}"
    )
    assert (case.metrics["e"], case.estimates) == (4, [])


def test_a_capture_that_finds_nothing_fails_the_case_and_shows_the_output(project):
    done = project.run(
        "command: echo Elapsed 3\ncapture: {duration: {regex: 'TIME (.)', unit: ms}}", status=1
    )
    assert "no output matches the regex 'TIME (.)'\n  | Elapsed 3" in done.stderr
    assert project.cases()[0].metrics == {}


def test_a_time_of_zero_is_a_failure(measure):
    (case,) = measure("command: echo T 0.000\ncapture: {duration: {regex: 'T (.+)', unit: ms}}")
    assert (case.status, case.cause[:25]) == ("failed", "the time reported is 0 ns")


def test_patterns_bounds_and_exit_codes_sort_cases_by_status(measure):
    cases = measure("""
        command: [sh, -c, "{script}"]
        grid:
          script:
            - echo PASS err 1e-9
            - echo err 0
            - echo PASS err -0.5
            - echo PASS err nan
            - echo PASS err 0 err 0 err 7
            - exit 3
            - exit 77
            - echo not implemented; exit 1
            - echo PASS
        capture: {error: 'err (\\S+)'}
        validate: {regex: PASS, exit_code: 3, max: {error: 1e-6}}
        unsupported: {exit_code: 77, regex: not implemented}
    """)
    assert [case.status for case in cases] == ["ok", *["invalid"] * 5, "unsupported", "unsupported", "failed"]


ROWS = """
    command: ./sweep {out_dir}/rows.csv
    repeats: 1
    work: {bytes: size * 8}
    capture:
      rows:
        file: "{out_dir}/rows.csv"
        params: {backend: Backend, size: FFT Size}
        metrics: {duration: {column: Mean, deviation: Std Dev, unit: us}}
"""


def sweep(project, *rows, redirect=">"):
    lines = "\\n".join(["Backend,FFT Size,Mean,Std Dev", *rows])
    project.write("sweep", f"#!/bin/sh\nprintf '{lines}\\n' {redirect} \"$1\"\n")


def test_each_row_of_a_programs_own_sweep_is_a_case(measure, project):
    sweep(project, "a,1000,2,0.5", "b,2000,1e0,", "b,4000,n/a,")
    first, second, third = measure(ROWS)
    assert first.params == {"backend": "a", "size": 1000}
    assert (first.metrics, first.deviations) == (
        {"duration_ns": 2000, "bandwidth_gbs": 4},
        {"duration_ns": 500, "bandwidth_gbs": 1},
    )
    assert (second.metrics["bandwidth_gbs"], third.status) == (16, "failed")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["a,1,2,0", "a,1,3,0"], "line 3 repeats"),
        (["a,1,fast,0"], "line 2: 'fast' is not"),
        (["a,1"], "line 2 has 2 cells"),
        ([], "no rows"),
    ],
)
def test_a_bad_row_fails_with_its_line(measure, project, rows, cause):
    sweep(project, *rows)
    (case,) = measure(ROWS)
    assert (case.status, cause in case.cause) == ("failed", True)


def test_rows_of_an_earlier_run_are_never_merged_in(measure, project):
    spec = ROWS.replace("{out_dir}/", "")
    project.write("rows.csv", "Backend,FFT Size,Mean,Std Dev\nold,1,1,0\n")
    project.write("sweep", "#!/bin/sh\n")
    assert "stale" in measure(spec)[0].cause
    sweep(project, "new,1,1,0", redirect=">>")
    assert [case.params["backend"] for case in measure(spec)] == ["new"]


def test_a_parameter_chooses_what_is_captured_and_a_change_to_it_is_measured_again(measure):
    spec = """
        command: echo Copy 5 Add 7 Mul 9
        grid: {kind: [0, 1]}
        let: {op: "['Copy', 'Add'][kind]"}
        capture: {duration: {regex: '{op} (\\d{1,3})', unit: ns}}
        repeats: 1
    """
    assert [case.metrics["duration_ns"] for case in measure(spec)] == [5, 7]
    again = measure(spec.replace("'Add'", "'Mul'"), resume=True)
    assert [case.metrics["duration_ns"] for case in again] == [5, 9]
