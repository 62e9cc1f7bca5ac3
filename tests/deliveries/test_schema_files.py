import json
from decimal import Decimal

import pytest

from etl_defs.deliveries import contract_bytes, load_contract
from etl_defs.errors import ConfigError

CONTRACT = """\
name: costs  # € \U0001f600
sources:
  - role: costs
    schema: &shared schemas/costs.json  # as published
  - {role: plan, schema: *shared}
  - role: units
    schema:
      "schemas/units.yaml"
"""
COSTS = '{\n\t"fields": [{"name": "a\\u0085\\ud83d\\ude00: #", "type": "number", "constraints": {"minimum": 0.10}}]\n}'


@pytest.fixture
def contract(tmp_path):
    (tmp_path / "schemas").mkdir()
    (tmp_path / "schemas/costs.json").write_text(COSTS)
    (tmp_path / "schemas/units.yaml").write_text("fields:\n  - name: unit\n")
    (tmp_path / "contract.yaml").write_text(CONTRACT)
    return tmp_path / "contract.yaml"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_schema_can_be_a_file(contract, line_end):
    contract.write_bytes(CONTRACT.replace("\n", line_end).encode("utf-8-sig"))
    costs, plan, units = (source.compiled.columns[0] for source in load_contract(contract).sources)
    assert (costs.name, costs.minimum) == (json.loads(COSTS)["fields"][0]["name"], Decimal("0.10"))
    assert (plan, units.name) == (costs, "unit")


def test_a_contracts_bytes_stand_alone_and_change_with_its_schemas(contract, tmp_path_factory):
    copy = tmp_path_factory.mktemp("elsewhere") / "contract.yaml"
    copy.write_bytes(contract_bytes(contract))
    assert load_contract(copy) == load_contract(contract)
    assert contract_bytes(copy) == copy.read_bytes()
    (contract.parent / "schemas/units.yaml").write_text("fields: [{name: flat}]")
    assert contract_bytes(contract) != copy.read_bytes()


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "contract.yaml, line 4: .* There is no schemas/costs.json"),
        ('{\n"fields": [,]}', "costs.json, line 2: This is not valid JSON"),
        ("[]", "is no Table Schema"),
        ('{"fields": [{"name": "a", "type": "numbr"}]}', "line 4: In schemas/costs.json, at /fields/0/type: Unknown"),
    ],
)
def test_a_fault_in_a_schema_file_is_placed(contract, content, problem):
    schema = contract.parent / "schemas/costs.json"
    schema.write_text(content) if content else schema.unlink()
    with pytest.raises(ConfigError, match=problem):
        load_contract(contract)


def test_no_schema_is_downloaded(contract):
    contract.write_text(CONTRACT.replace("schemas/units.yaml", "https://example.org/units.json"))
    with pytest.raises(ConfigError, match="is not downloaded"):
        load_contract(contract)
