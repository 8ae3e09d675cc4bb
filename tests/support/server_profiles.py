"""The documented behaviour of nine common servers, on the loopback server.

    with open_profile("anthropic", pairs, monkeypatch) as (server, settings):
        al_loop.run(pool=pairs, **settings)

`settings` has the server's real URL. The HTTP transport sends every request to the loopback
server, so no host name is resolved and no other port is contacted.
"""

import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from urllib.parse import urlsplit

import httpx2
import openai

from tests.support.llm_server import LUNA, PRICES, LLMServer, get_message_text, make_error

KEY = "key-of-the-profile"
ALL_EFFORTS = ("none", "minimal", "low", "medium", "high")
_GEMINI_FIELDS = {"model", "messages", "max_tokens", "max_completion_tokens", "n", "temperature"}
_GEMINI_FIELDS |= {"response_format", "reasoning_effort"}
_OPENAI_CONTEXT_ERROR = (
    "This model's maximum context length is {limit} tokens. However, your messages resulted in "
    "{size} tokens (including 90 in the response_format schemas.)."
)


@dataclass(frozen=True)
class Profile:
    """One server with one model.

    Attributes:
        prices: The input, cached and output prices in USD per million tokens.
        listing: The names that /models lists, or the status with which it fails.
        rejections: The error message for each field that is rejected.
        efforts: The accepted values of `reasoning_effort`. None ignores the field.
        reasoning_tokens: The length of the reasoning at the default effort, and at any other but
            "none".
        reasoning_style: "hidden", "total" (counted only in `total_tokens`), "field", "tags",
            "closing tag" or "parts".
        context_error: The message for a prompt that is too long. None truncates it silently.
        flagged_error: The status and the error for a flagged text. None filters the output.
    """

    base_url: str
    model: str
    key_variable: str | None
    prices: tuple = (0, 0, 0)
    listing: tuple | int | None = None
    n: str = "accepted"
    rejections: dict = field(default_factory=dict)
    efforts: tuple | None = ALL_EFFORTS
    effort_error: str = "Unsupported value: 'reasoning_effort' does not support '{effort}'."
    reasoning_tokens: tuple = (600, 200)
    reasoning_style: str = "hidden"
    has_prompt_cache: bool = True
    context_tokens: int = 128_000
    context_error: str | None = _OPENAI_CONTEXT_ERROR
    flagged_error: tuple | None = None
    settings: dict = field(default_factory=dict)


_OPENAI_REJECTIONS = {
    "n": "Unsupported parameter: 'n' is not supported with this model.",
    "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
}
PROFILES = {
    "openai": Profile(
        "https://api.openai.com/v1",
        LUNA,
        "OPENAI_API_KEY",
        PRICES[LUNA],
        rejections=_OPENAI_REJECTIONS,
        flagged_error=(400, {"code": "invalid_prompt", "message": "Your prompt was flagged."}),
    ),
    "azure": Profile(
        "https://acme.openai.azure.com",
        "labeller",
        "AZURE_OPENAI_API_KEY",
        (0.11, 0.011, 0.55),
        listing=(LUNA,),
        rejections=_OPENAI_REJECTIONS,
        flagged_error=(400, {"code": "content_filter", "message": "The prompt was filtered."}),
        settings={"input_price": 0.11, "output_price": 0.55},
    ),
    "anthropic": Profile(
        "https://api.anthropic.com",
        "claude-haiku-4-5",
        "ANTHROPIC_API_KEY",
        (1, 1, 5),
        listing=401,
        rejections={"n": "n: Input should be 1"},
        efforts=None,
        reasoning_tokens=(0, 0),
        has_prompt_cache=False,
        context_error="prompt is too long: {size} tokens > {limit} maximum",
    ),
    "gemini": Profile(
        "https://generativelanguage.googleapis.com",
        "gemini-3-flash-preview",
        "GEMINI_API_KEY",
        (0.5, 0.05, 3),
        listing=("models/gemini-3-flash-preview", "models/gemini-2.5-flash"),
        rejections={"n": "Multiple candidates is not enabled for this model."},
        efforts=("low", "medium", "high"),
        effort_error="This model only works in thinking mode.",
        reasoning_style="total",
        context_error=(
            "The input token count ({size}) exceeds the maximum number of tokens allowed ({limit})."
        ),
    ),
    "openrouter": Profile(
        "https://openrouter.ai",
        "openai/gpt-6.2-sol",
        "OPENROUTER_API_KEY",
        (2, 0.1, 10),
        n="ignored",
        efforts=("low", "medium", "high"),
        effort_error="Reasoning is mandatory for this endpoint and cannot be disabled.",
        reasoning_style="field",
        flagged_error=(403, {"message": "Input was flagged.", "metadata": {"reasons": ["hate"]}}),
    ),
    "litellm": Profile(
        "http://localhost:4000",
        "anthropic/claude-sonnet-4-5",
        "LITELLM_PROXY_API_KEY",
        (3, 3, 15),
        listing=("anthropic/*",),
        rejections={
            name: f"UnsupportedParamsError: anthropic does not support parameters: ['{name}']"
            for name in ("n", "seed")
        },
        reasoning_tokens=(0, 200),
        reasoning_style="parts",
        has_prompt_cache=False,
        context_error="ContextWindowExceededError: the input is too long",
        flagged_error=(400, {"message": "litellm.ContentPolicyViolationError: blocked"}),
    ),
    "vllm": Profile(
        "http://localhost:8000",
        "openai/gpt-oss-20b",
        "VLLM_API_KEY",
        efforts=("low", "medium", "high"),
        reasoning_tokens=(5000, 2500),
        reasoning_style="closing tag",
    ),
    "ollama": Profile(
        "http://localhost:11434",
        "qwen3",
        None,
        listing=("qwen3:latest", "gemma3:4b"),
        n="ignored",
        reasoning_style="field",
        has_prompt_cache=False,
        context_tokens=4096,
        context_error=None,
    ),
    "llama.cpp": Profile(
        "http://localhost:8080",
        "qwen3-8b.gguf",
        "LLAMA_API_KEY",
        reasoning_style="tags",
        context_error="request ({size} tokens) exceeds the available context size ({limit} tokens)",
    ),
}
PAID_PROFILES = [name for name, profile in PROFILES.items() if any(profile.prices)]
LLAMA_CPP_SLOT_COUNT = 2


class ProfileServer(LLMServer):
    """An `LLMServer` that behaves as `PROFILES[name]`, with `overrides` for its fields.

    Attributes:
        context_tokens: The length of the context.
        flagged_text: A request that contains it is flagged.
        events: The number of "flagged", "truncated", "overflow" and "replayed" requests.
    """

    def __init__(self, name, pairs=(), overrides=None, **options):
        self.name = name
        self.profile = profile = replace(PROFILES[name], **overrides or {})
        key = KEY if profile.key_variable else None
        super().__init__(pairs, models=[profile.model], n=profile.n, key=key, **options)
        self.prices = {profile.model: profile.prices}
        self.reports_cost = name == "openrouter"
        self.context_tokens, self.flagged_text = profile.context_tokens, None
        self.events, self._responses = Counter(), {}

    def route_request(self, method, path, headers, content):
        if "/batches" in path and self.name == "anthropic":
            return make_error(404, "Not found.")
        response = super().route_request(method, path, headers, content)
        listing = self.profile.listing
        if path.endswith("/models") and listing and response and response[0] == 200:
            if isinstance(listing, int):
                return make_error(listing, "The listing failed.")
            return 200, {"data": [{"id": name} for name in listing]}
        if self.name == "gemini" and response and response[0] != 200:
            return response[0], [response[1]]
        return response

    def _answer_chat(self, body, batched):
        key = json.dumps(body, sort_keys=True)
        if self.name == "litellm" and key in self._responses:
            self.events["replayed"] += 1
            return None, self._responses[key]
        fault, response = super()._answer_chat(body, batched)
        if response and response[0] == 200 and fault is None:
            self._responses[key] = response
        return fault, response

    def _find_rejection(self, body):
        profile, effort = self.profile, body.get("reasoning_effort")
        if self.name == "gemini" and (unknown := body.keys() - _GEMINI_FIELDS):
            return make_error(400, f'Invalid JSON payload. Unknown name "{min(unknown)}".')
        for name in profile.rejections.keys() & body.keys():
            return make_error(400, profile.rejections[name])
        if self.name == "llama.cpp" and body.get("n", 1) > LLAMA_CPP_SLOT_COUNT:
            return make_error(400, "n_cmpl cannot be greater than the number of slots")
        if effort and profile.efforts is not None and effort not in profile.efforts:
            return make_error(400, profile.effort_error.format(effort=effort))
        if self.name in ("openai", "azure") and "temperature" in body and effort != "none":
            return make_error(400, "Unsupported value: 'temperature' with this reasoning effort.")
        if self._is_flagged(body) and profile.flagged_error:
            self.events["flagged"] += 1
            return profile.flagged_error[0], {"error": profile.flagged_error[1]}
        size = sum(len(get_message_text(message)) for message in body["messages"]) // 4
        size += body.get("max_tokens", 0) if self.name == "vllm" else 0
        if size > self.context_tokens and profile.context_error:
            self.events["overflow"] += 1
            message = profile.context_error.format(size=size, limit=self.context_tokens)
            return make_error(400, message)
        return super()._find_rejection(body)

    def _is_flagged(self, body):
        return self.flagged_text and self.flagged_text in json.dumps(body["messages"])

    def _get_token_limit(self, body):
        if self.name == "ollama":
            return body.get("max_tokens", self.context_tokens)
        return super()._get_token_limit(body)

    def _generate_response(self, body, prompt, scripted, random):
        response = super()._generate_response(body, prompt, scripted, random)
        usage, limit = response["usage"], self._get_token_limit(body)
        default_tokens, other_tokens = self.profile.reasoning_tokens
        effort = body.get("reasoning_effort")
        tokens = {None: default_tokens, "none": 0}.get(effort, other_tokens)
        answer_tokens = usage["completion_tokens"] // len(response["choices"])
        is_truncated = tokens > 0 and tokens + answer_tokens > limit
        self.events["truncated"] += is_truncated
        for choice in response["choices"]:
            if self._is_flagged(body):
                self.events["flagged"] += 1
                choice["finish_reason"], choice["message"]["content"] = "content_filter", None
            elif choice["message"]["content"]:
                self._add_reasoning(choice, min(tokens, limit), is_truncated)
        usage["completion_tokens"] = min(
            usage["completion_tokens"] + tokens * len(response["choices"]),
            limit * len(response["choices"]),
        )
        reasoning_tokens = min(tokens, limit) * len(response["choices"])
        usage["completion_tokens_details"] = {"reasoning_tokens": reasoning_tokens}
        if self.profile.context_error is None:
            usage["prompt_tokens"] = sum(len(get_message_text(m)) for m in body["messages"]) // 4
            if usage["prompt_tokens"] > self.context_tokens:
                self.events["overflow"] += 1
                usage["prompt_tokens"] = self.context_tokens
                # The model has lost the list of relations, but still answers in the schema.
                message = response["choices"][0]["message"]
                message["content"] = json.dumps({"why": "Truncated.", "relation": 0, "name": "?"})
        return response

    def _add_reasoning(self, choice, token_count, is_truncated):
        message, style = choice["message"], self.profile.reasoning_style
        answer = "" if is_truncated else message["content"]
        if self.name == "anthropic":  # It ignores the schema.
            answer = f"```json\n{answer}\n```"
        reasoning = 'Perhaps {"relation": 987654}, but no. '.ljust(4 * token_count, ".")
        if is_truncated:
            choice["finish_reason"] = "length"
        message["content"] = answer
        if style == "parts":
            parts = [{"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}]
            message["content"] = [*parts[:token_count], {"type": "text", "text": answer}]
        elif token_count and style == "field":
            message["reasoning"] = reasoning
        elif token_count and style in ("tags", "closing tag"):
            opening, closing = "<think>" * (style == "tags"), "</think>\n" * (not is_truncated)
            message["content"] = opening + reasoning + closing + answer

    def _charge_usage(self, body, usage, batched):
        details, system = usage["prompt_tokens_details"], body["messages"][0]
        has_breakpoint = "prompt_cache_breakpoint" in json.dumps(system)
        is_explicit = "prompt_cache_options" in body
        if not self.profile.has_prompt_cache or (is_explicit and not has_breakpoint):
            details["cached_tokens"] = 0
        # From GPT-5.6, a prefix is written to the cache at 1.25 times the price of input.
        is_written = self.name in ("openai", "azure") and (has_breakpoint or not is_explicit)
        prefix_tokens = len(get_message_text(system)) // 4
        if is_written and prefix_tokens >= 1024 and json.dumps(system) not in self._cached_prefixes:
            details["cache_write_tokens"] = prefix_tokens
            self.bill += 0.25 * prefix_tokens * self.profile.prices[0] / (2e6 if batched else 1e6)
        super()._charge_usage(body, usage, batched)
        if self.profile.reasoning_style == "total":
            usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
            usage["completion_tokens"] -= usage.pop("completion_tokens_details")["reasoning_tokens"]
        elif self.profile.reasoning_style != "hidden":
            del usage["completion_tokens_details"]


class _LoopbackTransport(httpx2.HTTPTransport):
    """Sends every request to `server`. Its Host header still names the original host."""

    def __init__(self, server):
        super().__init__(verify=False, limits=httpx2.Limits(max_connections=None))
        self._port = urlsplit(server.url).port

    def handle_request(self, request):
        path = request.url.path
        for prefix in ("/openai/v1", "/v1beta/openai", "/api/v1"):
            path = path.replace(prefix, "/v1", 1) if path.startswith(prefix) else path
        request.url = request.url.copy_with(
            scheme="http", host="127.0.0.1", port=self._port, path=path
        )
        return super().handle_request(request)


@contextmanager
def route_to_loopback(server, monkeypatch):
    """Make every client of the oracle connect to `server`, whatever its URL."""

    def create_client(client_type, **options):
        options |= {"transport": _LoopbackTransport(server), "trust_env": False}
        return client_type(**options)

    with monkeypatch.context() as patch:
        patch.setattr(
            openai, "DefaultHttpxClient", partial(create_client, openai.DefaultHttpxClient)
        )
        yield patch


@contextmanager
def open_profile(name, pairs, monkeypatch, overrides=None, **options):
    """Yield the server and the settings of its user, whose key is in the usual variable."""
    with (
        ProfileServer(name, pairs, overrides, **options) as server,
        route_to_loopback(server, monkeypatch) as patch,
    ):
        profile = server.profile
        if profile.key_variable:
            patch.setenv(profile.key_variable, KEY)
        yield server, {"base_url": profile.base_url, "model": profile.model} | profile.settings
