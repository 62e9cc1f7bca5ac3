from datetime import date

import pytest

import etl_defs as etl
from etl_defs.connectors.settings import Param, tells_days_apart
from etl_defs.errors import ConfigError


def test_a_parameter_takes_a_format(tmp_path):
    (tmp_path / "2026/03").mkdir(parents=True)
    (tmp_path / "2026/03/007.csv").write_text("n\n1\n")
    kept = etl.MemorySink()

    def graph(g):
        day, shop = g.param("day", date), g.param("shop", int)
        g.source("in", etl.FileSource(f"{tmp_path}/{day:%Y/%m}/{shop:03}.csv")).sink("out", kept)

    etl.run(etl.Pipeline("p", graph), {"day": "2026-03-09", "shop": 7})
    assert kept.records == [{"n": "1"}]


def test_a_format_must_suit_the_type():
    with pytest.raises(ConfigError, match="no format for"):
        format(Param("region", str), "%Y")


def test_a_file_for_each_month_does_not_keep_each_day():
    day = Param("day", date)
    texts = [f"{day}", f"{day:%Y/%m}/{day:%d}", f"{day:%Y/%m}", f"{day:%m%d}", "out"]
    assert [tells_days_apart(text, "day") for text in texts] == [True, True, False, False, False]
