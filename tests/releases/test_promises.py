from pathlib import Path

import pytest

from tests.releases.surface import surface

RELEASES = sorted(Path(__file__).parent.glob("*.txt"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_a_program_written_against_a_release_keeps_working(release):
    promised = set(release.read_text().splitlines())
    assert len(promised) > 1000
    assert promised - surface() == set()
