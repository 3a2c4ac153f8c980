"""Times bevy-infer beside other engines. Run it as `python -m benchmark` from `tools/`."""
