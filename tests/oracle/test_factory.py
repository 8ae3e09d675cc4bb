import pytest

from al_loop.exceptions import UserError
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.pricing.prices import Usage, find_prices
from al_loop.oracle.providers.openai.endpoint import OPENAI_URL, Endpoint
from al_loop.oracle.providers.openai.request_builder import ChatRequestBuilder
from al_loop.oracle.providers.openai.responses import ChatRequestError
from al_loop.oracle.tasks.prompts import PromptBuilder
from tests.support.llm_server import GPT_4O, LUNA, LLMServer
from tests.support.oracle_factories import (
    RELATIONS,
    label_pairs,
    make_pairs,
    open_server_oracle,
    resolve_test_model,
)

PAIRS = make_pairs(3)


@pytest.mark.parametrize(
    ("models", "expected"), [([LUNA, GPT_4O], GPT_4O), (["a", LUNA], LUNA), (["smol"], "smol")]
)
def test_default_model_is_first_served(models, expected):
    with LLMServer(models=models) as server:
        assert resolve_test_model(base_url=server.url) == expected
    assert not server.requests


def test_retired_model_is_skipped_unless_named():
    with LLMServer() as server:
        server.shutdown_dates = {GPT_4O: "2020-01-14", LUNA: "2999-01-01"}
        assert resolve_test_model(base_url=server.url) == LUNA
        for model in (GPT_4O, "typo"):
            with pytest.raises(UserError, match=f"does not serve {model}.*{LUNA}"):
                resolve_test_model(base_url=server.url, model=model)
    assert server.bill == 0


def test_missing_key_error_lists_alternatives():
    with pytest.raises(UserError, match=r"OPENAI_API_KEY.*`base_url`.*oracle=.simulated"):
        Endpoint(OPENAI_URL).get_api_key()


def test_rejected_key_is_never_shown_or_stored(monkeypatch, ledger, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong-secret")
    with LLMServer(PAIRS, key="sk-right-secret") as server:
        for attempt in (
            lambda: resolve_test_model(base_url=server.url),
            lambda: label_pairs(open_server_oracle(server, ledger), PAIRS),
        ):
            with pytest.raises(UserError, match="key was refused") as raised:
                attempt()
            assert "secret" not in str(raised.value)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-right-secret\n")
        assert len(label_pairs(open_server_oracle(server, ledger), PAIRS)) == len(PAIRS)
    assert not any(b"-secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_openai_key_requires_trusted_base_url(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-proj-made-up")
    assert Endpoint(OPENAI_URL).get_api_key() == key
    with LLMServer(key=key) as server:
        with pytest.raises(UserError, match=r"provided: none.*OPENAI_BASE_URL"):
            resolve_test_model(base_url=server.url)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert resolve_test_model(base_url=server.url) == GPT_4O


def test_resolve_model_detects_unreachable_endpoint():
    with LLMServer() as server:
        pass
    with pytest.raises(UserError, match="cannot be reached"):
        resolve_test_model(base_url=server.url, model=GPT_4O)


def test_local_model_is_free_and_bypasses_proxy(monkeypatch, ledger):
    with LLMServer() as proxy, LLMServer(PAIRS, models=["smol"]) as server:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
        verdicts = label_pairs(open_server_oracle(server, ledger, model="smol"), PAIRS, allowance=0)
    assert len(verdicts) == len(PAIRS)
    assert ledger.get_spent_usd() == 0


def test_remote_model_requires_prices():
    remote = Endpoint("https://llm.example/v1")
    with pytest.raises(UserError, match="`input_price`"):
        find_prices(OracleConfig(), remote, "house-model")
    with pytest.raises(UserError, match="both"):
        find_prices(OracleConfig(input_price=1), remote, "house-model")
    prices = find_prices(OracleConfig(input_price=1, output_price=3), remote, "house-model")
    assert prices.compute_cost(Usage(10**6, 10**6)) == 4


@pytest.mark.parametrize(
    ("base_url", "expected"),
    [
        ("http://localhost:11434", "http://localhost:11434/v1"),
        (" http://localhost:8080/v1/", "http://localhost:8080/v1"),
        ("https://acme.openai.azure.com/", "https://acme.openai.azure.com/openai/v1"),
    ],
)
def test_base_url_is_normalized(base_url, expected):
    assert Endpoint.from_config(OracleConfig(base_url=base_url)).url == expected


@pytest.mark.parametrize("url", ["localhost:8080", "http://me:secret@localhost/v1", "http://a:b"])
def test_invalid_base_url_is_rejected(url):
    with pytest.raises(UserError, match="`base_url`"):
        Endpoint.from_config(OracleConfig(base_url=url))


def test_reasoning_model_request_uses_supported_parameters():
    (prompt,) = PromptBuilder(OracleConfig()).build_classification_prompts(PAIRS[:1], RELATIONS)
    builder = ChatRequestBuilder(Endpoint(OPENAI_URL), LUNA)
    request = builder.build_request(prompt, 3)
    body = request.body
    assert not {"n", "max_tokens", "temperature"} & body.keys()
    assert (body["reasoning_effort"], body["service_tier"]) == ("none", "default")
    assert "prompt_cache_breakpoint" in body["messages"][0]["content"][0]
    assert not builder.drop_unsupported_parameter(
        request, ChatRequestError({"message": "The prompt is too long."}, 400)
    )
    assert builder.drop_unsupported_parameter(
        request, ChatRequestError({"param": "reasoning_effort", "message": "No."}, 400)
    )
    retried = builder.build_request(prompt)
    assert retried.body["max_completion_tokens"] == retried.max_tokens > request.max_tokens + 1000
