"""The ledger's rule, with a shelf that serves lists of records."""

from cctlib import Record
from cctlib.spec import Profile
from cctpaper.ledger import judging, shelf
from cctpaper.ledger.book import FAILS, HOLDS, INCONCLUSIVE, SMALL, UNTESTED, VERDICTS, Side, book
from cctpaper.ledger.judging import Claim, Entry, Finding, side, verdict
from cctpaper.ledger.scale import at_scale
from cctpaper.ledger.shelf import Find, FindBenchmark, NoRecords

__all__ = [
    "FAILS",
    "HOLDS",
    "INCONCLUSIVE",
    "SMALL",
    "UNTESTED",
    "VERDICTS",
    "Claim",
    "Entry",
    "Finding",
    "NoRecords",
    "at_scale",
    "side",
    "verdict",
]
RULES = book().rules


class Shelf(shelf.Shelf):
    """A released folder's recipes lack later settings, so a run that they lack is no error."""

    __slots__ = ()
    strict = False

    def runs(self, name: str, model: str, setting: str = "", **data: int) -> list[Record]:
        side = Side(model=model, setting=setting)
        if model == "wide-resnet":
            side = Side(model="linear", setting=model)
        return self.records([spec.update({"data": data}) for spec in self.specs(name, side)])

    def sweep(self, name: str, sweep: str, model: str) -> list[Record]:
        return self.records(self.specs(name, Side(model=model, sweep=sweep)))


def judge(
    claim: Claim, find: Find, profile: Profile = "laptop", benchmark: FindBenchmark = lambda _: None
) -> Entry:
    return judging.judge(claim, Shelf(find, profile, benchmark))
