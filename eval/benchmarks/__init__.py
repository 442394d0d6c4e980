"""The quality tables of docs/benchmarks.md. `dvc repro eval/dvc.yaml` runs them all."""
