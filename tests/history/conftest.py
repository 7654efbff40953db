import pytest

import stallmap


class Seen:
    """What `report --json` says of some files."""

    def __init__(self, *paths, **options):
        self.profile = stallmap.load(*paths, cache=False, jobs=1, **options)
        self.report = stallmap.build_report(self.profile).to_dict()
        self.findings = {finding["cause"]: finding for finding in self.report["findings"]}

    @property
    def history(self):
        (only,) = self.report["histories"]
        return only

    def seconds(self, part):
        return self.history["account"][f"{part}_ns"] / 1e9


@pytest.fixture
def seen():
    return Seen


@pytest.fixture
def log(tmp_path):
    return tmp_path / "job.log"
