from etl_defs import CompletePeriods, DatabaseSink, DeliverySource, Graph, pipeline


@pipeline("load-balances", sensor=CompletePeriods("monthly-balances", param="period"))
def load_balances(g: Graph) -> None:
    """Loads one period's approved balances into a table of its own, which a correction replaces whole."""
    period = g.param("period", str)
    balances = g.source("approved", DeliverySource("monthly-balances", "balances", period=period))
    balances.sink("load", DatabaseSink("duckdb:///warehouse.duckdb", f"balances_{period}", mode="replace", create=True))
