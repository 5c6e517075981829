"""The ledger's tables, with the titles of its sections."""

from cctlib import Runner
from cctlib.spec import Profile
from cctpaper.ledger import differences, page, rules, section, tally
from cctpaper.ledger.book import book
from cctpaper.ledger.claims import Ledger, judged_on
from cctpaper.released.ledger import Shelf

__all__ = ["differences", "page", "rules", "section", "tally"]
WORDS = book().sections["words"].title
NUMBERS = book().sections["numbers"].title
QUOTED = book().sections["quoted"].title


def judged(runner: Runner, profile: Profile) -> Ledger:
    return judged_on(Shelf(runner.find, profile, runner.benchmark))
