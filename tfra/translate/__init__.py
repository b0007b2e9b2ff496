"""A pipeline of tf.data's as a plan, with its records kept.

`order.py` has the one rule. `survey.py` looks over the whole pipeline, and `datasets.py` then goes
through its steps. `rules/` has a rule for each kind of step, and `steps.py` those that
`tfra.Dataset` uses too. `files.py` and `windows.py` read what the function of a `flat_map` does.
"""
