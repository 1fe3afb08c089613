"""The options that say where a run tells of its stories and its health."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field, model_validator

from firstsight.pipelines.runtime.settings import Duration, Settings

_VARIABLE = "^[A-Za-z_][A-Za-z0-9_]*$"


class WebhookSettings(Settings):
    """Where a run posts its messages."""

    # With the pattern in a deployment's schema, the Prefect server refuses a URL before it stores the run.
    webhook: str | None = Field(
        None,
        pattern=_VARIABLE,
        description="Post new stories and failures to the chat URL in this environment variable.",
    )

    @model_validator(mode="before")
    @classmethod
    def _names_a_variable(cls, options: Any) -> Any:
        """This comes before every other check, since their messages would repeat the URL."""
        name = cls._by_field(options).get("webhook") if isinstance(options, Mapping) else None
        if name is not None and not re.fullmatch(_VARIABLE, str(name)):
            raise ValueError(
                "the webhook takes the bare name of an environment variable, such as CHAT_URL with no $, "
                "because the URL is a secret: put the URL in that variable"
            )
        return options


class DeliverySettings(WebhookSettings):
    """Where new stories are posted, and when the input counts as stale."""

    stale_after: Duration | None = Field(
        None, description="Input is stale once its end is this old. Default: 30min, or 3 buckets if longer."
    )
