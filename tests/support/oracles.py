"""A custom oracle for tests of the loop."""

from al_loop import Choice, Verdict, Vote


class ScriptedOracle:
    """Answers from gold labels unless `name` or `verdict` overrides them, and records each call."""

    def __init__(self, pool, *, name=None, verdict=None, fail_after=None):
        self.gold = {pair.id: pair.relations[0] for pair in pool}
        self.name = name or (lambda index, relations: Choice(name=f"group {index}"))
        self.verdict = verdict or (lambda pair: None)
        self.fail_after = fail_after
        self.received_pairs, self.answered, self.candidate_lists, self.naming_call_count = (
            [],
            [],
            [],
            0,
        )

    def name_clusters(self, clusters, relations):
        self.naming_call_count += 1
        self.received_pairs += [pair for pairs in clusters.values() for pair in pairs]
        return {cluster: self.name(index, relations) for index, cluster in enumerate(clusters)}

    def label(self, pairs, relations, allowance_usd):
        self.candidate_lists.append(relations)
        self.received_pairs += [
            *pairs,
            *(pair for relation in relations for pair in relation.examples),
        ]
        for pair in pairs:
            if len(self.answered) == self.fail_after:
                raise KeyboardInterrupt
            self.answered.append(pair)
            choice = Choice(name=self.gold[pair.id])
            yield self.verdict(pair) or Verdict(pair.id, choice, (Vote(choice, "it says so"),) * 3)
