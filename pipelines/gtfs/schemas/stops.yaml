title: Stops, stations and the places within them
fieldsMatch: partial
fields:
  - {name: stop_id}
  - {name: stop_code}
  - {name: stop_name}
  - {name: stop_desc}
  - {name: stop_lat, type: number, constraints: {minimum: -90, maximum: 90}}
  - {name: stop_lon, type: number, constraints: {minimum: -180, maximum: 180}}
  - {name: zone_id}
  - {name: stop_url, format: uri}
  - {name: location_type, type: integer, constraints: {enum: [0, 1, 2, 3, 4]}}
  - {name: parent_station}
  - {name: stop_timezone}
  - {name: wheelchair_boarding, type: integer, constraints: {enum: [0, 1, 2]}}
  - {name: platform_code}
primaryKey: [stop_id]
foreignKeys:
  - {fields: parent_station, reference: {fields: stop_id}}
