"""A small synthetic corpus and oracle factories, for the oracle's tests and its benchmark."""

from contextlib import contextmanager
from random import Random

from al_loop.data.pair import Pair, Span
from al_loop.data.relation import Relation
from al_loop.db.answer_cache import AnswerCache
from al_loop.db.database import Database
from al_loop.db.repositories.ledger import RunLedger
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.factory import open_oracle, resolve_model
from tests.support.llm_server import GPT_4O

# Adjacent phrases have words in common, so each relation has one most similar relation.
PHRASES = {
    "mother": "grew up in the family as a daughter of",
    "father": "grew up in the family as a son of",
    "place of birth": "saw the first_index light in the town of",
    "place of death": "saw the last light in the town of",
    "P108": "draws a salary from company",
    "P112": "started and funded company",
    "composer": "has music written by",
    "performer": "has music sung by",
}
RELATIONS = [Relation(n, name, f"Its {name}.") for n, name in enumerate(PHRASES, start=1)]
IDS = {relation.name: relation.id for relation in RELATIONS}


def make_pair(index, *labels, phrase=None):
    head, tail = f"Head{index}", f"Tail{index}"
    phrase = phrase or PHRASES.get(labels[0].lstrip("^"), "stood near")
    text = f"{head} {phrase} {tail}."
    end = len(text) - 1
    return Pair(f"p{index}", text, Span(0, len(head)), Span(end - len(tail), end), labels)


def make_pairs(count, labels=tuple(PHRASES), first_index=0):
    random = Random(0)
    return [
        make_pair(index, random.choice(labels)) for index in range(first_index, first_index + count)
    ]


def strip_labels(pairs):
    return [pair.strip_labels() for pair in pairs]


@contextmanager
def open_ledger(path, budget=None, durable=False):
    with Database(path, durable=durable) as database:
        yield RunLedger(database, budget)


def resolve_test_model(**settings):
    return resolve_model(OracleConfig(**settings), open_cache=AnswerCache)


def open_server_oracle(server, ledger, **settings):
    config = OracleConfig(**{"model": GPT_4O, "base_url": server.url} | settings)
    return open_oracle(config, ledger, open_cache=AnswerCache)


def open_simulated_oracle(pairs, ledger, seed=0, **settings):
    config = OracleConfig(kind="simulated", **settings)
    return open_oracle(config, ledger, open_cache=AnswerCache, pairs=pairs, seed=seed)


def label_pairs(oracle, pairs, relations=RELATIONS, allowance=1000.0):
    """Label `pairs` without their gold labels, and return the verdicts by pair id."""
    return {v.pair_id: v for v in oracle.label(strip_labels(pairs), relations, allowance)}
