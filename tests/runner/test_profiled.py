def test_another_package_can_add_a_profiler(project):
    project.write("plugin/mine-1.0.dist-info/METADATA", "Name: mine\nVersion: 1.0\n")
    project.write("plugin/mine-1.0.dist-info/entry_points.txt", "[profcollect.profilers]\nmine = mine:Mine\n")
    project.write(
        "plugin/mine.py",
        '''
        """A synthetic profiler, whose one kernel takes as many ns as the program prints."""
        from profcollect.parsers import Record
        from profcollect.profilers.base import Invocation, Profiler, Reading

        class Mine(Profiler):
            name, roles = "mine", ("trace",)

            def probe(self):
                return "1.0"

            def commands(self, job):
                return [Invocation(job.argv)]

            def read(self, job, output):
                return Reading([Record(kernel="k", metrics={"duration_ns": int(output), "calls": 1})])
        ''',
    )
    project.env["PYTHONPATH"] = str(project.folder / "plugin")
    project.run("command: echo 42\nprofilers: [mine]\nrepeats: 2")
    report = project.report()
    assert (report["cases"][0]["samples"]["duration_ns"], report["tools"]["mine"]) == ([42, 42], "1.0")


def test_a_probe_behind_a_launcher_gets_the_specs_timeout(project):
    project.write("srun", "#!/bin/sh\nexec cat >/dev/null\n")
    spec = "command: 'true'\nrepeats: 1\ntimeout: 1\nprofilers: {nsys: {launcher: ./srun}}"
    assert "no answer in the spec's `timeout` of 1 s" in project.run(spec, status=1).stderr
