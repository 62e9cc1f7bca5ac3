title: The runs of each line
fieldsMatch: partial
fields:
  - {name: route_id, constraints: {required: true}}
  - {name: service_id, constraints: {required: true}}
  - {name: trip_id}
  - {name: trip_headsign}
  - {name: trip_short_name}
  - {name: direction_id, type: integer, constraints: {enum: [0, 1]}}
  - {name: block_id}
  - {name: shape_id}
  - {name: wheelchair_accessible, type: integer, constraints: {enum: [0, 1, 2]}}
  - {name: bikes_allowed, type: integer, constraints: {enum: [0, 1, 2]}}
primaryKey: [trip_id]
foreignKeys:
  - {fields: route_id, reference: {resource: routes, fields: route_id}}
