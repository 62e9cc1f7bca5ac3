name: costs
sources:
  - role: costs
    schema:
      fields:
        - {name: id, constraints: {required: true, pattern: "R-[0-9]+"}}
        - {name: paid_on, type: date, format: "%d.%m.%Y"}
        - {name: amount, type: number, "etl:scale": 2, bareNumber: false}
      primaryKey: [id]
export:
  formats: [parquet, csv, xlsx]
