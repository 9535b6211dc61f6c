def test_a_probe_behind_a_launcher_gets_the_specs_timeout(project):
    project.write("srun", "#!/bin/sh\nexec cat >/dev/null\n")
    spec = "command: 'true'\nrepeats: 1\ntimeout: 1\nprofilers: {nsys: {launcher: ./srun}}"
    assert "no answer in the spec's `timeout` of 1 s" in project.run(spec, status=1).stderr
