"""`profcollect schema`."""


def schema() -> None:
    """Print the JSON Schema of a spec, for completion and checks in an editor.

    \b
      profcollect schema > profcollect.schema.json
    """
    import json

    from profcollect.profilers import PROFILERS
    from profcollect.spec.keys import spec_schema

    print(
        json.dumps(spec_schema({name: profiler.Settings for name, profiler in PROFILERS.items()}), indent=2)
    )
