# With every-key.yaml, which is the spec of the stored run in format-1, this has every key.
grid: {n: [1, 2]}
order: fixed
ignore: [plots, $SITE_TICKET]
search: {budget: 2, seed: 1}
function: later_keys.py:make
python: "{python}"
profilers: []
device: cpu
iterations: 2
