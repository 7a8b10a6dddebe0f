"""Sizes past which a context or a lattice is refused. Each lies well above real use."""

#: Objects × attributes of a context.
MAX_CELLS = 1_000_000_000
MAX_OBJECTS = 5_000_000
MAX_ATTRIBUTES = 100_000

#: The default for `max_concepts`. Wide contexts stop sooner, when intents fill this many bytes.
MAX_CONCEPTS = 20_000_000
MAX_INTENT_BYTES = 4_000_000_000

#: The canonical basis takes time in proportion to concepts × attributes × implications.
MAX_CONCEPTS_FOR_BASIS = 300_000
MAX_IMPLICATIONS = 20_000

#: Exact stability compares every two concepts. Larger lattices get a lower bound.
MAX_CONCEPTS_FOR_EXACT_STABILITY = 50_000
