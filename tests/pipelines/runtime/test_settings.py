"""How options may be spelled."""

import pytest
from jsonschema import Draft202012Validator

from firstsight import InputError
from firstsight.pipelines.production.settings import ImageTrainSettings, UpdateSettings


@pytest.mark.parametrize(
    ("settings", "typed", "meant"),
    [
        (ImageTrainSettings, {"unseen": "cat, truck"}, {"unseen": ["cat", "truck"]}),
        (UpdateSettings, {"min-count": 3, "--stale-after": "1h"}, {"min_count": 3, "stale_after": "1h"}),
        (UpdateSettings, {"no-examples": True, "no-header": True}, {"examples": False, "no_header": True}),
    ],
)
def test_a_deployment_and_its_schema_take_the_command_lines_spellings(settings, typed, meant):
    schema = Draft202012Validator(settings.model_json_schema())
    assert (schema.is_valid(typed), schema.is_valid(meant)) == (True, True)
    assert settings.parse(typed).model_dump(exclude_unset=True) == settings.parse(meant).model_dump(
        exclude_unset=True
    )
    assert settings.parse(typed).model_fields_set == meant.keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stale": "1h"}, '"stale" is not an option of this step. The nearest is "stale_after"'),
        ({"Timezone": "UTC"}, 'The nearest is "timezone"'),
        ({"min_count": 1, "min-count": 2}, '"min_count" is given twice'),
        ({"webhok": "https://a.test/hunter2"}, 'The nearest is "webhook"'),
        ({"--webhook": "https://a.test/hunter2"}, "the bare name of an environment variable"),
    ],
)
def test_a_mistaken_option_is_named_with_the_nearest_and_without_its_value(options, message):
    with pytest.raises(InputError, match=message) as refusal:
        UpdateSettings.parse(options)
    assert "hunter2" not in str(refusal.value)
