title: When each trip calls at each stop
fieldsMatch: partial
fields:
  - {name: trip_id}
  - {name: arrival_time, example: "25:10:00", constraints: {pattern: '\d{1,3}:[0-5]\d:[0-5]\d'}}
  - {name: departure_time, example: "25:10:00", constraints: {pattern: '\d{1,3}:[0-5]\d:[0-5]\d'}}
  - {name: stop_id, constraints: {required: true}}
  - {name: stop_sequence, type: integer, constraints: {minimum: 0}}
  - {name: stop_headsign}
  - {name: pickup_type, type: integer, constraints: {enum: [0, 1, 2, 3]}}
  - {name: drop_off_type, type: integer, constraints: {enum: [0, 1, 2, 3]}}
  - {name: shape_dist_traveled, type: number, constraints: {minimum: 0}}
  - {name: timepoint, type: integer, constraints: {enum: [0, 1]}}
primaryKey: [trip_id, stop_sequence]
foreignKeys:
  - {fields: trip_id, reference: {resource: trips, fields: trip_id}}
  - {fields: stop_id, reference: {resource: stops, fields: stop_id}}
