"""`stallmap comms`."""

from stallmap.cli.inputs import Json, Loader, Paths, reads_profiles
from stallmap.cli.output import Html, deliver


@reads_profiles
def command(loader: Loader, paths: Paths, output: Html = None, as_json: Json = False) -> None:
    """Show the counts, sizes, times and bandwidth of collectives.

    Example: stallmap comms comm_log.csv
    """
    from stallmap.topics.comms.api import comms

    result = comms(loader.load(paths))
    deliver(result, output, as_json)
