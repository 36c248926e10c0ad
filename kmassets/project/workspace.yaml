# The UI's definitions: the same assets as kmassets.definitions, backfilled as one run a rank.
load_from:
  - python_module:
      module_name: kmassets.ui_definitions
      attribute: defs
