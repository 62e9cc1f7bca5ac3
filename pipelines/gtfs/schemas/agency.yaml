title: The operators
fieldsMatch: partial
fields:
  - {name: agency_id, constraints: {unique: true}}
  - {name: agency_name, constraints: {required: true}}
  - {name: agency_url, format: uri, constraints: {required: true}}
  - {name: agency_timezone, constraints: {required: true}}
  - {name: agency_lang}
  - {name: agency_phone}
  - {name: agency_fare_url, format: uri}
  - {name: agency_email, format: email}
