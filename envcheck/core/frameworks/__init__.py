"""All that is known of each framework, in one module for each. Generic code names none.

To add one, write a subclass of `base.Framework` in a module of its own, and list it in
`registry.FRAMEWORKS`.
"""
