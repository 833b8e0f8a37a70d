"""The project's benchmarks, which are not installed with the package. Their results are in results/.

python -m bench              speed beside PyG, DGL, PyGOD and the first release (speed/)
python -m bench.chart        the chart and the tables of docs/performance.md, from those results
python -m bench.quality      detection quality beside other detectors
python -m bench.scale        a graph larger than memory
python -m bench.gpu_check    the tests and timings for a GPU

`ocgnn-scale bench` is different: it ships with the package, and times one job with no peers.
"""
