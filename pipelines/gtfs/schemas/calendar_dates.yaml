title: Single days on which a service is added or removed
fieldsMatch: partial
fields:
  - {name: service_id}
  - {name: date, type: date, format: "%Y%m%d"}
  - {name: exception_type, type: integer, constraints: {required: true, enum: [1, 2]}}
primaryKey: [service_id, date]
