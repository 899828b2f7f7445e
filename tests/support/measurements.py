"""A user's own check."""

CHECK = r"""
[[check]]
name = "resnet"
run = ["sh", "/bench"]
timeout = 3
find = ['^Total done$']
forbid = ['NaN']
distinct = 'rank \d on (\S+)'
figures = { images-per-second = 'per GPU: (\S+)', slope = 'slope (\S+)' }

[[reference]]
figure = "images-per-second"
value = 201
below = "10%"

[[reference]]
figure = "slope"
value = 2.0
tolerance = "10%"
"""
