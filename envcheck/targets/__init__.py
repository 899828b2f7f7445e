"""The things that facts are gathered from. `schemes` opens one, and `base` defines them."""
