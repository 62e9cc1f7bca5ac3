# The timetable part of GTFS Schedule (https://gtfs.org). Fares, transfers, pathways and
# on-demand services are not checked.
name: gtfs-feed
version: 1
title: A public transport timetable in GTFS
otherFiles: ignore
atLeastOne: [[calendar, calendar_dates]]

sources:
  - role: agency
    schema: schemas/agency.yaml
    dialect: &plain {delimiter: ",", headerRows: [1], "etl:totalsAreData": true}
    rules:
      - id: agency-identified
        assert: agency_id IS NOT NULL OR count(*) OVER () = 1
        column: agency_id
        message: A feed with several agencies needs an id for each
      - id: one-time-zone
        assert: agency_timezone = first(agency_timezone) OVER (ORDER BY _line)
        column: agency_timezone
        message: All agencies must have the same time zone
  - role: stops
    schema: schemas/stops.yaml
    dialect: *plain
    rules:
      - id: stop-located
        assert: coalesce(location_type, 0) > 2 OR (stop_name NOTNULL AND stop_lat NOTNULL AND stop_lon NOTNULL)
        message: Stop {stop_id} needs a name and coordinates
      - id: parent-station
        assert: CASE WHEN location_type = 1 THEN parent_station ISNULL WHEN location_type > 1 THEN parent_station NOTNULL END
        column: parent_station
        message: A station has no parent, and an entrance, node or boarding area needs one
  - role: routes
    schema: schemas/routes.yaml
    dialect: *plain
    rules:
      - id: route-named
        assert: coalesce(route_short_name, route_long_name) IS NOT NULL
        message: Route {route_id} needs a short or a long name
      - id: route-has-agency
        assert: agency_id IS NOT NULL OR (SELECT count(*) FROM agency) = 1
        column: agency_id
        message: Route {route_id} must name one of the feed's agencies
      - id: route-type-known
        severity: warning
        assert: route_type IN (0, 1, 2, 3, 4, 5, 6, 7, 11, 12)
        message: Route type {route_type} is an extension that not every app knows
  - role: trips
    schema: schemas/trips.yaml
    dialect: *plain
    rules:
      - id: service-known
        assert: service_id IN (SELECT service_id FROM calendar UNION SELECT service_id FROM calendar_dates)
        absentAsEmpty: [calendar, calendar_dates]
        column: service_id
        message: Service {service_id} is in no calendar
      - id: shape-known
        assert: shape_id IS NULL OR shape_id IN (SELECT shape_id FROM shapes)
        absentAsEmpty: [shapes]
        column: shape_id
        message: Shape {shape_id} is not in shapes.txt
  - role: stop_times
    schema: schemas/stop_times.yaml
    dialect: *plain
    rules:
      - id: leaves-after-arrival
        assert: lpad(departure_time, 9, '0') >= lpad(arrival_time, 9, '0')
        column: departure_time
        message: Trip {trip_id} leaves at {departure_time}, but arrives at {arrival_time}
  - role: calendar
    required: false
    schema: schemas/calendar.yaml
    dialect: *plain
    rules:
      - id: service-ends-after-start
        assert: end_date >= start_date
        column: end_date
        message: Service {service_id} ends before it starts
  - {role: calendar_dates, required: false, schema: schemas/calendar_dates.yaml, dialect: *plain}
  - {role: shapes, required: false, schema: schemas/shapes.yaml, dialect: *plain}
  - {role: frequencies, required: false, schema: schemas/frequencies.yaml, dialect: *plain}

rules:
  - id: time-runs-forward
    violations: |
      SELECT trip_id, arrival_time, _source, _line FROM stop_times
      QUALIFY lpad(arrival_time, 9, '0') < lag(lpad(departure_time, 9, '0') IGNORE NULLS)
        OVER (PARTITION BY trip_id ORDER BY stop_sequence)
    column: arrival_time
    message: Trip {trip_id} arrives at {arrival_time}, before it has left the stop before
  - id: trip-ends-timed
    violations: |
      SELECT trip_id, _source, _line FROM stop_times WINDOW trip AS (PARTITION BY trip_id)
      QUALIFY arrival_time IS NULL AND stop_sequence IN (min(stop_sequence) OVER trip, max(stop_sequence) OVER trip)
    column: arrival_time
    message: The first and the last stop of trip {trip_id} need a time
  - id: trip-has-stops
    severity: warning
    violations: |
      SELECT trip_id, trips._source, trips._line FROM trips LEFT JOIN stop_times USING (trip_id)
      GROUP BY ALL HAVING count(stop_id) < 2
    column: trip_id
    message: Trip {trip_id} has fewer than two stops
