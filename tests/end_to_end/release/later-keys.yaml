# With every-key.yaml, which is the spec of the stored run in format-1, this has every key.
command: echo {n}
grid: {n: [1, 2]}
order: fixed
ignore: [plots, $SITE_TICKET]
python: .venv
search: {budget: 2, seed: 1}
