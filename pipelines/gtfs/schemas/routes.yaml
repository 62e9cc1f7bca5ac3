title: The lines
fieldsMatch: partial
fields:
  - {name: route_id}
  - {name: agency_id}
  - {name: route_short_name}
  - {name: route_long_name}
  - {name: route_desc}
  - {name: route_type, type: integer, constraints: {required: true, minimum: 0}}
  - {name: route_url, format: uri}
  - {name: route_color, example: "00A3E0", constraints: {pattern: '[0-9A-Fa-f]{6}'}}
  - {name: route_text_color, example: "00A3E0", constraints: {pattern: '[0-9A-Fa-f]{6}'}}
  - {name: route_sort_order, type: integer, constraints: {minimum: 0}}
primaryKey: [route_id]
foreignKeys:
  - {fields: agency_id, reference: {resource: agency, fields: agency_id}}
