"""Pools whose relations differ enough in vocabulary for a random encoder to separate them."""

from dataclasses import replace

from al_loop.search.phrase import Phrase

TEMPLATES = {
    "born": ("X was born in the town of Y", "PER", "LOC"),
    "works": ("X works every day for Y", "PER", "ORG"),
    "sells": ("X quickly sells 1000 jugs to Y", "ORG", "ORG"),
    "moved": ("X has just moved away from Y", "PER", "LOC"),
}
BORN = TEMPLATES["born"][0]


def make_pairs(relation, count=20):
    template, head_type, tail_type = TEMPLATES[relation]
    pairs = [
        Phrase.parse(f"{template} {day}").fill_template("Alda", "Berin") for day in range(count)
    ]
    return [
        replace(
            pair,
            id=f"{relation}-{index}",
            head=replace(pair.head, type=head_type),
            tail=replace(pair.tail, type=tail_type),
            relations=(relation,),
        )
        for index, pair in enumerate(pairs)
    ]


POOL = [pair for relation in TEMPLATES for pair in make_pairs(relation)]


def get_pair_ids(relation):
    return {pair.id for pair in make_pairs(relation)}
