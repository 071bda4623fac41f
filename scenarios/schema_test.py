import json
import re

import jsonschema
import pytest
import yaml


@pytest.fixture
def validator(shardsim):
    schema = json.loads(shardsim("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_every_scenario_of_ours_is_valid(shardsim, validator):
    files = [*shardsim.root.glob("regressions/*.yaml"), *shardsim.root.glob("scenarios/**/*.yaml")]
    assert len(files) > 70
    for file in files:
        assert [
            it.message for it in validator.iter_errors(yaml.safe_load(file.read_text()))
        ] == [], file


@pytest.mark.parametrize(
    "keys",
    [
        {"sead": 1},
        {"topology": {"dp": 0}},
        {"config": {"zero_optimization": {"stage": 4}}},
        {"auto": {"lr": 1}},
        {"model": {"kind": "causal_lm"}},
        {"program": [{"train": 1, "evaluate": 1}]},
        {"faults": [{"kind": "fire"}]},
    ],
)
def test_it_refuses_what_the_program_refuses(shardsim, validator, keys):
    name = shardsim.scenario(**keys)
    shardsim.refusal("run", name)
    assert not validator.is_valid(json.loads((shardsim.folder / name).read_text()))


def test_it_has_the_names_that_the_program_has(shardsim, validator):
    def choices(**keys):
        message = shardsim.refusal("run", shardsim.scenario(**keys))
        return re.search("one of (.*), found", message)[1].split(", ")

    fault = validator.schema["definitions"]["fault"]["properties"]
    assert choices(faults=[{"kind": "?"}]) == fault["kind"]["enum"]
    assert choices(faults=[{"kind": "crash", "at": "?"}]) == fault["at"]["anyOf"][1]["enum"]
    finding = validator.schema["properties"]["expect"]["properties"]["finding"]
    assert choices(expect={"finding": "?"}) == finding["enum"]


def test_a_scenario_may_name_its_schema(shardsim):
    assert shardsim.report(shardsim.scenario(**{"$schema": "s.json"}))["verdict"] == "pass"
