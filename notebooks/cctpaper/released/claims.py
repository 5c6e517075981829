"""The paper's claims, by section."""

from cctpaper.ledger.book import book
from cctpaper.ledger.claims import claims_of
from cctpaper.ledger.judging import Claim


def numbers() -> list[Claim]:
    return claims_of(book().sections["numbers"])


def quoted() -> list[Claim]:
    return claims_of(book().sections["quoted"])


def in_words() -> list[Claim]:
    return claims_of(book().sections["words"])
