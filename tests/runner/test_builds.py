"""Build tools go by the times of files, which can make every variant run the same code."""

import re
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.skipif(not (shutil.which("cc") and shutil.which("make")), reason="needs cc and make")

RUNS = "command: '{build_dir}/b'\ncapture: {value: 'V (\\S+)'}\nrepeats: 1\ngrid: {block: [1, 2]}\n"
MAKE = RUNS + "build: make OUT={build_dir} BLOCK={block}\n"
DIRECT = "F = 1\n$(OUT)/b: b.c\n\tcc -Iinc -DBLOCK=$(BLOCK)*$(F) b.c -o $@\n"


@pytest.fixture(autouse=True)
def source(project):
    project.write("inc/more.h", "#define MORE 0\n")
    project.write(
        "b.c", '#include <stdio.h>\n#include <more.h>\nint main(void) { printf("V %d", BLOCK + MORE); }\n'
    )


def values(cases):
    return [case.metrics.get("value") for case in cases]


def edit(project, name, old, new):
    path = project.folder / name
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    "makefile",
    [
        "$(OUT)/b: b.o\n\tcc b.o -o $@\nb.o: b.c\n\tcc -Iinc -DBLOCK=$(BLOCK) -c b.c\n",
        "all: b\n\tcp b $(OUT)/b\nb: b.c\n\tcc -Iinc -DBLOCK=$(BLOCK) b.c -o b\n",
    ],
)
def test_variants_never_share_what_make_leaves_among_the_sources(project, measure, makefile):
    project.write("Makefile", makefile)
    for resume in (False, True):
        assert (values(measure(MAKE, resume=resume)), project.load().warnings) == ([1, 2], [])


@pytest.mark.parametrize(
    ("makefile", "build"),
    [
        (DIRECT.replace("b.c\n", "b.c | data\n", 1), MAKE),
        (
            "$(OUT)/b: b.o | data\n\tcc b.o -o $@\nb.o:\n\tcc -Iinc -DBLOCK=$(BLOCK) -c b.c\n"
            "clean:\n\trm -f b.o\n",
            RUNS + "build: {steps: [make clean, 'make OUT={build_dir} BLOCK={block}']}",
        ),
    ],
)
def test_a_build_that_shares_no_code_does_not_repeat_its_other_rules(project, measure, makefile, build):
    project.write("Makefile", f"{makefile}data:\n\tmkdir data\n")
    assert values(measure(build)) == [1, 2]


def test_an_object_file_is_made_again_after_an_edit_that_make_cannot_see(project, measure):
    project.write("Makefile", "$(OUT)/b: b.o\n\tcc b.o -o $@\nb.o: b.c\n\tcc -Iinc -DBLOCK=1 -c b.c\n")
    spec = RUNS + "build: make OUT={build_dir}"
    assert set(values(measure(spec))) == {1}
    edit(project, "inc/more.h", "0", "5")
    assert set(values(measure(resume=True))) == {6}


def test_a_define_that_the_source_never_reads_gets_a_warning(project, measure):
    measure(RUNS + "build: cc -Iinc -DBLOCK=1 -DBLOK={block} b.c -o {build_dir}/b")
    assert "-DBLOK=1 and with -DBLOK=2 made the same program" in project.load().warnings[0]


@pytest.mark.parametrize("inputs", ["", "inputs: [b.c, inc]"])
@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [("rules/all.mk", "F = 1", "F = 10", [10, 20]), ("inc/more.h", "0", "5", [6, 7])],
)
def test_an_edit_that_make_would_overlook_is_built_afresh(project, measure, inputs, file, old, new, expected):
    project.write("Makefile", "include rules/all.mk\n")
    project.write("rules/all.mk", DIRECT)
    assert (values(measure(MAKE + inputs)), project.load().warnings) == ([1, 2], [])
    edit(project, file, old, new)
    assert values(measure(resume=True)) == expected


def test_a_variable_that_only_an_included_makefile_reads_reaches_the_build(project, measure):
    project.write("common.mk", DIRECT.replace("b.c", "../b.c").replace("-Iinc", "-I../inc"))
    project.write("src/Makefile", "include ../common.mk\n")
    assert values(measure(RUNS + "build: make -C src OUT={build_dir}\nenv: {BLOCK: '{block}'}")) == [1, 2]


def test_a_header_in_angle_brackets_on_the_include_path_causes_a_rebuild(project, measure):
    measure(RUNS + "build: cc -Iinc -DBLOCK={block} b.c -o {build_dir}/b")
    edit(project, "inc/more.h", "0", "5")
    assert values(measure(resume=True)) == [6, 7]


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_moved_cmake_run_resumes_with_its_samples(project, measure):
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)\nproject(b C)\nadd_executable(b b.c)\n"
        "target_include_directories(b PRIVATE inc)\ntarget_compile_definitions(b PRIVATE BLOCK=${BLOCK})\n",
    )
    steps = "build: {steps: ['cmake -S . -B {build_dir} -DBLOCK={block}', 'cmake --build {build_dir}']}"
    before = [case.samples for case in measure(RUNS + steps, only={"block": 2})]
    project.folder = project.folder.rename(project.folder.with_name(f"{project.folder.name}-moved"))
    assert [case.samples for case in measure(resume=True, only={"block": 2})] == before


def test_a_build_that_fails_hides_the_samples_and_loses_none(project, measure):
    before = [case.samples for case in measure(RUNS + "build: cc -Iinc -DBLOCK={block} b.c -o {build_dir}/b")]
    edit(project, "b.c", "int main", "oops int main")
    for _ in range(2):
        assert [(case.status, case.metrics) for case in measure(resume=True)] == [("failed", {})] * 2
    edit(project, "b.c", "oops ", "")
    assert [case.samples for case in measure(resume=True)] == before
    edit(project, "b.c", "int main", "oops int main")
    measure(resume=True)
    edit(
        project,
        "b.c",
        'oops int main(void) { printf("V',
        'int main(void) { printf("V 1%d ", BLOCK); printf("W',
    )
    assert values(measure(resume=True)) == [11, 12]


# Like nvcc, it makes other bytes each time.
UNSTEADY = "$(OUT)/b: b.c\n\tcc -Iinc -DBLOCK=$(BLOCK) b.c -o $@\n\techo $$$$ >> $@\n"


def test_an_unsteady_compiler_is_not_run_again_without_cause(project, measure):
    project.write("Makefile", UNSTEADY + "\techo // $$$$ > generated.h\n")
    for _ in range(2):  # the second run finds the first one's header
        before = [case.samples for case in measure(MAKE)]
        project.write("NOTES.md", "")
        assert ([case.samples for case in measure(resume=True)], project.load().warnings) == (before, [])


def test_a_kernel_that_make_copies_beside_the_program_is_part_of_it(project, measure):
    project.write("k.cl", "V 7")
    project.write("Makefile", "$(OUT)/k.cl: k.cl\n\tsed s/$$/$(BLOCK)/ k.cl > $@\n\tcp /bin/cat $(OUT)\n")
    spec = MAKE.replace("'{build_dir}/b'", "sh -c 'cd $0; ./cat k.*' {build_dir}")
    assert (values(measure(spec)), project.load().warnings) == ([71, 72], [])
    project.write("k.cl", "V 9")
    assert values(measure(resume=True)) == [91, 92]


def test_a_library_that_make_builds_among_the_sources_is_part_of_the_program(project, measure):
    project.write("l.c", "int value(void) { return 7; }")
    project.write("m.c", '#include <stdio.h>\nint value(void);\nint main(void) { printf("V %d", value()); }')
    project.write(
        "Makefile", "m: m.c libl.so\n\tcc m.c ./libl.so -o m\nlibl.so: l.c\n\tcc -shared -fPIC l.c -o $@\n"
    )
    before = measure("build: make\ncommand: ./m\ncapture: {value: 'V (.)'}")[0].samples
    assert measure(resume=True)[0].samples == before
    edit(project, "l.c", "7", "9")
    assert values(measure(resume=True)) == [9]


IN_TREE = (
    "$(OUT)/b: obj/b.o\n\tcc obj/b.o -o $@\n"
    "obj/b.o: b.c | obj\n\tcc -Iinc -DBLOCK=$(BLOCK) -c b.c -o $@\nobj:\n\tmkdir obj\n"
)


@pytest.mark.parametrize(
    "build",
    [
        "make OUT={build_dir} BLOCK={block}",
        "./build.sh {build_dir} {block}",
        "make OUT={build_dir}\nenv: {BLOCK: '{block}'}",
    ],
)
def test_make_never_takes_up_the_objects_of_an_earlier_run(project, measure, build):
    project.write("Makefile", IN_TREE)
    project.write("build.sh", "#!/bin/sh\nmake OUT=$1 BLOCK=$2\n")
    assert [values(measure(f"{RUNS}build: {build}", only={"block": block})) for block in (1, 2)] == [[1], [2]]


def test_make_sees_a_variable_of_the_shell_change(project, measure, monkeypatch):
    project.write("Makefile", "b: b.c\n\tcc -Iinc -DBLOCK=$(BLOCK) b.c -o b\n")
    for value, resume in ((3, False), (4, False), (5, True)):
        monkeypatch.setenv("BLOCK", str(value))
        assert values(measure("build: make\ncommand: ./b\ncapture: {value: 'V (.)'}", resume=resume)) == [
            value
        ]


def test_a_build_in_place_is_made_again_when_the_spec_returns_to_it(measure):
    spec = "build: cc -Iinc -DBLOCK={} b.c -o b\ncommand: ./b\ncapture: {{value: 'V (.)'}}\nrepeats: 1"
    assert [values(measure(spec.format(block), resume=True)) for block in (1, 2, 1)] == [[1], [2], [1]]


def test_a_build_in_its_own_folder_gets_every_variable(project, measure):
    project.write("generate", "#!/bin/sh\nprintenv > $1/env.txt\n")
    spec = RUNS.replace("'{build_dir}/b'", "sed -n 's/^ANY=/V /p' {build_dir}/env.txt")
    cases = measure(spec + "build: ./generate {build_dir}\nenv: {ANY: '{block}'}")
    assert (values(cases), project.load().warnings) == ([1, 2], [])


def test_a_build_in_place_serves_cases_that_differ_in_a_variable_which_it_does_not_read(project, measure):
    spec = RUNS.replace("{build_dir}", ".") + "build: cc -Iinc -DBLOCK=7 b.c -o b\nenv: {%s: '{block}'}"
    assert values(measure(spec % "OMP_NUM_THREADS")) == [7, 7]
    assert "write its output into {build_dir}" in project.run(spec % "CPATH", status=2).stderr


def test_variants_that_overwrite_one_library_are_not_timed_with_the_last(project, measure):
    project.write("l.c", "int value(void) { return BLOCK; }")
    project.write("m.c", '#include <stdio.h>\nint value(void);\nint main(void) { printf("V %d", value()); }')
    project.write(
        "Makefile",
        "$(OUT)/b: m.c libl.so\n\tcc m.c ./libl.so -o $@\n"
        "libl.so: l.c\n\tcc -DBLOCK=$(BLOCK) -shared l.c -o $@\n",
    )
    first, second = measure(MAKE)
    assert (first.status, "overwritten libl.so" in first.cause, second.metrics["value"]) == (
        "failed",
        True,
        2,
    )


def test_a_header_that_only_the_compiler_finds_causes_a_rebuild(project, measure, tmp_path_factory):
    header = tmp_path_factory.mktemp("elsewhere") / "more.h"
    header.write_text("#define MORE 0\n")
    project.write("flags", f"-isystem {header.parent}")
    measure(RUNS + "build: cc @flags -DBLOCK={block} b.c -o {build_dir}/b")
    header.write_text("#define MORE 5\n")
    assert values(measure(resume=True)) == [6, 7]


def test_variants_are_built_from_one_version_of_a_source_that_is_edited_meanwhile(project, measure):
    steps = "['cc -Iinc -DBLOCK={block} b.c -o {build_dir}/b', 'sed -i s/0/5/ inc/more.h']"
    assert values(measure(RUNS + f"build: {{steps: {steps}}}")) == [6, 7]


def test_a_source_that_is_edited_after_the_builds_waits_for_the_next_resume(project, measure):
    spec = RUNS.replace("'{build_dir}/b'", "sh -c '{build_dir}/b; sed -i s/0/5/ in?/more.?'")
    assert values(measure(spec + "build: cc -Iinc -DBLOCK={block} b.c -o {build_dir}/b")) == [1, 2]
    assert project.load().warnings[0].startswith("inc/more.h changed while the cases ran")
    assert values(measure(resume=True)) == [6, 7]


OBJECTS = "V ?= 1\nb: b.o\n\tcc b.o -o b\nb.o: b.c\n\tcc -Iinc -DBLOCK=$(V) -c b.c\n"
RUNS_IN_PLACE = "command: ./b\ncapture: {value: 'V (\\S+)'}\nrepeats: 1\n"


@pytest.mark.parametrize("resume", [False, True])
def test_a_setups_make_never_keeps_the_objects_of_other_settings(project, measure, monkeypatch, resume):
    def value(setup):
        return values(measure(f"{RUNS_IN_PLACE}setup: {setup}", resume=resume))[0]

    project.write("Makefile", OBJECTS)
    assert [value(f"make {setting}") for setting in ("V=8", "V=32", "V=8", "")] == [8, 32, 8, 1]
    edit(project, "Makefile", "?= 1", "?= 2")
    assert value("make") == 2
    monkeypatch.setenv("V", "3")
    assert value("make") == 3
    edit(project, "inc/more.h", "0", "10")
    assert value("make") == 13
    subprocess.run(["make", "-B", "V=50"], cwd=project.folder, check=True)
    assert [value("make"), value("make\nenv: {V: 4}")] == [13, 14]


def test_a_setups_make_does_not_trust_a_build_made_by_hand(project, measure):
    project.write("Makefile", OBJECTS)
    subprocess.run(["make", "V=50"], cwd=project.folder, check=True)
    assert values(measure(RUNS_IN_PLACE + "setup: make")) == [1]


def test_a_setups_make_generates_data_again_for_other_variables(project, measure):
    project.write("Makefile", "N = 1\ndata:\n\techo V $(N) > data\n")
    spec = RUNS_IN_PLACE.replace("./b", "cat data") + "setup: make "
    assert [values(measure(spec + setting)) for setting in ("N=2", "N=3", "")] == [[2], [3], [1]]


def test_a_setup_builds_incrementally_while_only_sources_change(project, measure, monkeypatch):
    project.write("other.c", "int other;")
    rule = "other.o: other.c\n\tcc -c other.c\n\techo >> compiled.log\n"
    project.write("Makefile", OBJECTS.replace("b: b.o", "b: b.o other.o") + rule)
    assert values(measure(RUNS_IN_PLACE + "setup: make V=8")) == [8]
    for number, resume in enumerate((False, True, False), 1):
        edit(project, "b.c", "BLOCK", "1 + BLOCK")
        monkeypatch.setenv("OMP_NUM_THREADS", str(number))
        assert values(measure(resume=resume)) == [8 + number]
    assert len(project.lines("compiled.log")) == 1


def test_a_rule_that_cannot_run_twice_fails_with_the_way_out(project, measure):
    project.write("Makefile", OBJECTS.replace("b: b.o", "b: b.o | data") + "data:\n\tln -s b.c data\n")
    measure(RUNS_IN_PLACE + "setup: make V=8")
    assert "-o TARGET" in measure(RUNS_IN_PLACE + "setup: make V=9")[0].cause
    assert values(measure(RUNS_IN_PLACE + "setup: make -o data V=9")) == [9]


@pytest.mark.parametrize(
    "variants",
    [
        "targets: {x: {setup: make V=8}, y: {setup: make V=32}}",
        "setup: make\ntargets: {x: {env: {V: 8}}, y: {env: {V: 32}}}",
    ],
)
def test_setups_that_overwrite_one_program_are_not_timed_with_the_last(project, measure, variants):
    project.write("Makefile", OBJECTS)
    for resume in (False, True):
        cases = measure(RUNS_IN_PLACE + variants, resume=resume)
        assert values(cases) in ([None, 32], [8, None])
        assert "another setup has overwritten b" in "".join(case.cause for case in cases)


needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
CMAKE = (
    "cmake_minimum_required(VERSION 3.10)\nproject(b C)\nadd_executable(b b.c)\ninclude_directories(inc)\n"
)


@needs_cmake
@pytest.mark.parametrize(("configure", "expected"), [("", [1, None]), ("rm -f out/CMakeCache.txt", [1, 2])])
def test_variants_never_get_the_flags_that_a_shared_cmake_folder_has_kept(
    project, measure, configure, expected
):
    project.write("CMakeLists.txt", CMAKE)
    project.write("build.sh", f"#!/bin/sh\n{configure}\ncmake -B out && cmake --build out && cp out/b $1")
    cases = measure(RUNS + "build: ./build.sh {build_dir}\nenv: {CFLAGS: '-DBLOCK={block}'}")
    assert values(cases) == expected
    assert configure or "out/CMakeCache.txt has kept CMAKE_C_FLAGS" in cases[1].cause


@needs_cmake
def test_a_setup_never_gets_the_settings_that_cmake_has_kept_from_an_earlier_run(
    project, measure, monkeypatch
):
    def outcome(options):
        spec = f"setup: {{steps: ['cmake -B out {options}', 'cmake --build out']}}"
        (case,) = measure(RUNS_IN_PLACE.replace("./b", "out/b") + spec)
        return case.metrics.get("value") or re.search(r"has kept (\w+)", case.cause)[1]

    project.write("CMakeLists.txt", CMAKE + "target_compile_definitions(b PRIVATE BLOCK=1${MORE})\n")
    monkeypatch.setenv("CFLAGS", "-O1")
    assert [outcome(options) for options in ("-DMORE=2", "-DMORE=3", "", "")] == [12, 13, "MORE", "MORE"]
    assert [outcome("-UMORE"), outcome("")] == [1, 1]
    monkeypatch.delenv("CFLAGS")
    assert [outcome(""), outcome("-DCMAKE_C_FLAGS=-O2")] == ["CMAKE_C_FLAGS", 1]
