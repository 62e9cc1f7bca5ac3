from etl_defs import CompletePeriods, DatabaseSink, DeliverySource, Graph, pipeline


@pipeline("load-balances", sensor=CompletePeriods("monthly-balances", param="period"))
def load_balances(g: Graph) -> None:
    """Loads one period's approved balances in place of the rows that the table has for it."""
    period = g.param("period", str)
    balances = g.source("approved", DeliverySource("monthly-balances", "balances", period=period))
    table = DatabaseSink(
        "duckdb:///warehouse.duckdb", "balances", mode="replace", replace_where="_period = $period", create=True
    )
    balances.sink("load", table)
