"""A rule for each kind of step that a dataset of tf.data's is made of. `table.py` lists them."""
