"""The common OpenAI-compatible servers, and how each is recognized from its URL."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Server:
    """One kind of server.

    Attributes:
        key_variables: The environment variables that hold its key, in order of precedence.
        domains: The domains of a hosted service, which requires a key.
        local_port: The default port of a server that the user runs.
        base_path: The path of its API, for a `base_url` that has none.
        key_pattern: Matches the start of the keys that it issues.
        is_vendor: It runs its own models, caches no responses, and never truncates a prompt.
        is_free: A model without a published price costs nothing, even if it requires a key.
        supports_n: Whether it can return several completions for one request.
    """

    name: str
    key_variables: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    local_port: int | None = None
    base_path: str = "/v1"
    key_pattern: str | None = None
    is_vendor: bool = False
    is_free: bool = False
    supports_n: bool = True


OPENAI = Server(
    "OpenAI",
    ("OPENAI_API_KEY",),
    ("api.openai.com",),
    key_pattern=r"sk-(proj|svcacct|admin)-|sk-\w+T3BlbkFJ",
    is_vendor=True,
)
AZURE = Server(
    "Azure",
    ("AZURE_OPENAI_API_KEY",),
    ("openai.azure.com", "services.ai.azure.com", "cognitiveservices.azure.com"),
    base_path="/openai/v1",
    is_vendor=True,
)
OPENROUTER = Server(
    "OpenRouter",
    ("OPENROUTER_API_KEY",),
    ("openrouter.ai",),
    base_path="/api/v1",
    key_pattern="sk-or-",
    supports_n=False,
)
UNKNOWN_SERVER = Server("an unknown server")
SERVERS = (
    OPENAI,
    AZURE,
    Server(
        "Anthropic",
        ("ANTHROPIC_API_KEY",),
        ("api.anthropic.com",),
        key_pattern="sk-ant-",
        is_vendor=True,
        supports_n=False,
    ),
    Server(
        "Gemini",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("generativelanguage.googleapis.com",),
        base_path="/v1beta/openai",
        key_pattern="AIza",
        is_vendor=True,
    ),
    OPENROUTER,
    Server("LiteLLM", ("LITELLM_PROXY_API_KEY", "LITELLM_API_KEY"), local_port=4000),
    Server("vLLM", ("VLLM_API_KEY",), local_port=8000, is_free=True),
    Server("llama.cpp", ("LLAMA_API_KEY",), local_port=8080, is_free=True),
    # OLLAMA_API_KEY is the key of the hosted service, and a local Ollama accepts none.
    Server("Ollama", local_port=11434, supports_n=False),
    Server("Ollama Cloud", ("OLLAMA_API_KEY",), ("ollama.com",), supports_n=False),
)
