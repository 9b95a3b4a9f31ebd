"""The small real model that the tests of local models use."""

import json

HUB_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"


def altered(weights, folder, **files):
    """A model's folder with other settings in some JSON files. None removes a setting."""
    folder.mkdir()
    for source in weights.iterdir():
        if source.suffix == ".json" and source.stem in files:
            settings = json.loads(source.read_text()) | files[source.stem]
            kept = {name: value for name, value in settings.items() if value is not None}
            (folder / source.name).write_text(json.dumps(kept))
        else:
            (folder / source.name).symlink_to(source)
    return folder
