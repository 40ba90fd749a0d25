# Defaults for `kernscope op --config examples/op/defaults.yaml`. A flag overrides its key.
op:
  iterations: 100
  cache: warm
  output_format: json
