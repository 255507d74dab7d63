"""The search for the device that `resources` names. Its answers are the same on either."""

from distfrag._neighbours.queries import Queries
from distfrag._neighbours.search import Search
from distfrag._runtime.cards import require_card, wants_card


def search_type() -> type[Search]:
    if not wants_card():
        return Search
    require_card()
    from distfrag._neighbours.card.search import CardSearch

    return CardSearch


def queries_type() -> type[Queries]:
    if not wants_card():
        return Queries
    require_card()
    from distfrag._neighbours.card.search import CardQueries

    return CardQueries
