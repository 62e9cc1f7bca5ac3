"""PostgreSQL: its session, its types, the data of `COPY`, and the queries on its catalog."""
