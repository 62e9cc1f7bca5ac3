"""Transformers and rules."""

from decimal import Decimal

import pytest

from tests.deliveries.helpers import MARCH, check, messages, money, places, rows, table, verdict

SOURCES = [
    {"role": "orders", "schema": table("id:integer", "customer", "amount")},
    {"role": "customers", "required": False, "schema": table("customer", "credit")},
]
ORDERS = {"orders.csv": "id,customer,amount\n1,a,10\n2,b,2.50\n3,a,5\n"}
CUSTOMERS = {"customers.csv": "customer,credit\nb,1\na,100\n"}
JOIN = {"table": "customers", "condition": "customers.customer = orders.customer"}


def mapped(*fields, rules=(), more=None, **transformer):
    return {
        "sources": SOURCES,
        "entities": [{"name": "facts", "schema": table(*fields), "rules": list(rules)}],
        "transformers": [{"name": "map", "entity": "facts", "from": "orders", **transformer}],
        **(more or {}),
    }


def test_a_grouped_row_has_the_place_of_its_first_row(tmp_path):
    fields = {"who": "upper(customer)", "total": "sum(amount::DECIMAL(18,2))", "orders": "count(*)", "kind": 2}
    schema = "who", money("total"), "orders:integer", "kind"
    contract = mapped(*schema, groupBy=["who", "kind"], map=fields, where="id > 0 -- all")
    assert check(tmp_path, contract, ORDERS).health == "ok"
    assert rows(tmp_path, "entities/facts", "who", "total", "orders", "_line") == [
        ("A", Decimal(15), 2, 2),
        ("B", Decimal("2.5"), 1, 3),
    ]
    result = check(tmp_path, contract, {"orders.csv": ORDERS["orders.csv"].replace("3,a,5", "3,a,five")})
    assert verdict(result) == ("PARSED", "blocked", "format")
    assert places(result) == [("orders.csv", 4, "amount", "five")]


def test_a_failing_expression_is_told_with_the_other_errors_of_its_stage(tmp_path):
    contract = mapped("n:integer", "amount:integer", map={"n": "CAST(customer AS INTEGER)"})
    result = check(tmp_path, contract, {"orders.csv": "id,customer,amount\n1,7,1\n2,x,1\n3,8,1.5\n"})
    assert messages(result) == [
        'Column "customer": value "x" cannot be converted to "n"',
        'Column "amount": value "1.5" is not a whole number',
    ]
    assert places(result) == [("orders.csv", 3, "customer", "x"), ("orders.csv", 4, "amount", "1.5")]


def test_filtered_rows_are_counted_and_a_failing_filter_loses_none(tmp_path):
    result = check(tmp_path, mapped("id:integer", where="amount::DECIMAL(9,2) > 3"), ORDERS)
    assert (result.transformers[0].rows, result.report["metrics"]["transformer.map:filtered"]) == (2, 1)
    result = check(tmp_path, mapped("id:integer", where="id = 2 AND customer::INTEGER > 3"), ORDERS)
    assert ("orders.csv", 3, None, None) in places(result)


def test_a_field_from_a_joined_file_points_at_that_file(tmp_path):
    rule = {"id": "enough", "assert": "coalesce(limit_, 0) > 5", "message": "{{{id}}} has {limit_}"}
    contract = mapped("id:integer", "limit_:integer", join=[JOIN], map={"limit_": "credit"}, rules=[rule])
    result = check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\nb,01\n"})
    unmatched = [("orders.csv", line, "limit_", None) for line in (2, 4)]
    assert places(result) == [unmatched[0], ("customers.csv", 2, "credit", "01"), unmatched[1]]
    assert messages(result)[:2] == ["{1} has (empty)", "{2} has 1"]
    result = check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\nb,much\n"})
    assert places(result) == [("customers.csv", 2, "credit", "much")]


def test_an_absent_source_is_an_empty_table_to_a_join(tmp_path):
    contract = mapped("id:integer", "credit", join=[JOIN], map={"credit": "credit"})
    assert verdict(check(tmp_path, contract, ORDERS)) == ("VALIDATED", "ok", None)
    assert rows(tmp_path, "entities/facts", "credit") == [(None,)] * 3
    check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\nb,1\n"})
    assert rows(tmp_path, "entities/facts", "_line", "credit") == [(2, None), (3, "1"), (4, None)]


def test_a_join_may_multiply_rows_only_if_it_says_so(tmp_path):
    files = ORDERS | {"customers.csv": "customer,credit\nb,1\nb,2\nz,1\nz,2\n"}
    result = check(tmp_path, mapped("id:integer", join=[JOIN]), files)
    assert verdict(result) == ("PARSED", "blocked", "content")
    assert [(v.line, v.message) for v in result.violations] == [(3, 'The row matches 2 rows of "customers", not one')]
    assert check(tmp_path, mapped("id:integer", join=[JOIN], where="credit = '2'"), files).transformers[0].rows == 1
    assert check(tmp_path, mapped("id:integer", join=[{**JOIN, "many": True}]), files).transformers[0].rows == 4


CATALOGUE = {
    "sources": SOURCES[:1],
    "catalogues": [{"name": "customers", "path": "customers.csv", "schema": SOURCES[1]["schema"]}],
}


def test_a_catalogue_is_the_organisations_to_mend(tmp_path):
    contract = mapped("credit:integer", join=[JOIN], map={"credit": "credit"}, more=CATALOGUE)
    result = check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\nb,1\nb,2\n"})
    assert (result.error_class, "multiplies rows: line 3 of orders.csv" in messages(result)[0]) == ("system", True)
    [violation] = check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\nb,S3CRET\n"}).violations
    assert (violation.class_, "S3CRET" in violation.message, "S3CRET" in violation.detail) == ("system", False, True)


def test_a_table_can_be_joined_twice(tmp_path):
    joins = [JOIN, {"table": "customers", "as": "best", "condition": "best.customer = 'a'", "how": "inner"}]
    fields = {"own": "customers.credit", "best": "best.credit", "zero": 0, "nothing": None}
    contract = mapped("own", "best", "zero:integer", "nothing:date", join=joins, map=fields, more=CATALOGUE)
    assert check(tmp_path, contract, ORDERS | CUSTOMERS).health == "ok"
    assert rows(tmp_path, "entities/facts", "own", "best", "zero", "nothing")[1] == ("1", "100", 0, None)


def test_an_entitys_constraints_hold_across_its_transformers(tmp_path):
    contract = mapped({"name": "who", "constraints": {"enum": ["a", "b"], "unique": True}}, "amount:number",
                      map={"who": "customer"}, where="id < 3")  # fmt: skip
    second = {"name": "more", "entity": "facts", "from": "customers", "map": {"who": "customer", "amount": "credit"}}
    contract["transformers"].append(second)
    result = check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\nc,0.125\nb,1\n"})
    assert [(v.class_, v.rule, v.transformer, v.file, v.line, v.column) for v in result.violations] == [
        ("content", "enum", "more", "customers.csv", 2, "customer"),
        ("content", "unique", "map", "orders.csv", 3, "customer"),
    ]
    assert [amount for (amount,) in rows(tmp_path, "entities/facts", "amount")] == [10, 2.5, Decimal("0.125"), 1]
    assert verdict(check(tmp_path, contract, ORDERS)) == ("VALIDATED", "ok", None)


def test_the_delivery_reaches_sql_as_values(tmp_path):
    rule = {"id": "limit", "assert": "amount <= $limit AND id < $most", "message": "Too much"}
    fields = {"who": "$provider || ' $provider'", "day": "$period_end", "code": "$code"}
    contract = mapped("id:integer", money("amount"), "who", "day:date", "code", map=fields, rules=[rule])
    context = {"limit": "9.999", "most": "10", "code": "007"}
    result = check(tmp_path, contract, ORDERS, period=MARCH, provider="O'Neil'); --", context=context)
    assert [violation.line for violation in result.violations] == [2]
    assert rows(tmp_path, "entities/facts", "who", "day", "code")[0] == ("O'Neil'); -- $provider", MARCH.end, "007")
    result = check(tmp_path, contract, ORDERS, period=MARCH, provider="P", context={"code": "1", "most": "1"})
    assert messages(result) == ['The rule uses $limit, but the delivery was not given the context value "limit".']
    assert result.error_class == "system"


def test_null_passes_and_a_predicate_may_look_at_other_rows_and_tables(tmp_path):
    rules = [
        {"id": "null", "assert": "NULL", "message": "never"},
        {"id": "once", "assert": "count(*) OVER (PARTITION BY customer) = 1", "message": "again"},
        {"id": "known", "assert": "customer IN (SELECT customer FROM customers)", "message": "unknown"},
    ]
    result = check(tmp_path, mapped("customer", rules=rules), ORDERS)
    assert [(r.status, r.violations) for r in result.rules] == [("passed", 0), ("violated", 2), ("not_applicable", 0)]
    assert result.error_class == "content"


def test_a_rule_across_tables_finds_the_cell_behind_its_column(tmp_path):
    query = """WITH big AS (SELECT * FROM facts WHERE total > 5)
               SELECT total AS sum, _source, _line FROM big UNION ALL SELECT 0, NULL, NULL;"""
    rule = {"id": "big", "violations": query, "column": "sum", "message": "{sum}"}
    result = check(tmp_path, mapped(money("total"), map={"total": "amount"}, more={"rules": [rule]}), ORDERS)
    assert places(result) == [("orders.csv", 2, "amount", "10"), (None, None, "sum", "0.00")]


@pytest.mark.parametrize(
    ("transformer", "message"),
    [
        ({"map": {"total": "amuont"}}, 'The mapping references an unknown column "amuont". Did you mean "amount"?'),
        ({"map": {"total": "1 +"}}, 'The mapping of "total" is not valid SQL'),
        ({}, 'The field "total" has no mapping, and "orders" has no column of that name.'),
        ({"map": {"total": "customer"}, "join": [JOIN]}, 'The mapping uses the column "customer", which several'),
        ({"map": {"total": "id"}, "groupBy": ["customer"]}, 'The mapping uses the column "id", which is neither'),
    ],
)
def test_a_broken_mapping_is_a_system_error(tmp_path, transformer, message):
    result = check(tmp_path, mapped("total", **transformer), ORDERS, out=None)
    assert (verdict(result), result.transformers[0].status) == (("PARSED", "blocked", "system"), "ERROR")
    assert (result.violations[0].transformer, messages(result)[0][: len(message)]) == ("map", message)


def test_a_rule_that_fails_on_a_value_keeps_it_out_of_the_report(tmp_path, capfd):
    rule = {"id": "r", "violations": "FROM orders WHERE customer::INTEGER > 0", "message": "m"}
    result = check(tmp_path, {"sources": SOURCES, "rules": [rule]}, {"orders.csv": "id,customer,amount\n1,S3CRET,1\n"})
    assert messages(result) == ["The rule cannot convert a value to the type that it needs, in line 2 of orders.csv."]
    assert "S3CRET" in result.violations[0].detail
    told = f"{result.report} {capfd.readouterr()}"
    assert "S3CRET" not in told and "--show-values" not in told


def test_division_is_exact(tmp_path):
    amounts = ["2.01", "0.29", "1.10", "7.00", "-1234567890123456.33"]
    data = {"orders.csv": "id,customer,amount\n" + "".join(f"1,1.1,{amount}\n" for amount in amounts)}
    fields = {"v": "amount", "half": "round(amount::DECIMAL(38,2) / 2, 2)", "cent": "amount::DECIMAL(38,2) / 100"}
    query = """SELECT avg(v) FILTER (v BETWEEN 0 AND 2) AS mean FROM facts
               HAVING sum(v) / count(*) = avg(v)"""
    rules = [
        {"id": "back", "assert": "v / 100 * 100 = v AND avg(v) OVER (PARTITION BY v) = v", "message": "lost"},
        {"id": "code", "assert": "customer <> $code", "message": "1.10 is text"},
    ]
    more = {"rules": [{"id": "mean", "violations": query, "message": "{mean}"}]}
    contract = mapped(money("v"), money("half"), money("cent", **{"etl:scale": 4}), "customer", map=fields)
    contract["entities"][0]["rules"] = rules
    assert messages(check(tmp_path, contract | more, data, context={"code": "1.10"})) == ["0.695"]
    halves = ["1.01", "0.15", "0.55", "3.50", "-617283945061728.17"]
    expected = [(Decimal(half), Decimal(amount) / 100) for half, amount in zip(halves, amounts, strict=True)]
    assert rows(tmp_path, "entities/facts", "half", "cent") == expected


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("1 / (id - 2)", 'The mapping of "v" divides by (id - 2), which is zero'),
        ("amount::DECIMAL(9,2) % (id - 2)", 'The mapping of "v" divides by (id - 2), which is zero'),
        ("1 / replace(customer, 'a', '1')::INTEGER", 'Column "customer": value "b" cannot be converted to "v"'),
    ],
)
def test_a_division_by_zero_is_told_apart_from_a_value_that_is_no_number(tmp_path, sql, message):
    result = check(tmp_path, mapped("v:number", map={"v": sql}), ORDERS)
    assert [(v.class_, v.line, v.message) for v in result.violations] == [("format", 3, message)]


def across(query):
    return mapped("id:integer", "customer", more={"rules": [{"id": "r", "violations": query, "message": "m"}]})


@pytest.mark.parametrize(
    ("contract", "line", "ending"),
    [
        (
            mapped("id:integer", rules=[{"id": "r", "assert": "1 / (id - 3) < 0", "message": "m"}]),
            4,
            "divides by zero, in line 4 of orders.csv.",
        ),
        (
            across("FROM facts JOIN customers USING (customer) WHERE id / (credit::INTEGER - 1) > 0"),
            3,
            "divides by zero, in line 3 of orders.csv and line 2 of customers.csv.",
        ),
        (across("SELECT 1 FROM facts HAVING 1 / (sum(id) - 6) > 0"), None, "The rule divides by zero."),
        (
            mapped("v:number", groupBy=["customer"], map={"v": "1 / sum(id - 2)"}, where="customer = 'b'"),
            3,
            "The mapping divides by zero, in line 3 of orders.csv.",
        ),
    ],
)
def test_sql_that_fails_on_a_value_names_the_lines_unless_only_a_total_fails(tmp_path, contract, line, ending):
    [violation] = check(tmp_path, contract, ORDERS | CUSTOMERS).violations
    assert (violation.class_, violation.line, violation.message[-len(ending) :]) == ("system", line, ending)


def test_sql_that_fails_on_a_value_names_its_file_among_several(tmp_path):
    rule = {"id": "r", "violations": "FROM orders WHERE 1 / id > 1", "message": "m"}
    contract = {"sources": [SOURCES[0] | {"multiple": True, "match": "*"}], "rules": [rule]}
    files = {f"{n}.csv": f"id,customer,amount\n1,a,1\n{abs(n - 3)},b,{n}\n" for n in range(6)}
    assert places(check(tmp_path, contract, files)) == [("3.csv", 3, None, None)]


def test_a_chained_call_points_at_its_cell(tmp_path):
    result = check(tmp_path, mapped("whole:integer", map={"whole": "orders.amount.trim().upper()"}), ORDERS)
    assert (result.error_class, places(result)) == ("format", [("orders.csv", 3, "amount", "2.50")])


def test_a_value_from_a_catalogue_is_only_in_the_detail(tmp_path):
    credit = {"name": "credit", "constraints": {"unique": True, "maxLength": 3}}
    row_rule = {"id": "row", "assert": "false", "column": "credit", "message": "m"}
    rules = [
        {"id": table, "violations": f"SELECT credit FROM {table}", "column": "credit", "message": "m"}
        for table in ("facts", "customers")
    ]
    more = CATALOGUE | {"rules": rules}
    contract = mapped(credit, join=[JOIN], map={"credit": "credit"}, rules=[row_rule], more=more)
    found = check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\na,S3CRET\nb,S3CRET\n"}).violations
    assert {(v.rule, v.detail) for v in found} == {
        (rule, "S3CRET") for rule in ("maxLength", "unique", "row", "facts", "customers")
    }
    assert "S3CRET" not in str([violation.model_dump(exclude={"detail"}) for violation in found])


@pytest.mark.parametrize(
    ("field", "class_"),
    [("credit:integer", "format"), ({"name": "credit", "constraints": {"maxLength": 3}}, "content")],
)
def test_a_field_that_mixes_a_catalogue_with_a_delivered_cell_quotes_only_the_cell(tmp_path, field, class_):
    contract = mapped(field, join=[JOIN], map={"credit": "CASE WHEN id = 2 THEN credit.trim() END"}, more=CATALOGUE)
    [found] = check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\nb,S3CRET\n"}).violations
    assert (found.class_, found.line, found.column, found.value, found.detail) == (class_, 3, "id", "2", "S3CRET")
    assert found.message.startswith('Column "credit"') and "S3CRET" not in found.message


@pytest.mark.parametrize(
    "sql", ["customers::VARCHAR", "customers['credit']", "to_json(customers)", "(SELECT min(c) FROM customers c)::TEXT"]
)
def test_a_catalogues_whole_row_is_only_in_the_detail(tmp_path, sql):
    query = f"SELECT {sql} AS credit FROM customers"
    rules = [{"id": "r", "violations": query, "column": "credit", "message": "m"}]
    field = {"name": "credit", "constraints": {"maxLength": 3}}
    contract = mapped(field, join=[JOIN], map={"credit": sql}, more=CATALOGUE | {"rules": rules})
    found = check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\nb,S3CRET\n"}).violations
    assert {v.rule for v in found if "S3CRET" in v.detail} == {"maxLength", "r"}
    assert "S3CRET" not in str([violation.model_dump(exclude={"detail"}) for violation in found])


def test_a_rule_that_mixes_a_catalogue_with_delivered_cells_keeps_the_value_in_the_detail(tmp_path):
    query = "SELECT credit || amount AS mixed FROM orders JOIN customers USING (customer)"
    contract = CATALOGUE | {"rules": [{"id": "r", "violations": query, "column": "mixed", "message": "m"}]}
    [found] = check(tmp_path, contract, ORDERS | {"customers.csv": "customer,credit\nb,S3CRET\n"}).violations
    assert (found.value, found.detail) == (None, "S3CRET2.50")
