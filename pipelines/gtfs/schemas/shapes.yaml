title: The paths that vehicles take
fieldsMatch: partial
fields:
  - {name: shape_id}
  - {name: shape_pt_lat, type: number, constraints: {required: true, minimum: -90, maximum: 90}}
  - {name: shape_pt_lon, type: number, constraints: {required: true, minimum: -180, maximum: 180}}
  - {name: shape_pt_sequence, type: integer, constraints: {minimum: 0}}
  - {name: shape_dist_traveled, type: number, constraints: {minimum: 0}}
primaryKey: [shape_id, shape_pt_sequence]
