import threading
from urllib.error import URLError

import pytest

from etl_defs import Contract, EtlError, FileSource, MemorySource
from tests.engine.support import guarded, numbers


class Name(Contract):
    name: str


def names(keys):
    return {key: {"name": f"no. {key}"} for key in keys if key < 10}


def look_up(records, using, on="n", **options):
    return guarded(records, lambda f, s: f.lookup("name", using, on=on, returns=Name, **options))


def recording(function):
    def recorded(keys):
        recorded.calls.append(keys)
        return function(keys)

    recorded.calls = []
    return recorded


def test_each_distinct_key_is_asked_for_once_in_batches():
    using = recording(names)
    result = look_up(numbers(3, 1, 3, None, 2, 1), using, batch_size=2)

    assert using.calls == [[1, 2], [3]]
    assert result.column("out", "name") == ["no. 3", "no. 1", "no. 3", None, "no. 2", "no. 1"]


def test_a_key_of_several_columns_is_a_tuple():
    result = look_up([{"a": 1, "b": "x"}], lambda keys: {(1, "x"): Name(name="both")}, on=["a", "b"])

    assert result["out"] == [{"a": 1, "b": "x", "name": "both"}]


def test_a_miss_gives_nulls_or_fails_the_record():
    lenient, strict = (look_up(numbers(1, 11, None), names, miss=miss) for miss in ("null", "fail"))

    assert (lenient.column("out", "name"), lenient.report.metrics["name:unmatched"]) == (["no. 1", None, None], 2)
    assert (strict.column("out"), strict.raws("caught")) == ([1], numbers(11, None))
    assert strict.errors("caught", "reason") == ["n:miss", "n:miss"]


def test_a_refused_key_or_a_bad_answer_fails_each_record_with_that_key():
    def moody(keys):
        if 2 in keys:
            raise EtlError("not 2", reason="forbidden")
        return {**names(keys), 3: {"name": None}}

    result = look_up(numbers(2, 1, 3, 2), moody)

    assert (result.column("out"), result.raws("caught")) == ([1], numbers(2, 3, 2))
    assert result.errors("caught", "reason") == ["forbidden", "name:required", "forbidden"]


def wrapped_like_urllib():
    error = URLError("no")
    error.__context__ = ConnectionRefusedError()
    return error


@pytest.mark.parametrize("fault", [ConnectionResetError(), TimeoutError(), wrapped_like_urllib()])
def test_a_passing_fault_is_retried(fault):
    faults = [fault]

    def flaky(keys):
        if faults:
            raise faults.pop()
        return names(keys)

    assert look_up(numbers(1), flaky).column("out", "name") == ["no. 1"]


def test_a_lost_connection_is_fatal_after_the_retries_and_blames_no_record():
    @recording
    def down(keys):
        raise ConnectionRefusedError(111, "no")

    result = look_up(numbers(1, 2), down, retries=1)

    assert (down.calls, result.error, result["caught"]) == ([[1, 2], [1, 2]], ("TransformError", "name"), [])
    assert "Connection refused" in result.report.error.message


def test_a_function_that_hangs_times_out():
    released = threading.Event()
    using = recording(lambda keys: released.wait(30))
    result = look_up(numbers(1), using, timeout=0.05, retries=1)
    released.set()

    assert (result.error, result["caught"]) == (("ExtractError", "name"), [])
    assert "timed out on every attempt (timeout=0.05, retries=1)" in result.report.error.message


def test_an_answer_that_is_no_mapping_is_named():
    assert "not a list" in look_up(numbers(1), lambda keys: keys).report.error.message


def test_a_table_answers_by_its_own_name_for_the_key(tmp_path):
    (tmp_path / "names.csv").write_text("id,name,other\n1,one,x\n2,two,y\n9,nine,z\n9,neun,z\n")
    result = look_up(numbers(2, 3, 1), FileSource(tmp_path / "names.csv"), on={"n": "id"})

    assert result["out"] == [{"n": 2, "name": "two"}, {"n": 3, "name": None}, {"n": 1, "name": "one"}]


def test_a_table_that_is_ambiguous_malformed_or_missing_is_fatal(tmp_path):
    (tmp_path / "ragged.csv").write_text("n,name\n1,one,uno\n")
    repeats = MemorySource([{"n": 1, "name": "one"}, {"n": 1, "name": "uno"}])

    for table in (repeats, FileSource(tmp_path / "ragged.csv"), FileSource(tmp_path / "absent.csv")):
        result = look_up(numbers(1), table)
        assert (result.error, result["caught"]) == (("ExtractError", "name"), [])
