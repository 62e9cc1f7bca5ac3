load_from:
  - python_module:
      module_name: etl_defs.definitions
      working_directory: .
