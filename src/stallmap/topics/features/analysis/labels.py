"""Which folder gives a profile its label."""

import os
from collections import Counter
from collections.abc import Sequence

from stallmap.model.profile import Profile


def folder_of(source: str) -> str:
    return os.path.dirname(os.path.abspath(source))


def label_folders(members: Sequence[tuple[str, str]]) -> list[str]:
    """For each `(run, source)`, its own folder, or the one above in `LABEL/run/file`.

    That layout shows in folders that hold one run each, under several folders that hold several.
    """
    folders = [folder_of(source) for _, source in members]
    runs = {(folder, run) for folder, (run, _) in zip(folders, members, strict=True)}
    above = Counter(map(os.path.dirname, set(folders)))
    if len(runs) == len(set(folders)) and len(above) > 1 and min(above.values()) > 1:
        return [os.path.dirname(folder) for folder in folders]
    return folders


def is_labelled(profile: Profile) -> bool:
    """Whether the inputs look like a set of labelled workloads. It loads no spans.

    Two folders with a trace in each are more likely a job before and after a change.
    """
    if profile.stored("features").height:
        return True
    summaries = profile.stored("ops").select("run", "source").unique().rows()
    members = list({*summaries, *((part.run, part.source) for part in profile.ranks)})
    runs = {(folder, run) for folder, (run, _) in zip(label_folders(members), members, strict=True)}
    sizes = Counter(folder for folder, _ in runs)
    return sum(size > 1 or not profile.ranks for size in sizes.values()) > 1
