"""The validated settings of a run. A recipe is a preset of the model's settings."""

import difflib
import logging
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    field_validator,
    model_validator,
)

from al_loop.exceptions import ConfigurationError
from al_loop.model.config import RECIPES, ModelConfig, get_ignored_settings
from al_loop.model.document.base import DOCUMENT_MODEL_SETTINGS
from al_loop.oracle.config import OracleConfig
from al_loop.query_strategies.registry import STRATEGIES, get_strategy_name
from al_loop.utils.files import AnyPath

ConfigSource = AnyPath | Mapping[str, Any]
"""The path of a TOML file, or a mapping with the same structure."""

Selection = Annotated[
    str | Callable[..., Any], PlainSerializer(get_strategy_name, str, when_used="json")
]

QueryFraction = Annotated[float, Field(gt=0, le=1)] | Literal["auto"]

DEFAULT_BUDGET_USD = 5.0
DEFAULT_QUERY_FRACTION = 0.1
DEFAULT_DOCUMENT_VOTES = 3
READING_SETTINGS = ("column", "terms", "ner", "language")

_SECTION_FIELDS = {
    "oracle": [field.name for field in fields(OracleConfig)],
    "model": [field.name for field in fields(ModelConfig)],
}
# The oracle setting that a scalar under a section's name sets, as in `oracle = "simulated"`.
_SHORTHANDS = {"oracle": "kind", "model": "model"}

log = logging.getLogger(__name__)


class Settings(BaseModel):
    """All parameters of a run, apart from its data.

    Attributes:
        relations: The number of new relations in the pool, or a file of initial relations.
        closed_schema: Output only the relations of that file, or no relation. It is stored as the
            hash of the file's entity types.
        query_fraction: The fraction of the pool that is sent to the oracle in each round, or
            "auto" to spread the whole budget over the rounds.
        random_share: The fraction of those queries that is drawn uniformly at random.
        selection: The query strategy: a built-in name, "module:function", or a function.
        stop_below: Stop after a round that changes a smaller fraction of the pool's predictions.
        ray: The Ray cluster that encodes the pairs. It changes no result, and is not stored.
        budget: The limit in USD for the whole run. None keeps the stored budget, or the default.
        shared_budget: A file or a database URL that holds one budget for several runs. `budget` is
            then its limit. It is never stored, as it may contain a password.
        skip_bad_rows: Log invalid rows and continue without them.
        add: Add the pool's pairs to those of the stored run.
        pool_labels: Whether labels in the pool are held out as gold, or kept as people's labels.
            None takes the stored value, or else gold where that is unambiguous.
        terms: With `column`, `ner` and `language`, the options of `read_documents`. Only their
            hash is stored.
        entity_types: The types whose mentions the oracle finds, each as "name: description".
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    recipe: str = "default"
    rounds: int = Field(default=3, ge=0)
    relations: int | Path | None = Field(default=None, union_mode="left_to_right")
    closed_schema: bool = Field(default=False, exclude=True)
    query_fraction: QueryFraction = Field(DEFAULT_QUERY_FRACTION, union_mode="left_to_right")
    random_share: float = Field(default=0.1, ge=0, le=1)
    selection: Selection = "coverage"
    stop_below: float | None = Field(default=None, gt=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: str | None = None
    ray: str | None = Field(default=None, exclude=True)
    budget: float | None = Field(default=None, ge=0, le=1e9)
    shared_budget: str | Path | None = Field(default=None, exclude=True, repr=False)
    skip_bad_rows: bool = False
    add: bool = False
    pool_labels: Literal["gold", "keep"] | None = None
    column: str | None = Field(default=None, exclude=True)
    terms: Path | tuple[str, ...] | None = Field(default=None, exclude=True)
    ner: str | None = Field(default=None, exclude=True)
    language: str | None = Field(default=None, exclude=True)
    entity_types: str | tuple[str, ...] = Field(default=(), exclude=True)
    model: ModelConfig
    oracle: OracleConfig

    @property
    def relation_count(self) -> int | None:
        """The value of `relations` if it is a number."""
        return self.relations if isinstance(self.relations, int) else None

    @property
    def fixed_query_fraction(self) -> float:
        """The value of `query_fraction`. "auto" uses the default where labels have no price."""
        return DEFAULT_QUERY_FRACTION if self.query_fraction == "auto" else self.query_fraction

    @field_validator("relations")
    @classmethod
    def _check_relation_count(cls, relations: int | Path | None) -> int | Path | None:
        if isinstance(relations, int) and relations < 1:
            raise ValueError("it should be at least 1")
        return relations

    @field_validator("selection", mode="before")
    @classmethod
    def _check_selection(cls, value: object) -> object:
        if callable(value) or (isinstance(value, str) and (value in STRATEGIES or ":" in value)):
            return value
        raise ValueError(f"it should be {', '.join(map(repr, STRATEGIES))} or 'module:function'")

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        oracle = self.oracle
        if oracle.kind == "human" and (self.budget is not None or self.shared_budget):
            raise ConfigurationError('`oracle="human"` spends no money. Omit `budget`.')
        if self.query_fraction == "auto" and self.shared_budget:
            raise ConfigurationError(
                '`query_fraction="auto"` would spend the whole `shared_budget` on one run. Pass a '
                "number as `query_fraction`, or omit `shared_budget`."
            )
        if self.closed_schema and not isinstance(self.relations, Path):
            raise ConfigurationError(
                "`closed_schema=True` needs the schema. Pass a file of relations as `relations`."
            )
        if self.recipe == "paper" and not self.relation_count:
            raise ConfigurationError(
                '`recipe="paper"` needs the number of new relations. Pass it as `relations`.'
            )
        if not oracle.repair and isinstance(self.relations, Path):
            raise ConfigurationError(
                "With `repair=False` the oracle chooses only among clusters, so `relations` must "
                f"be a number, got {self.relations}."
            )
        if self.random_share and self.model.folds == 1:
            raise ConfigurationError(
                "With `folds=1` the model trains on the random sample, which then measures "
                f"nothing. Set `random_share` to 0 (got {self.random_share}), or `folds` above 1."
            )
        minimums = {"votes": 1, "concurrency": 1, "input_price": 0, "output_price": 0}
        minimums |= {"cached_price": 0, "temperature": 0, "max_tokens": 1, "shortlist": 0}
        for name, minimum in minimums.items():
            if (value := getattr(oracle, name)) is not None and value < minimum:
                raise ConfigurationError(f"`{name}` must be at least {minimum}, got {value:g}.")
        if oracle.timeout <= 0:
            raise ConfigurationError(f"`timeout` must be above 0, got {oracle.timeout:g}.")
        if not 0 <= oracle.simulated_accuracy <= 1:
            raise ConfigurationError(
                f"`simulated_accuracy` must be between 0 and 1, got {oracle.simulated_accuracy}."
            )
        return self


def load_settings(
    config: ConfigSource | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    demo: bool = False,
    has_documents: bool = False,
    presets: Mapping[str, ModelConfig] = RECIPES,
) -> Settings:
    """Build the settings. `options` override `config`, which overrides the recipe.

    A warning names each setting in `config` or `options` that the model will ignore.

    Args:
        config: Settings by name, or under `[model]` and `[oracle]`.
        options: Settings with the same structure. A value of None is skipped.
        demo: Default to the simulated oracle, unless `base_url` is set.
        has_documents: Use the defaults of a run on whole documents.
        presets: The model's settings by recipe name.

    Raises:
        ConfigurationError: A name is unknown or a value is invalid.
    """
    values: dict[str, Any] = {"model": {}, "oracle": {}}
    for layer in (read_config(config), options or {}):
        for name, value in layer.items():
            if value is not None:
                _assign_setting(values, name.replace("-", "_"), value)
    recipe = str(values.get("recipe", "default"))
    if recipe not in RECIPES:
        raise ConfigurationError(
            f"There is no recipe {recipe!r}. Choose from: {', '.join(RECIPES)}."
        )
    preset, overrides = presets.get(recipe, RECIPES[recipe]), values["model"]
    values["model"] = {name: getattr(preset, name) for name in _SECTION_FIELDS["model"]} | overrides
    if values.get("closed_schema") is True and "prompt" not in overrides:
        # A mention without a type has the same tokens under both prompts.
        values["model"]["prompt"] = re.sub(r"\{(head|tail)}", r"{typed_\1}", preset.prompt)
    if recipe == "paper":
        values.setdefault("random_share", 0)
        values.setdefault("selection", "confidence")
        values["oracle"].setdefault("repair", False)
    if has_documents:
        values["oracle"].setdefault("votes", DEFAULT_DOCUMENT_VOTES)
        if "shared_budget" not in values:
            values.setdefault("query_fraction", "auto")
    elif name := next((name for name in (*READING_SETTINGS, "entity_types") if name in values), ""):
        raise ConfigurationError(f"`{name}` applies only to `documents`. Omit it.")
    if demo and "base_url" not in values["oracle"]:
        values["oracle"].setdefault("kind", "simulated")
    try:
        settings = Settings(**values)
    except ValidationError as error:
        raise ConfigurationError(format_validation_error(error)) from None
    if has_documents:
        ignored = overrides.keys() - DOCUMENT_MODEL_SETTINGS
        reason = f"of the model's settings, `documents` uses {', '.join(DOCUMENT_MODEL_SETTINGS)}"
    else:
        ignored = get_ignored_settings(settings.model) & overrides.keys()
        reason = f"recipe {recipe!r} does not use it with these settings"
    for name in sorted(ignored):
        log.warning(f"`{name}` is ignored: {reason}.")
    return settings


def flatten_settings(settings: Settings) -> dict[str, Any]:
    """Return the stored settings as JSON values, under keys such as "seed" and "model.epochs"."""
    values = settings.model_dump(mode="json")
    for section in ("model", "oracle"):
        values |= {f"{section}.{name}": value for name, value in values.pop(section).items()}
    return values


def choose_budget(
    requested_usd: float | None, stored_usd: float | None, *, is_paid: bool
) -> float | None:
    """Return the requested budget, else the stored one, else the default if the oracle is paid."""
    default_usd = DEFAULT_BUDGET_USD if is_paid else None
    return next((usd for usd in (requested_usd, stored_usd) if usd is not None), default_usd)


def read_config(config: ConfigSource | None) -> Mapping[str, Any]:
    """Parse the TOML file `config`. A mapping is returned unchanged."""
    if config is None or isinstance(config, Mapping):
        return config or {}
    try:
        return tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"{config} cannot be read as TOML: {error}.") from None
    except RecursionError:
        raise ConfigurationError(
            f"{config} is nested hundreds of levels deep. Settings have at most two levels."
        ) from None


def _assign_setting(values: dict[str, Any], name: str, value: Any) -> None:
    if name not in _SECTION_FIELDS:
        section = next((key for key, names in _SECTION_FIELDS.items() if name in names), None)
        (values if name in Settings.model_fields or not section else values[section])[name] = value
    elif isinstance(value, Mapping):
        values[name].update({key.replace("-", "_"): entry for key, entry in value.items()})
    else:
        values["oracle"][_SHORTHANDS[name]] = value


def format_validation_error(error: ValidationError) -> str:
    """Describe the first failure in `error` on one line, with the setting's name and value."""
    problem = error.errors()[0]
    # The location of an error in a union ends with the name of its member type.
    name = ".".join(map(str, problem["loc"])).removesuffix(".constrained-float")
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        names = [*Settings.model_fields, *_SECTION_FIELDS["oracle"], *_SECTION_FIELDS["model"]]
        matches = difflib.get_close_matches(str(problem["loc"][-1]), names, n=1)
        remedy = f"Did you mean {matches[0]}?" if matches else "docs/running.md lists them."
        return f"There is no setting {name}. {remedy}"
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if isinstance(problem["input"], Mapping):
        return f"The {name} settings are invalid: {cause}."
    return f"The setting {name} is {problem['input']!r}: {cause}."
