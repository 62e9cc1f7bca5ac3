title: The weekdays on which a service runs
fieldsMatch: partial
fields:
  - {name: service_id}
  - {name: monday, type: integer, constraints: {required: true, enum: [0, 1]}}
  - {name: tuesday, type: integer, constraints: {required: true, enum: [0, 1]}}
  - {name: wednesday, type: integer, constraints: {required: true, enum: [0, 1]}}
  - {name: thursday, type: integer, constraints: {required: true, enum: [0, 1]}}
  - {name: friday, type: integer, constraints: {required: true, enum: [0, 1]}}
  - {name: saturday, type: integer, constraints: {required: true, enum: [0, 1]}}
  - {name: sunday, type: integer, constraints: {required: true, enum: [0, 1]}}
  - {name: start_date, type: date, format: "%Y%m%d", constraints: {required: true}}
  - {name: end_date, type: date, format: "%Y%m%d", constraints: {required: true}}
primaryKey: [service_id]
