"""The oracle against each common server's behaviour, with only a URL, a model and a key."""

import json
import time
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from al_loop.db.answer_cache import AnswerCache
from al_loop.exceptions import ConfigurationError, OracleError
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.factory import probe_server
from al_loop.oracle.pricing.prices import Usage, find_prices
from al_loop.oracle.providers import errors
from al_loop.oracle.providers.context_window import ContextWindow
from al_loop.oracle.providers.openai.client import OpenAIClient
from al_loop.oracle.providers.openai.endpoint import OPENAI_URL, Endpoint
from al_loop.oracle.providers.openai.responses import ChatRequestError, parse_response
from al_loop.oracle.providers.reasoning import strip_reasoning
from al_loop.oracle.tasks.jobs import PromptJob
from al_loop.oracle.tasks.parsing import parse_json
from al_loop.oracle.tasks.prompts import PromptBuilder
from al_loop.oracle.tasks.schemas import ClassificationResponse
from tests.support.llm_server import GPT_4O, LUNA, LLMServer, make_error
from tests.support.oracle_factories import (
    IDS,
    RELATIONS,
    label_pairs,
    make_pairs,
    open_ledger,
    open_server_oracle,
    resolve_test_model,
    strip_labels,
)
from tests.support.server_profiles import KEY, PROFILES, open_profile

PAIRS = make_pairs(8)
DEFAULT_BACKOFF_SECONDS = errors.INITIAL_BACKOFF_SECONDS
ANSWER = '{"why": "", "relation": 1}'


def build_prompt(definition_length=1, pair=PAIRS[0]):
    relations = [replace(r, definition="It is so. " * definition_length) for r in RELATIONS]
    builder = PromptBuilder(OracleConfig())
    return builder.build_classification_prompts([pair], relations)[0]


def execute_prompts(oracle, *prompts):
    jobs = [PromptJob(prompt, partial(parse_json, ClassificationResponse)) for prompt in prompts]
    assert len(list(oracle.naming_executor.execute_jobs(jobs, lambda: 100))) == len(jobs)
    return jobs


def get_efforts(server):
    return [body.get("reasoning_effort") for body in server.requests]


@pytest.mark.parametrize("name", PROFILES)
def test_server_labels_every_pair_but_flagged_one(name, ledger, monkeypatch):
    with open_profile(name, PAIRS, monkeypatch, accuracy=1) as (server, settings):
        server.flagged_text = "Head3<"
        verdicts = label_pairs(open_server_oracle(server, ledger, **settings), PAIRS)
    assert {vote.failure for vote in verdicts.pop("p3").votes} == {"filtered"}
    assert {key: verdict.choice.relation_id for key, verdict in verdicts.items()} == {
        pair.id: IDS[pair.relations[0]] for pair in PAIRS if pair.id != "p3"
    }
    assert not any(vote.failure for verdict in verdicts.values() for vote in verdict.votes)
    assert ledger.get_spent_usd() == pytest.approx(server.bill, abs=1e-6)
    assert not server.events["replayed"]


@pytest.mark.parametrize(
    ("name", "overrides", "effort", "truncated_count"),
    [
        ("azure", {}, "none", 0),
        ("azure", {"model": "gpt-4o"}, "none", 1),
        ("openai", {"model": "gpt-5", "efforts": ("minimal", "low")}, "minimal", 0),
        ("ollama", {}, "none", 0),
        ("llama.cpp", {}, "none", 0),
        ("gemini", {}, "low", 0),
        ("vllm", {}, "low", 1),
        ("vllm", {"efforts": ()}, None, 2),
    ],
)
def test_lowest_effort_is_found_under_any_name(
    name, overrides, effort, truncated_count, ledger, monkeypatch
):
    with open_profile(name, PAIRS, monkeypatch, overrides) as (server, settings):
        oracle = open_server_oracle(server, ledger, **settings)
        jobs = execute_prompts(oracle, *(build_prompt(pair=pair) for pair in PAIRS))
    assert all(len(job.answers) == len(job.completions) == 1 for job in jobs)
    assert (get_efforts(server)[-1], server.events["truncated"]) == (effort, truncated_count)


def test_token_limit_has_ceiling(ledger, monkeypatch):
    overrides = {"reasoning_tokens": (10**5, 10**5)}
    with open_profile("vllm", PAIRS, monkeypatch, overrides) as (server, settings):
        oracle = open_server_oracle(server, ledger, **settings)
        (job,) = execute_prompts(oracle, build_prompt())
    assert [failure for _, failure in job.completions] == ["truncated"] * 3
    worst_case = oracle.naming_executor.builder.get_max_token_limit(job.prompt)
    assert 16_000 < max(body["max_tokens"] for body in server.requests) <= worst_case


def test_token_limit_is_lowered_to_fit_context(ledger, monkeypatch):
    overrides = {"reasoning_tokens": (900, 900), "context_tokens": 2048}
    with open_profile("vllm", PAIRS, monkeypatch, overrides) as (server, settings):
        (job,) = execute_prompts(open_server_oracle(server, ledger, **settings), build_prompt())
    assert (len(job.answers), server.events["overflow"]) == (1, 1)


def test_token_limit_is_lowered_to_model_maximum(ledger, monkeypatch):
    def reject_long_output(body):
        return make_error(400, "max_tokens is too large.") if body["max_tokens"] > 1500 else None

    with open_profile("gemini", PAIRS, monkeypatch, script=reject_long_output) as (
        server,
        settings,
    ):
        (job,) = execute_prompts(open_server_oracle(server, ledger, **settings), build_prompt())
    assert job.answers


def test_sampling_settings_are_sent_and_cached_separately(tmp_path):
    variants = [{}, {"temperature": 0}, {"temperature": 0.7}, {"max_tokens": 90}]
    variants.append({"reasoning_effort": "high"})
    with LLMServer(PAIRS) as server:
        for index, variant in enumerate([*variants, *variants, {"temperature": 0.0}]):
            server.requests.clear()
            with open_ledger(tmp_path / f"{index}.db") as ledger:
                assert label_pairs(open_server_oracle(server, ledger, **variant), PAIRS[:1])
            assert bool(server.requests) == (index < len(variants))
            assert all(variant.items() <= body.items() for body in server.requests)


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("gemini", {"reasoning_effort": "none"}, "rejects `reasoning_effort='none'`"),
        ("openai", {"temperature": 0.5, "reasoning_effort": "low"}, "rejects `temperature=0.5`"),
        ("gemini", {"max_tokens": 50}, "truncated.*larger `max_tokens`"),
        ("anthropic", {"batch": True}, "no Batch API"),
    ],
)
def test_probe_reports_unusable_setting(name, setting, message, ledger, monkeypatch):
    with open_profile(name, PAIRS, monkeypatch) as (server, settings):
        config = OracleConfig(**settings, **setting)
        with pytest.raises((ConfigurationError, OracleError), match=message):
            probe_server(config, config.model, ledger, open_cache=AnswerCache)
    assert ledger.get_spent_usd() == pytest.approx(server.bill, abs=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        f'<think>Is it {{"relation": 2}}?</think>\n{ANSWER}',
        f'Is it {{"relation": 2}}?</think>{ANSWER}',
        f'{{"relation": 2}}</think>{ANSWER}',
        f'<think>The text says </think>{{"relation": 2}}.</think>{ANSWER}',
        [{"type": "thinking", "thinking": "{"}, {"type": "text", "text": ANSWER}],
    ],
)
def test_answer_is_read_after_reasoning(content):
    response = parse_response({"choices": [{"message": {"content": content}}]})
    assert response.completions == [(ANSWER, None)]


@given(st.lists(st.sampled_from(["</think>", "<think>", "{", "}", ANSWER, " a"])).map("".join))
def test_quoted_tags_stay_in_answer(quotation):
    answer = json.dumps({"why": quotation, "relation": 2})
    assert strip_reasoning(answer) == answer
    assert strip_reasoning(f"<think>{quotation}</think>{answer}") == answer


def test_unfinished_reasoning_is_no_answer():
    assert not strip_reasoning(f"<think>Perhaps {ANSWER}")


@pytest.mark.parametrize(
    ("listing", "model"),
    [
        (401, "claude-haiku-4-5"),
        (500, "claude-haiku-4-5"),
        (("claude-haiku-4-5-20251001",), "claude-haiku-4-5"),
        (("models/claude-haiku-4-5",), "claude-haiku-4-5"),
        (("anthropic/*",), "anthropic/claude-haiku-4-5"),
    ],
)
def test_listing_does_not_refuse_named_model(listing, model, monkeypatch):
    overrides = {"listing": listing, "model": model}
    with open_profile("anthropic", PAIRS, monkeypatch, overrides) as (server, settings):
        assert resolve_test_model(**settings) == model
        server.key = "another key"
        with pytest.raises(OracleError, match=r"key was refused.*ANTHROPIC_API_KEY"):
            resolve_test_model(**settings)
    assert server.bill == 0


@pytest.mark.parametrize("name", PROFILES)
def test_each_key_is_sent_only_to_its_server(name, monkeypatch):
    for other in PROFILES.values():
        if other.key_variable:
            monkeypatch.setenv(other.key_variable, "sk-proj-secret")
    monkeypatch.setenv("OLLAMA_API_KEY", "secret")
    with open_profile(name, PAIRS, monkeypatch) as (server, settings):
        resolve_test_model(**settings)
    expected = f"Bearer {KEY if server.profile.key_variable else 'none'}"
    assert {headers["authorization"] for headers in server.headers} == {expected}


@pytest.mark.parametrize("key", ["sk-ant-made-up", "sk-or-made-up", "AIza-made-up"])
def test_key_of_another_service_is_withheld(key, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    assert Endpoint("https://api.anthropic.com.example/v1").get_api_key() is None
    with pytest.raises(ConfigurationError, match="No API key for OpenAI"):
        Endpoint(OPENAI_URL).get_api_key()


def test_timeout_ends_response_that_never_finishes(ledger):
    with LLMServer(PAIRS) as server:
        server.drip_count = 2
        with pytest.raises(ChatRequestError) as raised:
            OpenAIClient(Endpoint(server.url), timeout=0.3).get_json("/models")
        assert raised.value.is_transient
        assert label_pairs(open_server_oracle(server, ledger, timeout=1), PAIRS[:1])["p0"].choice
    assert ledger.get_spent_usd() > server.bill


@pytest.mark.parametrize(("status", "is_retried_for_minute"), [(429, True), (503, False)])
def test_rate_limit_is_retried_for_a_minute(status, is_retried_for_minute, monkeypatch):
    def raise_error():
        raise errors.LLMRequestError("Busy.", status)

    monkeypatch.setattr(errors, "INITIAL_BACKOFF_SECONDS", DEFAULT_BACKOFF_SECONDS)
    delays = []
    with pytest.raises(errors.LLMRequestError):
        errors.create_retry_policy(delays.append)(raise_error)
    assert (sum(delays) >= 60) == is_retried_for_minute


def test_run_outlasts_rate_limit_window(ledger):
    def reject_during_window(body):
        # A minute has 120 initial backoffs, which the tests shorten.
        elapsed_seconds = time.monotonic() - server.arrivals[0]
        is_limited = elapsed_seconds < 120 * errors.INITIAL_BACKOFF_SECONDS
        return make_error(429, "Slow down.") if is_limited else None

    with LLMServer(PAIRS, script=reject_during_window) as server:
        server.retry_after = 0
        verdicts = label_pairs(open_server_oracle(server, ledger), PAIRS)
    assert all(verdict.choice for verdict in verdicts.values())


@pytest.mark.parametrize("rejections", [{}, PROFILES["litellm"].rejections])
@pytest.mark.parametrize("batch", [False, True])
def test_votes_differ_behind_caching_proxy(rejections, batch, ledger, monkeypatch):
    overrides = {"rejections": rejections}
    with open_profile("litellm", PAIRS, monkeypatch, overrides) as (server, settings):
        verdicts = label_pairs(open_server_oracle(server, ledger, batch=batch, **settings), PAIRS)
    assert not server.events["replayed"]
    assert server.answered.total() == sum(len(verdict.votes) for verdict in verdicts.values())


@pytest.mark.parametrize("name", PROFILES)
def test_long_prompt_is_reported_and_keeps_schema(name, ledger, monkeypatch):
    long_prompts = [build_prompt(230, pair) for pair in PAIRS]
    overrides = {"context_tokens": 4096, "reasoning_tokens": (0, 0)}
    with open_profile(name, PAIRS, monkeypatch, overrides) as (server, settings):
        oracle = open_server_oracle(server, ledger, **settings)
        jobs = execute_prompts(oracle, *long_prompts)
        assert all(job.is_too_long and not job.completions for job in jobs)
        assert server.events["overflow"] <= 2
        context = oracle.naming_executor.builder.context
        prompt = next(filter(context.fits_prompt, map(build_prompt, range(230, 0, -20))))
        assert execute_prompts(oracle, prompt)[0].answers
        assert "response_format" in server.requests[-1]

        resumed = open_server_oracle(server, ledger, **settings)
        assert resumed.naming_executor.builder.context.max_tokens == context.max_tokens
        assert execute_prompts(resumed, long_prompts[0])[0].is_too_long


@given(st.integers(1, 400), st.floats(3, 4))
def test_whole_prompt_is_not_reported_as_truncated(definition_length, characters_per_token):
    prompt = build_prompt(definition_length)
    token_count = len(prompt.system.instructions + prompt.data) / characters_per_token
    assert not ContextWindow().is_truncated(prompt, int(token_count) + 1)


@pytest.mark.parametrize("reported_tokens", [1500, 2050, 4096])
def test_truncated_prompt_is_detected(reported_tokens):
    assert ContextWindow().is_truncated(build_prompt(200), reported_tokens)


@pytest.mark.parametrize(("status", "is_transient"), [(503, True), (200, True), (400, False)])
def test_job_distinguishes_transient_failure(status, is_transient, ledger):
    def fail_one_prompt(body):
        return make_error(status, "No.") if "Head1<" in body["messages"][1]["content"] else None

    with LLMServer(PAIRS, script=fail_one_prompt) as server:
        oracle = open_server_oracle(server, ledger)
        jobs = execute_prompts(oracle, *(build_prompt(pair=pair) for pair in PAIRS[:2]))
    has_transient_failure = [
        job.is_transient_abort or any(failure == "error" for _, failure in job.completions)
        for job in jobs
    ]
    assert has_transient_failure == [False, is_transient]


def test_batches_fit_queued_token_limit_and_remember_it(ledger):
    pairs = make_pairs(60)
    with LLMServer(pairs) as server:
        server.queued_token_limit = 5000
        for half in (pairs[:30], pairs[30:]):
            assert len(label_pairs(open_server_oracle(server, ledger, batch=True), half)) == 30
    assert [batch["status"] for batch in server.batches.values()].count("failed") == 1
    assert len(server.batches) <= 10
    assert ledger.get_spent_usd() == pytest.approx(server.bill)


def test_full_batch_queue_is_named_as_cause(ledger):
    with LLMServer(PAIRS) as server:
        server.queued_token_limit = 10
        with pytest.raises(OracleError, match=r"batch queue.*without `batch`"):
            label_pairs(open_server_oracle(server, ledger, batch=True), PAIRS)
    assert ledger.get_spent_usd() == 0


def test_batch_raises_token_limit_without_losing_votes(ledger, monkeypatch):
    with open_profile("vllm", PAIRS, monkeypatch) as (server, settings):
        verdicts = label_pairs(open_server_oracle(server, ledger, batch=True, **settings), PAIRS)
    assert server.events["truncated"]
    assert len(verdicts) == len(PAIRS)
    assert not any(vote.failure for verdict in verdicts.values() for vote in verdict.votes)


@pytest.mark.parametrize(("model", "cached_price"), [(LUNA, 0.005), (GPT_4O, 1.25)])
def test_cached_batch_input_has_its_own_price(model, cached_price, ledger):
    prices = find_prices(OracleConfig(), Endpoint(OPENAI_URL), model).apply_batch_discount()
    assert prices.compute_cost(Usage(1000, 0, 1000)) == pytest.approx(cached_price / 1000)
    relations = [replace(r, definition="A long definition. " * 30) for r in RELATIONS]
    with LLMServer(PAIRS) as server:
        oracle = open_server_oracle(server, ledger, model=model, batch=True, shortlist=0)
        assert len(list(oracle.label(strip_labels(PAIRS), relations, 1))) == len(PAIRS)
    assert ledger.get_spent_usd() == pytest.approx(server.bill, abs=1e-7)
