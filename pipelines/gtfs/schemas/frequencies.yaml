title: Trips that repeat at an interval
fieldsMatch: partial
fields:
  - {name: trip_id}
  - {name: start_time, example: "25:10:00", constraints: {pattern: '\d{1,3}:[0-5]\d:[0-5]\d'}}
  - {name: end_time, example: "25:10:00", constraints: {required: true, pattern: '\d{1,3}:[0-5]\d:[0-5]\d'}}
  - {name: headway_secs, type: integer, constraints: {required: true, minimum: 1}}
  - {name: exact_times, type: integer, constraints: {enum: [0, 1]}}
primaryKey: [trip_id, start_time]
foreignKeys:
  - {fields: trip_id, reference: {resource: trips, fields: trip_id}}
