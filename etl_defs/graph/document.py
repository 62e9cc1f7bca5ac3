from etl_defs.plan.document import Json as Json
