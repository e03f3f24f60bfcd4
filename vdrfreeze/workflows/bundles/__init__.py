"""`pack` and `unpack`, which carry benchmarks, encoders and results across an air gap."""
